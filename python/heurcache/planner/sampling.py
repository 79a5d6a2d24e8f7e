"""Learns from real calls: checks candidates against the reference's result, and keeps timings."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

from .. import _core
from ..model.algorithm import Candidate, Definition, Runner, Task, Trials, Untunable
from ..model.errors import warn
from ..model.interrupts import propagate
from ..store import Outcome, Record
from ..store.record import CHANGED, UNCHECKED
from ..tuning.measure import SHORT, Bench
from ..tuning.search import Entrant
from . import constraints, tuner
from .choose import Chooser
from .constraints import Refusal
from .state import family_of, rankings_of

_log = logging.getLogger("heurcache")

# A candidate's first run in a process may be compiling or importing, so it is not timed.
_warm: WeakSet[Candidate] = WeakSet()


def was_warm(candidate: Candidate) -> bool:
    """Note that a candidate has run, and return whether it had before."""
    warm = candidate in _warm
    _warm.add(candidate)
    return warm


class Look:
    """Some candidates, run side by side on one set of trial arguments."""

    def __init__(self, task: Task, trials: Trials) -> None:
        self._task = task
        self._bench = Bench(trials, task.backend, partial(tuner.for_trial, task), quick=True)
        self.entrants: dict[Candidate, Entrant] = {}

    def add(self, candidate: Candidate, seconds: float | None = None) -> None:
        """Check and time a candidate, unless it refuses the task or has run in `seconds`."""
        task = self._task
        plan = Chooser().consider(task, candidate)
        if isinstance(plan, Refusal) or candidate in self.entrants:
            return
        estimate = candidate.algorithm.estimate(task, candidate.config)
        entrant = Entrant(candidate, constraints.stamp(task, candidate), plan.workspace, estimate)
        self.entrants[candidate] = entrant
        if seconds is None:
            entrant.run(self._bench)
        else:
            entrant.first, entrant.status, entrant.reason = seconds, "timed", None
        if (not was_warm(candidate) and seconds is None) or entrant.best < SHORT:
            self.again(candidate)

    def again(self, candidate: Candidate) -> None:
        if self.entrants[candidate].status == "timed":
            self.entrants[candidate].run(self._bench)

    def steady_seconds(self, candidate: Candidate) -> float:
        return self.entrants[candidate].steady_seconds(self._bench)

    def seconds(self, candidate: Candidate) -> float:
        """Return a candidate's time, which is infinite if it has none."""
        entrant = self.entrants.get(candidate)
        return entrant.best if entrant else float("inf")

    def barely_trails(self, first: Candidate) -> bool:
        """Return whether cold caches may be all that the candidate which ran first has lost by."""
        best = min(map(self.seconds, self.entrants), default=0.0)
        return 0 < self.seconds(first) - best < min(SHORT, best)

    def failures(self) -> list[Entrant]:
        return [entrant for entrant in self.entrants.values() if entrant.status == "failed"]


def check_call(
    task: Task,
    arguments: Sequence[Any],
    reference: Candidate,
    run: Runner,
    candidates: Sequence[Candidate],
) -> tuple[Look | Untunable, Any]:
    """Serve a call by the reference, through `run`, and check the candidates against its result."""
    definition: Definition = task.problem.owner
    trials, result = definition.live_trials(task, arguments, run)
    # A pass on such values would prove nothing, but a failure still counts.
    weak = trials if isinstance(trials, Untunable) else None
    if isinstance(trials, Untunable):
        if trials.trials is None:
            return trials, result
        trials = trials.trials
    try:
        with tuner.as_trial():
            look = Look(task, trials)
            if definition.needs_arguments:
                look.add(reference, trials.reference_seconds)
            for candidate in candidates:
                look.add(candidate)
            if definition.needs_arguments and (look.failures() or look.barely_trails(reference)):
                look.again(reference)
                if look.entrants[reference].status == "failed":
                    definition.reference_failed(look.entrants[reference].reason or "")
    except Untunable as reason:
        propagate(reason)
        return reason.detached(), result
    except MemoryError as error:
        propagate(error)
        return Untunable("trials ran out of memory"), result
    if weak is None:
        tuner.note_passes(task, look.entrants.values())
    return look if weak is None or look.failures() else weak, result


def look_aside(
    task: Task, arguments: Sequence[Any] | None, candidates: Sequence[Candidate]
) -> Look | Untunable:
    """Check candidates on copies of the arguments, or on generated ones, and serve no call."""
    try:
        with tuner.as_trial():
            look = Look(task, _trials_for_faults(task, arguments))
            for candidate in candidates:
                look.add(candidate)
    except Untunable as reason:
        propagate(reason)
        return reason.detached()
    except MemoryError as error:
        propagate(error)
        return Untunable("trials ran out of memory")
    return look


def _trials_for_faults(task: Task, arguments: Sequence[Any] | None) -> Trials:
    """Return trials that can show a fault, even if a pass on them would prove nothing."""
    definition: Definition = task.problem.owner
    try:
        return definition.trials(task, arguments)
    except Untunable as reason:
        if reason.trials is None:
            raise
        return reason.trials


def withdraw(task: Task, look: Look, store: Callable[[], None]) -> None:
    """Withdraw the candidates that have failed. A warning may raise, so `store` comes first."""
    warnings = list(tuner.complaints(task, list(look.entrants.values())))
    store()
    for message in warnings:
        warn(message)


def withdraw_failures(task: Task, look: Look | Untunable) -> bool:
    """Likewise, for a check whose timings are not kept. Return whether any has failed."""
    if isinstance(look, Look) and (failed := [entrant.outcome() for entrant in look.failures()]):
        withdraw(task, look, lambda: keep(task, failed, 0, contended=False))
        return True
    return False


def outcomes_of(look: Look) -> list[Outcome]:
    judged = (e for e in look.entrants.values() if e.status in ("timed", "failed"))
    return [entrant.outcome() for entrant in sorted(judged, key=lambda entrant: entrant.best)]


def timing(task: Task, candidate: Candidate, seconds: float) -> Outcome:
    """Return the outcome of a real call that the candidate has served."""
    family, sizes = family_of(task)
    version = constraints.stamp(task, candidate)
    evidence = family.map.of((candidate.name, version))
    notes = [] if candidate.algorithm.builtin or evidence.coverage.covers(sizes) else [UNCHECKED]
    if evidence.slow_calls >= _core.SPEED_CHANGED_AFTER:
        evidence.slow_calls = 0
        notes.append(CHANGED)
    return Outcome(candidate.name, version, "timed", seconds, reason="; ".join(notes) or None)


def keep(
    task: Task, outcomes: Sequence[Outcome], spent: float, *, contended: bool, routine: bool = False
) -> None:
    """Add a sample to the task's family and to the store."""
    rankings = rankings_of(task)
    family, sizes = task.problem.owner.features(task)
    name = rankings.identity, rankings.operator, task.problem.text
    place = family, tuple(map(float, sizes))
    sample = Record(
        *name, *place, tuple(outcomes), spent, time.time(), sampled=True, contended=contended
    )
    rankings.save_sample(sample, routine=routine)
    _log.debug("sampled %s: %s", task.problem, outcomes)
