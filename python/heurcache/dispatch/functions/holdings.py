"""Keeps a user's algorithm to the held arrays on which it has passed in this process.

Those lie in a dict, a long list or another object, so no key or stored verdict speaks of them.
`src/core/holdings.pxi` finds them on each call.
"""

from __future__ import annotations

import time
from contextlib import nullcontext
from functools import partial
from typing import Any

from ... import _core
from ...model.algorithm import Candidate, Definition, Plan, Runner, Task
from ...model.log import log
from ...model.specs import Opaque, Sized, TensorSpec
from ...planner import sampling, tuner
from .standby import Turn, standby

Held = tuple[int, list[tuple[int, list[float]]]]

# A family's first checks need no credit. Calls that the reference serves pay for the others.
_FREE_CHECKS = 3


def held_by(task: Task, arguments: tuple[Any, ...]) -> Held | None:
    positions = _positions(task)
    return _search(task).for_check(arguments, positions) if positions else None


def note_pass(task: Task, candidate: Candidate, held: Held, seconds: float | None) -> None:
    """The reference took `seconds`, which bounds the search that each call makes."""
    if candidate.algorithm.builtin:
        return
    if not _ledger(task, candidate).coverage.add(held, seconds or 0):
        why = "its arguments hold too much to search for arrays on each call; see key="
        log.info("%s does not serve %s: %s", candidate.name, task.problem, why)


def guarded(runner: Runner, plan: Plan) -> Runner:
    """Wrap a runner so that the reference serves, and may check it, where it is not covered."""
    task, candidate = plan.task, plan.candidate
    if not (positions := _positions(task)):
        return runner
    ledger = _ledger(task, candidate)
    turn, check = partial(ledger.turn, task), partial(ledger.check, candidate)
    uncovered = standby(plan, turn, check, ledger.serve)
    return _core.IfCovered(ledger.coverage, positions, runner, uncovered)


class Ledger:
    """What one candidate has passed on in one family, and what that has cost."""

    def __init__(self, search: _core.HeldSearch) -> None:
        self.coverage = _core.HeldCoverage(search)
        self._checks = 0

    def turn(self, task: Task) -> Turn:
        paid = self.coverage.credit >= 0
        return tuner.claim(self, task, wait=False) if paid else nullcontext(False)

    def serve(self, reference: Plan, arguments: tuple[Any, ...]) -> Any:
        start = time.perf_counter()
        result = reference.runner(*arguments)
        self.coverage.pay(time.perf_counter() - start, 1, True)
        return result

    def check(self, candidate: Candidate, reference: Plan, arguments: tuple[Any, ...]) -> Any:
        task, start, own = reference.task, time.perf_counter(), 0.0

        def run(*given: Any) -> Any:
            nonlocal own
            before, result = time.perf_counter(), self.serve(reference, given)
            own = time.perf_counter() - before
            return result

        try:
            if held_by(task, arguments) is None:
                return run(*arguments)
            look, result = sampling.check_call(
                task, arguments, reference.candidate, run, [candidate]
            )
        finally:
            self._checks += 1
            if self._checks >= _FREE_CHECKS:
                self.coverage.credit -= time.perf_counter() - start - own
        sampling.withdraw_failures(task, look)
        return result


def _ledger(task: Task, candidate: Candidate) -> Ledger:
    algorithm: Any = candidate.algorithm
    known: dict[tuple[str, str], Ledger] = algorithm.held_here
    name = candidate.name, task.problem.owner.features(task)[0]
    return known.get(name) or known.setdefault(name, Ledger(_search(task)))


def _search(task: Task) -> _core.HeldSearch:
    definition = task.problem.owner
    known: dict[str, _core.HeldSearch] = definition.held_searches
    return known.setdefault(definition.features(task)[0], _core.HeldSearch())


def _positions(task: Task) -> tuple[int, ...]:
    """Return those of the arguments that may hold arrays, unless `key=` says how they count."""
    definition: Definition = task.problem.owner
    values = enumerate(task.problem.values.items() if definition.needs_arguments else ())
    return tuple(i for i, (name, v) in values if name not in definition.modes and _may_hold(v))


def _may_hold(value: Any) -> bool:
    if type(value) is TensorSpec:
        return value.dtype.kind == "O"
    if type(value) is Opaque or type(value) is Sized:
        return _core.may_hold_arrays(value.type)
    if isinstance(value, tuple | list | dict):
        return any(map(_may_hold, value.values() if isinstance(value, dict) else value))
    return False
