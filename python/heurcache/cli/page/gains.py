"""What tuning has cost and saved."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...model.codec import describe, unordered
from ...model.lazy import lazy
from ...store import Outcome, Record


@dataclass(frozen=True)
class Gain:
    """One measured problem. `calls` is None where there is no workload."""

    record: Record
    calls: int | None

    @lazy
    def timed(self) -> list[Outcome]:
        return [outcome for outcome in self.record.outcomes if outcome.status == "timed"]

    @property
    def winner(self) -> Outcome | None:
        return self.timed[0] if self.timed else None

    @lazy
    def untuned(self) -> Outcome | None:
        """What would serve with nothing measured: the lowest estimate, else the reference.

        Comparing the winner with the slowest candidate would overstate the gain.
        """
        estimated = [outcome for outcome in self.timed if outcome.estimate is not None]
        reference = next((outcome for outcome in self.timed if outcome.name == "reference"), None)
        return min(estimated, key=lambda outcome: outcome.estimate or 0, default=reference)

    @lazy
    def saved_per_call(self) -> float:
        if self.winner is None or self.untuned is None:
            return 0.0
        return (self.untuned.seconds or 0) - (self.winner.seconds or 0)

    @property
    def saved(self) -> float:
        return self.saved_per_call * (self.calls or 0)

    @property
    def break_even(self) -> float:
        """The calls that repay the tuning; infinite if none do."""
        return _calls_to_repay(self.record.spent, self.saved_per_call)

    @lazy
    def title(self) -> str:
        return describe(self.record.operator, self.record.problem)


@dataclass(frozen=True)
class Group:
    """The problems of one kind of machine, or of one operator on it. The costliest come first."""

    name: str
    measured: Sequence[Gain]

    @lazy
    def gains(self) -> list[Gain]:
        """The problems with a ranking. A sample of a real call may hold one candidate alone."""
        return [gain for gain in self.measured if not gain.record.sampled]

    @property
    def spent(self) -> float:
        return sum(gain.record.spent for gain in self.gains)

    @property
    def saved(self) -> float | None:
        return None if self.measured[0].calls is None else sum(gain.saved for gain in self.gains)

    @property
    def improved(self) -> int:
        return sum(gain.saved_per_call > 0 for gain in self.gains)

    @property
    def break_even(self) -> float:
        """The calls of every problem that repay the tuning of all."""
        return _calls_to_repay(self.spent, sum(gain.saved_per_call for gain in self.gains))

    def totals(self) -> dict[str, Any]:
        return {
            "problems": len(self.gains),
            "seconds_tuning": self.spent,
            "seconds_saved": self.saved,
            "calls_to_break_even": self.break_even if self.break_even < math.inf else None,
        }


class Machine(Group):
    """Its name is its identity's JSON text."""

    @lazy
    def identity(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.name))
        except (ValueError, TypeError):
            return {"identity": self.name}

    @lazy
    def operators(self) -> list[Group]:
        groups = defaultdict(list)
        for gain in self.measured:
            groups[gain.record.operator].append(gain)
        return [Group(name, gains) for name, gains in groups.items()]

    def to_json(self) -> dict[str, Any]:
        operators = {operator.name: operator.totals() for operator in self.operators}
        return {"identity": self.identity, **self.totals(), "operators": operators}


def by_machine(
    records: Iterable[Record], calls: Mapping[tuple[str, str], int] | None
) -> list[Machine]:
    groups = defaultdict(list)
    for record in records:
        count = (
            None if calls is None else calls.get((record.operator, unordered(record.problem)), 0)
        )
        groups[record.identity].append(Gain(record, count))
    return [Machine(name, sorted(gains, key=_rank)) for name, gains in sorted(groups.items())]


def _calls_to_repay(spent: float, saving: float) -> float:
    calls = spent / saving if saving > 0 else math.inf
    return math.ceil(round(calls, 6)) if math.isfinite(calls) else math.inf


def _rank(gain: Gain) -> tuple[Any, ...]:
    record = gain.record
    return -gain.saved, not gain.calls, -gain.saved_per_call, -record.spent, record.problem
