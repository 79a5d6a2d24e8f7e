"""Checks on arguments that an author has chosen: `cases=`, and `verify`."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...model.algorithm import Candidate, Definition, Plan, Task, Trials, Untunable
from ...model.errors import ArgumentError, Decline, VerificationError, bad_argument, warn
from ...model.interrupts import propagate
from ...model.lazy import lazy
from ...model.settings import Scope, current
from ...planner import constraints
from ...planner.choose import Chooser
from ...planner.pins import path_of
from ...planner.state import state_of
from .copies import copied, sentinels

Arguments = tuple[Any, ...]

# An algorithm's own threads may call its operator, and so start the same check again.
_MAX_AT_ONCE = 32


class Case:
    """One set of arguments, and what the reference does with it. Use it under `unplanned`."""

    def __init__(self, label: str, task: Task, arguments: Arguments) -> None:
        self.label, self.task = label, task
        self.error: BaseException | None = None
        self.conclusive = False
        definition: Definition = task.problem.owner
        self._values = dict(zip(definition.signature.parameters, arguments, strict=True))
        self._kept = sentinels(self._values, definition.signature)
        fresh, reference = self._copy(), Chooser().choose(task).runner
        try:
            trials = definition.live_trials(task, fresh, reference)[0]
        except Exception as error:
            propagate(error)
            self.error = error
            return
        if isinstance(trials, Untunable) and trials.trials is None:
            raise trials
        self._trials: Trials = trials.trials if isinstance(trials, Untunable) else trials  # type: ignore[assignment]
        self.conclusive = self._trials.conclusive

    def _copy(self) -> Arguments:
        return tuple(copied(self._values, self._kept).values())

    def plans(self, candidate: Candidate) -> list[Plan]:
        """Return the ways in which a candidate takes this case: one, or one for each that it
        forwards to."""
        algorithm, chooser = candidate.algorithm, Chooser()
        settings = self.task.settings.replace(reproducible=False, batch_invariant=False)
        allowed = algorithm in constraints.matching(self.task)
        if not allowed or constraints.lacking(algorithm, settings):
            return []
        if not isinstance(plan := chooser.consider(self.task, candidate), Plan):
            return []
        if not algorithm.transparent:
            return [plan]
        inner = chooser.eligible(plan.children[0].task)
        names = [c.name for c in inner if not constraints.lacking(c.algorithm, settings)]
        return [chooser.admit(self.task, candidate, "pinned", [name]) for name in names]

    def fault(self, plan: Plan) -> str | None:
        """Return how a plan differs from the reference, if it does. Raises `Decline` if it does."""
        try:
            if self.error is None:
                trials = copy.copy(self._trials)  # Other threads may be using the case too.
                trials.conclusive = True  # Here only a fault counts.
                return trials.check(plan)[1]
            plan.runner(*self._copy())
        except Decline:
            raise
        except Exception as error:
            propagate(error)
            return None if self.error else f"raised {type(error).__name__}: {error}"
        return f"it returns, where the reference raises {type(self.error).__name__}: {self.error}"


class Cases:
    """An operator's `cases=`. Nothing runs until an algorithm is about to serve."""

    def __init__(self, definition: Definition, given: Any) -> None:
        self._definition = definition
        self._given = given if callable(given) else self._validated(() if given is None else given)
        self._faults: dict[Candidate, str | None] = {}
        self._proven: set[Candidate] = set()
        self._running: list[Candidate] = []

    def __bool__(self) -> bool:
        return bool(self._given)

    @lazy
    def all(self) -> list[Case]:
        with unplanned():
            given = self._validated(self._given()) if callable(self._given) else self._given
            bound = [self._bound(case) for case in given]
            return [case_of(f"cases[{i}]", self._definition, case) for i, case in enumerate(bound)]

    def forget(self) -> None:
        vars(self).pop("all", None)
        self._faults, self._proven = {}, set()

    def give_evidence(self, candidate: Candidate | None = None) -> bool:
        """Return whether some case's result proves something: one that the candidate matched."""
        if candidate is None:
            return any(case.conclusive for case in vars(self).get("all", ()))
        return candidate.algorithm.builtin or candidate in self._proven

    def fault(self, candidate: Candidate) -> str | None:
        """Return the first case that a candidate accepts and fails, with what differs."""
        if candidate in self._faults:
            return self._faults[candidate]
        if self._running.count(candidate) >= _MAX_AT_ONCE:
            return "it is being checked on the operator's cases"
        self._running.append(candidate)
        try:
            fault = next(_mismatches(self.all, [candidate], self._proven), ("", None))[1]
        except Exception as error:  # The reference can serve, whatever is wrong with the cases.
            propagate(error)
            fault = f"the cases cannot be run: {type(error).__name__}: {error}"
        finally:
            self._running.remove(candidate)
        self._faults[candidate] = fault
        warned = state_of(self._definition).warned
        if fault and candidate.algorithm not in warned:
            warned.add(candidate.algorithm)
            warn(f"{self._definition.name}: {candidate.name} is rejected: {fault}")
        return fault

    def _bound(self, case: Arguments) -> Arguments:
        bound = self._definition.signature.bind(*case)
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _validated(self, cases: Any) -> list[Arguments]:
        name, allowed = (
            self._definition.name,
            "tuples of arguments, or a function that returns them",
        )
        listed = list(cases) if isinstance(cases, Iterable) else [cases]
        for place, case in enumerate(listed):
            if not isinstance(case, tuple):
                raise bad_argument(name, f"cases[{place}]", case, allowed)
            try:
                self._definition.signature.bind(*case)
            except TypeError as error:
                raise bad_argument(name, f"cases[{place}]", case, f"arguments ({error})") from None
        return listed


