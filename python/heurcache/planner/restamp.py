"""Lets a plan file outlast an upgrade, by giving the outcomes that still count today's versions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..model.algorithm import Definition
from ..store import Record, Source
from ..store.base import Verdicts, add_verdicts
from .constraints import stamp_of


class RestampedPlan(Source):
    """One operator's rankings in a plan file, for the CPU or for a GPU.

    A user's algorithm counts under its `format_1_stamp` too. A shipped one counts under any version
    if the plan is `frozen`, since nothing could then measure it again.
    """

    def __init__(self, plan: Source, definition: Definition, *, cpu: bool, frozen: bool) -> None:
        self._plan, self._definition, self._cpu, self._frozen = plan, definition, cpu, frozen

    def get(self, identity: str, operator: str, problem: str) -> Record | None:
        record = self._plan.get(identity, operator, problem)
        return record and self._restamped(record)

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        return list(map(self._restamped, self._plan.near(identity, operator, family, scale, count)))

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        stored = self._plan.verdicts(identity, operator)
        carried: Verdicts = {}
        for (name, version), passed in stored.items():
            if (stamp := self._stamp(name, version)) != version:
                add_verdicts(carried, {(name, stamp): passed})
        return carried | stored  # A check of today's version outweighs those of earlier ones.

    def records(self) -> Iterator[Record]:
        own = (r for r in self._plan.records() if r.operator == self._definition.name)
        return map(self._restamped, own)

    def _restamped(self, record: Record) -> Record:
        outcomes = (replace(o, version=self._stamp(o.name, o.version)) for o in record.outcomes)
        return replace(record, outcomes=tuple(outcomes))

    def _stamp(self, name: str, version: str) -> str:
        for algorithm in self._definition.kernels.named(name.partition("[")[0]):
            here = algorithm.backend is None or (algorithm.backend == "cpu") == self._cpu
            shipped = algorithm.format_1_stamp is None
            if here and (self._frozen if shipped else version == algorithm.format_1_stamp):
                return stamp_of(self._definition, algorithm)
        return version
