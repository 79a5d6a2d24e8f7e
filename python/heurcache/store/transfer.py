"""Moves records between plan files and stores."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from . import open_store
from .base import Store, StoreError
from .plan_file import name_of, read_plan
from .record import REAL, Name, Outcome, Record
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


class Failures:
    """Failures on real values. Each holds for its whole family, so a plan must show it there."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._families: dict[tuple[str, str], dict[tuple[str, str, str], Outcome]] = {}
        self.add(records)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            for outcome in record.outcomes:
                if outcome.failed_on_real_inputs:
                    family = self._families.setdefault((record.operator, record.family), {})
                    family.setdefault((record.identity, *outcome.who), outcome)

    def applied_to(self, record: Record) -> Record:
        """A failure on another kind of machine does not outrank a pass on real values."""
        found = self._families.get((record.operator, record.family))
        if not found:
            return record
        real = {outcome.who for outcome in record.outcomes if outcome.inputs == REAL}
        return record.with_failures(
            failure
            for (identity, _, _), failure in found.items()
            if identity == record.identity or failure.who not in real
        )


def with_failures(records: Sequence[Record]) -> list[Record]:
    return list(map(Failures(records).applied_to, records))


def combined(records: Iterable[Record]) -> list[Record]:
    """Return one record for each problem: the newest, and what others know of other candidates."""
    distinct: dict[Name, Record] = {}
    for record in sorted(with_failures(list(records)), key=lambda record: record.updated):
        name = name_of(record)
        distinct[name] = record.before(distinct.get(name))
    return list(distinct.values())


def import_records(store: Store, records: Iterable[Record]) -> int:
    """Add whole records, but for those that the store has in a form as new. Return how many.

    Of those, it still takes the failures on real values.
    """
    newer = []
    for record in records:
        stored = store.get(*record.name)
        # Plan files keep times to the millisecond.
        if stored is None or record.updated > stored.updated + 1e-3:
            counted = stored.spent if stored else 0.0
            newer.append(replace(record, spent=max(record.spent - counted, 0.0)))
            continue
        held = {outcome.who: outcome for outcome in stored.outcomes}
        names = {name for name, _ in held}
        # A failure of another version would displace the outcome of the store's own.
        failed = [
            outcome
            for outcome in record.outcomes
            if outcome.failed_on_real_inputs
            and (
                outcome.outranks(held[outcome.who])
                if outcome.who in held
                else outcome.name not in names
            )
        ]
        if failed:
            newer.append(replace(stored, outcomes=tuple(failed)))
    if newer:
        store.put(newer)
    return len(newer)