def verify(definition: Definition, given: Arguments | None, cases: Sequence[Case]) -> None:
    """Raise `VerificationError` unless each candidate matches the reference wherever it applies."""
    if given is not None:
        case = case_of("the arguments", definition, given)
        if case.error is not None:
            raise case.error
        cases = [case, *cases]
    for case in cases:
        constraints.matching(case.task)  # Loads its device's algorithms.
    rivals = [a for a in definition.kernels.keys if a.transparent or a.name != definition.reference]
    candidates = [candidate for algorithm in rivals for candidate in algorithm.candidates]
    if lines := [f"\n  {name}: {fault}" for name, fault in _mismatches(cases, candidates, set())]:
        count = "1 mismatch" if len(lines) == 1 else f"{len(lines)} mismatches"
        raise VerificationError(f"{definition.name}: {count} with the reference{''.join(lines)}")


def case_of(label: str, definition: Definition, arguments: Arguments) -> Case:
    try:
        with unplanned():
            return Case(label, definition.pose(arguments), arguments)
    except Untunable as reason:
        raise ArgumentError(f"{definition.name}: cannot check {label}: {reason}") from None


def _mismatches(
    cases: Sequence[Case], candidates: Sequence[Candidate], proven: set[Candidate]
) -> Iterator[tuple[str, str]]:
    for candidate in candidates:
        for case in cases:
            found = []
            with unplanned():
                for plan in case.plans(candidate):
                    try:
                        if fault := case.fault(plan):
                            name = path_of(plan) if plan.origin == "pinned" else candidate.name
                            found.append((name, f"on {case.label}, {fault}"))
                        elif case.conclusive:
                            proven.add(candidate)
                    except Decline:
                        continue
            yield from found


@contextmanager
def unplanned() -> Iterator[None]:
    """Within it, operators run their references: nothing is measured, stored or recorded."""
    plain = {"mode": "off", "record": None, "workspace_limit": None, "pins": ()}
    with Scope(vars(current().replace(**plain))).entered():
        yield
