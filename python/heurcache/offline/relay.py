"""A worker's store: it reads the real ones, and sends what it learns to the parent process."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from .. import store
from ..store import Record, Source, Store
from ..store.base import Verdicts, add_verdicts, verdicts_of
from ..store.plan_file import PlanFile, read_plan
from ..store.record import GENERATED, Name
from .isolation import Job


class Relay(Store):
    """Replaces the store. It notes which records a tuning uses, for the plan file."""

    def __init__(self, job: Job, learnt: dict[Name, Record], parent: Connection[Any, Any]) -> None:
        self.used: dict[Name, Record] = {}
        self.generated = False  # Whether the arguments of the present trials are.
        self._learnt, self._parent = learnt, parent
        self._sources: list[Source] = []
        if not job.force:
            self._sources.append(PlanFile([*(read_plan(job.plan) if job.plan else ()), *job.known]))
            self._sources += filter(None, [store.guarded_store(job.store, patient=True)])

    def get(self, identity: str, operator: str, problem: str) -> Record | None:
        name = identity, operator, problem
        found = [self._learnt.get(name), *(source.get(*name) for source in self._sources)]
        record = None
        for each in sorted(filter(None, found), key=lambda record: record.updated):
            record = replace(each.before(record), problem=problem)
        if record:
            self.used[name] = record
        return record

    def put(self, records: Iterable[Record]) -> None:
        for record in records:
            name = record.name
            if self.generated:  # The trials of a user's operator take any arguments for real ones.
                marked = (replace(o, inputs=o.inputs and GENERATED) for o in record.outcomes)
                record = replace(record, outcomes=tuple(marked))
            self.used[name] = self._learnt[name] = record.over(self.get(*name))
            self._parent.send(self._learnt[name])

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        verdicts: Verdicts = {}
        for name, record in self._learnt.items():
            if name[:2] == (identity, operator):
                add_verdicts(verdicts, verdicts_of(record))
        return verdicts

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        return []  # Whatever is needed gets measured.

    def records(self) -> Iterator[Record]:
        return iter(self._learnt.values())

    def delete(self, records: Iterable[Record]) -> None:
        for record in records:
            self._learnt.pop(record.name, None)
