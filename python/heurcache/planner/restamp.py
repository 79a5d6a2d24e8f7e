"""Lets a plan file outlast an upgrade, by giving the outcomes that still count today's versions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..model.algorithm import Algorithm, Definition
from ..model.catalogue import BUILT_INS
from ..model.names import NameIndex, without_units_and_overlaps
from ..store import Record, Source
from ..store.base import Verdicts, add_verdicts, candidate_name
from .constraints import stamp_of

if TYPE_CHECKING:
    from ..store.plan_file import PlanFile


class RestampedPlan(Source):
    """One operator's rankings in a plan file, for the CPU or for a GPU.

    A user's algorithm counts under its `format_1_stamp` too. A shipped one counts under any version
    if the plan is `frozen`, since nothing could then measure it again.
    """

    def __init__(self, plan: PlanFile, definition: Definition, *, cpu: bool, frozen: bool) -> None:
        self._plan, self._definition, self._cpu, self._frozen = plan, definition, cpu, frozen
        self._respelt: NameIndex[str] | None = None

    def get(self, identity: str, operator: str, problem: str) -> Record | None:
        record = self._find(identity, operator, problem)
        if record is None and self._frozen and self._definition.needs_arguments:
            record = self._as_released(identity, operator, problem)
        return record and self._restamped(record)

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        return list(map(self._restamped, self._plan.near(identity, operator, family, scale, count)))

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        stored = self._plan.verdicts(identity, operator)
        carried: Verdicts = {}
        for (name, version), passed in stored.items():
            if (stamp := self._stamp(candidate_name(name), version)) != version:
                add_verdicts(carried, {(name, stamp): passed})
        return carried | stored  # A check of today's version outweighs those of earlier ones.

    def records(self) -> Iterator[Record]:
        own = (r for r in self._plan.records() if r.operator == self._definition.name)
        return map(self._restamped, own)

    def refreshed(self, planned: Record, stored: Record | None) -> Record:
        """Return a plan's record, with the store's current outcomes for its stale and skipped ones.

        Otherwise those would hide the store's, and every process would measure them again.
        """
        if stored is None:
            return planned
        old = {outcome.name: outcome for outcome in planned.outcomes}
        newer = tuple(
            new
            for new in stored.outcomes
            if new.name in old
            and (old[new.name].version != new.version or old[new.name].status == "skipped")
            and any(new.version == stamp_of(self._definition, a) for a in self._named(new.name))
        )
        return replace(stored, outcomes=newer).over(planned) if newer else planned

    def _named(self, candidate: str) -> Sequence[Algorithm]:
        return self._definition.kernels.named(candidate.partition("[")[0])

    def _as_released(self, identity: str, operator: str, problem: str) -> Record | None:
        """Return the record of this problem as release 0.1 named it, with that release's outcomes.

        Later ones are known to be of other arguments, so of those only the reference's counts.
        """
        former = without_units_and_overlaps(problem)
        if former == problem or (record := self._find(identity, operator, former)) is None:
            return None
        outcomes = tuple(
            outcome
            for outcome in record.outcomes
            if outcome.name == self._definition.reference
            or any(outcome.version == a.format_1_stamp for a in self._named(outcome.name))
        )
        return replace(record, outcomes=outcomes)

    def _find(self, identity: str, operator: str, problem: str) -> Record | None:
        """Return the record of this problem, if need be under another name of an argument."""
        record = self._plan.get(identity, operator, problem)
        if record or self._definition.name in BUILT_INS:
            return record
        if self._respelt is None:
            own = (name[2] for name in self._plan.names() if name[:2] == (identity, operator))
            self._respelt = NameIndex((name, name) for name in own)
        other = self._respelt.find(problem)
        return None if other is None else self._plan.get(identity, operator, other)

    def _restamped(self, record: Record) -> Record:
        outcomes = (replace(o, version=self._stamp(o.name, o.version)) for o in record.outcomes)
        return replace(record, outcomes=tuple(outcomes))

    def _stamp(self, name: str, version: str) -> str:
        for algorithm in self._named(name):
            here = algorithm.backend is None or (algorithm.backend == "cpu") == self._cpu
            shipped = algorithm.format_1_stamp is None
            if here and (self._frozen if shipped else version == algorithm.format_1_stamp):
                return stamp_of(self._definition, algorithm)
        return version
