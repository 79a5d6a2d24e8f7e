"""What is stored for one problem on one kind of machine: a ranking, not just a winner."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

# A ranked algorithm keeps its place unless another is faster by more than this factor.
MARGIN = 1.05

# What reading a malformed record's JSON may raise.
MALFORMED = (ValueError, TypeError, KeyError, OverflowError, RecursionError)

# Reasons of a timed outcome in a sample: it passed no check; its earlier timings no longer hold.
UNCHECKED = "timed in a real call, without a check"
CHANGED = "its speed has changed"

REAL, GENERATED = INPUTS = "real", "generated"
WRONG_RESULT = "wrong result"

# The fields of a record that are written only when they are true.
MARKS = ("sampled", "contended")

# In a version, the hash of what a closure has captured. A record keeps the outcomes of this many
# products of one factory, which may all have the same name.
_CAPTURED = re.compile(r"~[0-9a-f]+")
_MAX_SIBLINGS = 32

# An identity, an operator and a problem.
Name = tuple[str, str, str]


@dataclass(frozen=True)
class Outcome:
    """How one version of one candidate fared.

    It is `timed` if it passed its check, `failed` if it did not, and `skipped` if the search left
    it out. `reason` explains all but an ordinary timing. `estimate` is what the algorithm's cost
    model said, from which prediction learns the model's error.

    `inputs` says whether the check was on `REAL` or `GENERATED` values, if that is known.
    """

    name: str
    version: str
    status: Literal["timed", "failed", "skipped"]
    seconds: float | None = None
    workspace: int = 0
    reason: str | None = None
    reproducible: bool = True
    estimate: float | None = None
    inputs: str | None = None

    @property
    def failed_on_real_inputs(self) -> bool:
        return self.status == "failed" and self.inputs == REAL

    def outranks(self, later: Outcome) -> bool:
        """Return whether this is a failure that a later outcome of the same code cannot undo.

        One on real values stands, though a crash or a hang yields to a pass on real values.
        """
        lasting = (self.reason or "").startswith(WRONG_RESULT) or later.inputs != REAL
        return self.failed_on_real_inputs and lasting and not later.failed_on_real_inputs

    @property
    def passed(self) -> bool:
        return self.status == "timed" and UNCHECKED not in (self.reason or "")

    @property
    def who(self) -> tuple[str, str]:
        return self.name, self.version

    def to_json(self) -> dict[str, Any]:
        plain, fields = vars(Outcome("", "", "timed")), vars(self).items()
        return {key: value for key, value in fields if key == "status" or value != plain[key]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Outcome:
        """Raises ValueError or TypeError unless the data is a well-formed outcome."""
        outcome = cls(**{"version": "", **data})
        seconds = outcome.seconds
        if not (
            isinstance(outcome.name, str)
            and isinstance(outcome.version, str)
            and isinstance(outcome.workspace, int)
            and isinstance(outcome.reason, str | None)
            and isinstance(outcome.reproducible, bool)
            and outcome.inputs in (None, *INPUTS)
            and outcome.status in ("timed", "failed", "skipped")
            and (outcome.status == "timed") == (seconds is not None)
            and all(t is None or 0 <= t < math.inf for t in (seconds, outcome.estimate))
        ):
            raise ValueError(f"malformed outcome for {outcome.name!r}")
        return outcome


@dataclass(frozen=True)
class Record:
    """`outcomes` has the timed ones first, best first. `identity` and `problem` are JSON text.

    `family` and `sizes` place the problem for prediction. `spent` is the seconds of all its
    tunings, and `updated` the Unix time of the last.

    A `sampled` record holds what one real call showed of some candidates. It teaches the family,
    and is no ranking of its own problem. A `contended` one was timed while the machine was busy.
    """

    identity: str
    operator: str
    problem: str
    family: str
    sizes: tuple[float, ...]
    outcomes: tuple[Outcome, ...]
    spent: float = 0.0
    updated: float = 0.0
    sampled: bool = False
    contended: bool = False

    @property
    def name(self) -> Name:
        return self.identity, self.operator, self.problem

    @property
    def scale(self) -> float:
        return scale_of(self.sizes)

    def over(self, older: Record | None) -> Record:
        """Return this record, with what an older one knows of other candidates ranked into it."""
        if older is None:
            return self
        if self.sampled != older.sampled:
            return self._beside_sample(older)
        old = self.spares(older)
        keeps_times = any(outcome.seconds is not None for outcome in old)
        new = list(self.with_failures(older.outcomes).outcomes)
        merged: list[Outcome] = []
        while old and new:
            overtakes = _seconds(new[0]) * MARGIN < _seconds(old[0])
            merged.append((new if overtakes else old).pop(0))
        # The same tuning may arrive twice, as when a plan file is imported again.
        again = self.updated == older.updated and self.updated > 0
        spent = max(self.spent, older.spent) if again else self.spent + older.spent
        contended = self.contended or (older.contended and keeps_times)
        return replace(self, outcomes=(*merged, *old, *new), spent=spent, contended=contended)

    def before(self, other: Record | None) -> Record:
        """Return this record, followed by what another knows of other candidates."""
        if other and self.sampled != other.sampled:
            return self._beside_sample(other)
        rest = self.spares(other) if other else []
        own = self.with_failures(other.outcomes).outcomes if other else self.outcomes
        ranked = sorted([*own, *rest], key=lambda outcome: outcome.seconds is None)
        return replace(self, outcomes=tuple(ranked))

    def with_failures(self, known: Iterable[Outcome]) -> Record:
        """Return this record, with any `known` failures in the place of what they outrank."""
        failures = {outcome.who: outcome for outcome in known if outcome.failed_on_real_inputs}
        outcomes = [
            failure
            if (failure := failures.get(outcome.who)) and failure.outranks(outcome)
            else outcome
            for outcome in (self.outcomes if failures else ())
        ]
        if not outcomes or tuple(outcomes) == self.outcomes:
            return self
        return replace(self, outcomes=tuple(sorted(outcomes, key=lambda o: o.seconds is None)))

    def spares(self, older: Record) -> list[Outcome]:
        """Return the outcomes of an older record that none of this one's replaces."""
        latest: dict[str, set[str]] = {}
        for outcome in self.outcomes:
            latest.setdefault(outcome.name, set()).add(outcome.version)
        kept = []
        for outcome in older.outcomes:
            versions = latest.get(outcome.name)
            if versions is None:
                kept.append(outcome)
            elif len(versions) < _MAX_SIBLINGS and all(
                are_siblings(outcome.version, v) for v in versions
            ):
                kept.append(outcome)
                versions.add(outcome.version)
        return kept

    def _beside_sample(self, other: Record) -> Record:
        """Return the ranking among the two, changed only by the sample's failures."""
        ranking, sample = (other, self) if self.sampled else (self, other)
        failed = {o.name: o for o in sample.outcomes if o.status == "failed"}
        barred = {outcome.who for outcome in failed.values()}
        kept = [o for o in ranking.outcomes if o.who not in barred]
        names = {outcome.name for outcome in kept}
        return replace(
            ranking, outcomes=(*kept, *(o for o in failed.values() if o.name not in names))
        )

    def body(self) -> dict[str, Any]:
        """Return all but the identity, operator and problem, as JSON data."""
        return {
            "family": self.family,
            "sizes": list(self.sizes),
            "outcomes": [outcome.to_json() for outcome in self.outcomes],
            "spent": self.spent,
            "updated": self.updated,
            **{mark: True for mark in MARKS if getattr(self, mark)},
        }

    @classmethod
    def from_body(cls, identity: str, operator: str, problem: str, body: Any) -> Record:
        """Raises one of `MALFORMED` unless the body is well formed."""
        sizes = tuple(map(float, body["sizes"]))
        outcomes = tuple(map(Outcome.from_json, body["outcomes"]))
        spent, updated = float(body.get("spent", 0)), float(body.get("updated", 0))
        if not all(map(math.isfinite, (*sizes, spent, updated))):
            raise ValueError("sizes and times must be finite")
        family, marks = str(body["family"]), (body.get(mark) is True for mark in MARKS)
        return cls(identity, operator, problem, family, sizes, outcomes, spent, updated, *marks)


def are_siblings(first: str, second: str) -> bool:
    """Return whether two versions differ only in what one factory's code has captured."""
    return first != second and _CAPTURED.sub("", first) == _CAPTURED.sub("", second)


def identity_text(identity: Mapping[str, str]) -> str:
    return json.dumps(dict(identity), sort_keys=True, separators=(",", ":"))


def scale_of(sizes: Iterable[float]) -> float:
    """Return one number for how large a problem is, by which stores find its neighbours."""
    return sum(math.log2(max(abs(size), 0.5)) for size in sizes)


def _seconds(outcome: Outcome) -> float:
    return math.inf if outcome.seconds is None else outcome.seconds
