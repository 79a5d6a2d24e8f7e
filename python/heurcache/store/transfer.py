"""Moves records between plan files and stores."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace

from . import open_store
from .base import Store, StoreError
from .plan import Name, name_of, read_plan
from .record import Record
from .sqlite import SqliteStore


def load_records(location: str | None) -> list[Record]:
    """Return all that a plan file, a SQLite file, a URL or (for None) the default store holds."""
    if location is None or "://" in location:
        return stored_records(open_store(location))
    if location == "none":
        return []
    return stored_records(SqliteStore(location)) if is_sqlite(location) else read_plan(location)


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


def file_into(store: Store, records: Iterable[Record]) -> int:
    """Add whole records, but for those that the store has in a form as new. Return how many."""
    news = []
    for record in records:
        stored = store.get(record.identity, record.operator, record.problem)
        # Plan files keep times to the millisecond.
        if stored is None or record.updated > stored.updated + 1e-3:
            counted = stored.spent if stored else 0.0
            news.append(replace(record, spent=max(record.spent - counted, 0.0)))
    if news:
        store.put(news)
    return len(news)
