"""Moves records between plan files and stores."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace

from . import open_store
from .base import Store, StoreError
from .plan_file import name_of, read_plan
from .record import Name, Record
from .sqlite import SqliteStore


def load_records(source: str) -> list[Record]:
    """Return all that a plan file, a SQLite file or a URL holds."""
    store = store_at(source)
    return stored_records(store) if store else read_plan(source)


def store_at(source: str) -> Store | None:
    """Return the store that a source names, or None if it should be a plan file."""
    if "://" in source:
        return open_store(source)
    return SqliteStore(source) if is_sqlite(source) else None


def stored_records(store: Store) -> list[Record]:
    try:
        return list(store.records())
    except (ValueError, TypeError, KeyError) as error:
        raise StoreError(f"the store holds a malformed record: {error}") from error


def is_sqlite(path: str) -> bool:
    if not os.path.isfile(path):  # A pipe can be read only once.
        return False
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def combined(records: Iterable[Record]) -> list[Record]:
    """Return one record for each problem: the newest, and what others know of other candidates."""
    distinct: dict[Name, Record] = {}
    for record in sorted(records, key=lambda record: record.updated):
        name = name_of(record)
        distinct[name] = record.before(distinct.get(name))
    return list(distinct.values())


def import_records(store: Store, records: Iterable[Record]) -> int:
    """Add whole records, but for those that the store has in a form as new. Return how many."""
    newer = []
    for record in records:
        stored = store.get(*record.name)
        # Plan files keep times to the millisecond.
        if stored is None or record.updated > stored.updated + 1e-3:
            counted = stored.spent if stored else 0.0
            newer.append(replace(record, spent=max(record.spent - counted, 0.0)))
    if newer:
        store.put(newer)
    return len(newer)
