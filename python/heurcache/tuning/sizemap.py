"""What the records of one family say of each candidate: where it has passed, and how fast it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from .. import _core
from ..store import Record
from ..store.record import CHANGED
from .predict import position

# A candidate's name and version.
Who = tuple[str, str]

_SEVERAL_AXES = re.compile(r'"(shape|sizes)":\[\d+,')


class SizeMap:
    def __init__(self, dimensions: int, records: Iterable[Record] = ()) -> None:
        self.dimensions = dimensions
        self.records: dict[str, Record] = {}
        self.evidence: dict[Who, _core.Evidence] = {}
        for record in sorted(records, key=lambda record: record.updated):
            self._take(record)
        for evidence in self.evidence.values():
            evidence.curve.fit()

    def of(self, who: Who) -> _core.Evidence:
        return self.evidence.get(who) or self.evidence.setdefault(
            who, _core.Evidence(self.dimensions)
        )

    def add(self, record: Record) -> bool:
        """Learn from a record. Return whether it widens some candidate's coverage."""
        wider = self._take(record)
        for outcome in record.outcomes:
            if outcome.seconds is not None:
                self.of(outcome.who).curve.fit()
        return wider

    def nearest(self, sizes: Sequence[float]) -> list[Record]:
        """Return the records, the nearest first."""
        point = position(sizes)
        return sorted(
            self.records.copy().values(),
            key=lambda record: float(((position(record.sizes) - point) ** 2).sum()),
        )

    def spare_samples(self) -> list[Record]:
        """Return the samples that no coverage and no failure rests on, the oldest first."""
        coverages: dict[Who, _core.Coverage] = {}
        spare = []
        # In a scattered order, few records are beyond all that came before.
        for _, record in sorted(self.records.copy().items(), key=lambda item: hash(item[0])):
            needed = [
                _cover(coverages.setdefault(outcome.who, _core.Coverage()), record)
                if outcome.passed
                else outcome.status == "failed"
                for outcome in record.outcomes
            ]
            spare += [record] if record.sampled and not any(needed) else []
        return sorted(spare, key=lambda record: record.updated)

    def _take(self, record: Record) -> bool:
        self.records[record.problem] = record.over(self.records.get(record.problem))
        wider = False
        for outcome in record.outcomes:
            if outcome.seconds is not None:
                evidence = self.of(outcome.who)
                if CHANGED in (outcome.reason or ""):
                    evidence.curve.forget()
                evidence.curve.add(record.sizes, outcome.seconds, record.contended)
                wider |= outcome.passed and _cover(evidence.coverage, record)
        return wider


def _cover(coverage: _core.Coverage, record: Record) -> bool:
    return cover(coverage, record.sizes, record.problem)


def cover(coverage: _core.Coverage, sizes: Sequence[float], problem: str) -> bool:
    """Note a passed check of the problem with this text. Return whether it covers anything new."""
    return coverage.add(sizes, bool(_SEVERAL_AXES.search(problem)))
