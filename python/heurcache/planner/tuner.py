"""Runs a task's search, whole or in slices, and keeps what it finds."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from .. import _core
from ..model.algorithm import Candidate, Definition, Plan, Task, Untunable
from ..model.errors import DeviceLost, warn
from ..model.interrupts import propagate
from ..store import Outcome, Record
from ..tuning.measure import Bench
from ..tuning.search import Entrant, Search
from ..tuning.stopwatch import Stopwatch, is_contended
from . import constraints
from .choose import Chooser, ranking_of
from .due import LEASED, is_due, node_to_measure, unmeasured_candidates
from .state import TuningState, rankings_of, state_of, tuning_of

_log = logging.getLogger("heurcache")

Arguments = Sequence[Any] | None

# Entered around each run of a candidate. A worker process sets it, to learn what has killed it.
watch: Callable[[Task, Candidate], AbstractContextManager[object]] = lambda *_: nullcontext()  # noqa: E731

_claims: dict[object, threading.Event] = {}
_in_trial: ContextVar[bool] = ContextVar("heurcache.in_trial", default=False)
_running: ContextVar[_Progress | None] = ContextVar("heurcache.search", default=None)
os.register_at_fork(after_in_child=_claims.clear)


@dataclass
class _Progress:
    """A search between two slices. It holds no array."""

    search: Search
    steps: Iterator[float]
    settings: object
    next_step: float = 0.0
    setup: float = 0.0
    spent: float = 0.0
    waited: float = 0.0


def in_trial() -> bool:
    return _in_trial.get()


@contextmanager
def as_trial() -> Iterator[None]:
    token = _in_trial.set(True)
    try:
        yield
    finally:
        _in_trial.reset(token)


def measure(task: Task, arguments: Arguments, *, everything: bool = False) -> bool:
    """Measure what has no current outcome, or `everything`. Return whether a search finished."""
    tuning = tuning_of(task)
    with claim(tuning, task, wait=True) as claimed:
        if not claimed or task.empty or not (everything or is_due(task)):
            return False
        tuning.paused, tuning.renewing = None, frozenset()
        return run_slice(task, tuning, arguments, math.inf, everything)


@contextmanager
def claim(tuning: object, task: Task, *, wait: bool) -> Iterator[bool]:
    """Make this thread the only one to measure a problem or a family; yield whether it is.

    A thread inside a trial never waits, so two tunings cannot wait for each other. The time-out
    covers an algorithm whose own worker threads call the operator.
    """
    mine = threading.Event()
    patience = min(4 * task.settings.budget + 30, threading.TIMEOUT_MAX)
    try:
        while (holder := _claims.setdefault(tuning, mine)) is not mine:
            if not wait or _in_trial.get() or not holder.wait(patience):
                break
        yield holder is mine
    finally:
        if _claims.get(tuning) is mine:
            del _claims[tuning]
        mine.set()


def _begin(task: Task, tuning: TuningState, everything: bool) -> _Progress | None:
    unmeasured, ranked = unmeasured_candidates(task, everything)
    if not unmeasured:
        return None
    estimates = constraints.by_heuristic(task, {c.algorithm: None for c in unmeasured})
    entrants = {
        candidate: Entrant(candidate, constraints.stamp(task, candidate), plan.workspace, estimate)
        for candidate, estimate in estimates.items()
        if (plan := unmeasured.get(candidate))
    }
    incumbent = None
    if ranked:
        candidate, old = ranked
        incumbent = entrants.get(candidate) or Entrant(
            candidate, old.version, old.workspace, old.estimate, old.seconds, [], "timed", None
        )
    elif not all(candidate.algorithm.builtin for candidate in entrants):
        incumbent = entrants.get(Chooser().choose(task).candidate)
    reference, budget = task.problem.owner.reference, task.settings.budget
    search = Search(
        list(entrants.values()), incumbent, reference, budget, tuning.typical, ranked=bool(ranked)
    )
    return _Progress(search, search.steps(), task.settings)


def run_slice(
    task: Task, tuning: TuningState, arguments: Arguments, credit: float, everything: bool
) -> bool:
    """Search for about `credit` seconds, under a claim. Return whether that gave a ranking."""
    # Taken out while it runs, so that an interrupt or a fork leaves no half-run generator behind.
    progress, tuning.paused = tuning.paused, None
    if obstacle := task.backend.busy([a for a in arguments or () if _core.is_array(a)]):
        tuning.obstacle, tuning.paused = obstacle, progress
        return False
    rankings = rankings_of(task)
    store, name = rankings.store, (rankings.identity, rankings.operator, task.problem.text)
    if (
        store
        and not everything
        and not store.lease(*name, min(4 * task.settings.budget + 30, 3600))
    ):
        tuning.obstacle = LEASED
        return False
    token = _in_trial.set(True)
    try:
        if progress is None or progress.settings is not task.settings:
            progress = _begin(task, tuning, everything)  # Reads the store again, under the lease.
        if progress is None:
            tuning.renewing = frozenset()
            tuning.invalidate()
            return False
        if _run(task, progress, arguments, credit):
            return _conclude(task, tuning, progress)
        tuning.paused = progress
    except DeviceLost as lost:
        # Only the candidate that was running is stored, so that the next process avoids it.
        blamed = lost.culprit
        if progress and isinstance(blamed, Entrant) and blamed in progress.search.entrants:
            blamed.status, blamed.reason = "failed", str(lost)
            news = _record(task, progress, (blamed.outcome(),))
            rankings.save(news, news.over(ranking_of(task)[0]))
        raise
    except MemoryError as error:
        propagate(error)
        tuning.obstacle = "trials ran out of memory"
    except Untunable as reason:
        propagate(reason)
        warned = state_of(task.problem.owner).warned
        level = logging.INFO if reason.retry or Untunable in warned else logging.WARNING
        _log.log(level, "%s is not tuned: %s", task.problem, reason)
        if not reason.retry:
            warned.add(Untunable)
        tuning.obstacle, tuning.hopeless = str(reason), not reason.retry
        tuning.paused = progress if reason.retry and credit < math.inf else None
    finally:
        _in_trial.reset(token)
        if store and not everything and tuning.paused is None:
            store.release(*name)
    return False


def _run(task: Task, progress: _Progress, arguments: Arguments, credit: float) -> bool:
    """Take steps while the credit lasts, and for at least as long as setting up took.

    Return whether the search is over.
    """
    definition: Definition = task.problem.owner
    stopwatch = Stopwatch(task.backend, whole_process=True)
    search, start = progress.search, time.perf_counter()
    trials = definition.trials(task, arguments)
    search.bench = Bench(trials, task.backend, partial(for_trial, task), partial(watch, task))
    before = time.perf_counter()
    progress.setup = before - start
    token = _running.set(progress)
    try:
        for taken, progress.next_step in enumerate(progress.steps):  # noqa: B020
            now = time.perf_counter()
            search.spent += now - before
            before = now
            worthwhile = taken and now - start >= 2 * progress.setup
            if worthwhile and now - start + progress.next_step > credit:
                return False
        return True
    finally:
        del search.bench
        _running.reset(token)
        elapsed = time.perf_counter() - start
        progress.spent += elapsed
        progress.waited += stopwatch.waited()
        if outer := _running.get():  # A sub-operator's search counts in its own record alone.
            outer.spent -= elapsed
            outer.search.spent -= elapsed


def for_trial(task: Task, candidate: Candidate) -> Plan:
    """Return a candidate's plan with its children measured first.

    A child that needs real arguments is measured when the candidate's first run calls it.
    """
    plan = Chooser().admit(task, candidate, "measured")
    tasks = [node_to_measure(child).task for child in plan.children]
    for child in tasks:
        if not child.problem.owner.needs_arguments:
            measure(child, None)
    return Chooser().admit(task, candidate, "measured") if tasks else plan


def _record(task: Task, progress: _Progress, outcomes: tuple[Outcome, ...]) -> Record:
    rankings = rankings_of(task)
    family, sizes = task.problem.owner.features(task)
    return Record(
        rankings.identity,
        rankings.operator,
        task.problem.text,
        family,
        tuple(map(float, sizes)),
        outcomes,
        max(progress.spent, 0.0),
        time.time(),
        contended=is_contended(progress.waited, progress.spent),
    )


def _conclude(task: Task, tuning: TuningState, progress: _Progress) -> bool:
    """Keep what a search has found. Return whether that counts as a tuning."""
    definition: Definition = task.problem.owner
    state, rankings, search = state_of(definition), rankings_of(task), progress.search
    for entrant in search.entrants:
        if entrant.candidate.name == definition.reference and entrant.status == "failed":
            definition.reference_failed(entrant.reason or "")
    tuning.declined = {
        (entrant.candidate.name, entrant.version): entrant.reason or ""
        for entrant in search.entrants
        if entrant.status == "declined"
    }
    tuning.declines += bool(tuning.declined)
    if len(tuning.declined) == len(search.entrants):
        return False
    note_passes(task, search.entrants)
    news = _record(task, progress, search.outcomes())
    earlier, origin = ranking_of(task)
    renewed, tuning.renewing, tuning.watch = bool(tuning.renewing), frozenset(), None
    state.searches += not renewed and (earlier is None or origin != "measured")
    state.tunings += not renewed
    tuning.record, tuning.obstacle, tuning.hopeless = news.over(earlier), None, False
    tuning.invalidate()
    warnings = list(complaints(task, search.entrants))
    rankings.save(news, tuning.record)
    if not definition.needs_arguments or len(search.entrants) >= _core.MOST_OPTIONS:
        state.retire_routes(
            rankings.family(*definition.features(task))
        )  # They would now be made otherwise.
    if _log.isEnabledFor(logging.INFO):
        times = ", ".join(f"{o.name} {o.seconds:.3g} s" for o in news.outcomes[:5] if o.seconds)
        _log.info("measured %s in %.3g s: %s", task.problem, progress.spent, times)
    for message in warnings:
        warn(message)
    return not renewed


def note_passes(task: Task, entrants: Iterable[Entrant]) -> None:
    for entrant in entrants:
        if entrant.status == "timed":
            entrant.candidate.algorithm.note_pass(task, entrant.candidate.config)


def complaints(task: Task, entrants: Sequence[Entrant]) -> Iterator[str]:
    """Withdraw broken claims. Yield a warning for each algorithm at fault for the first time."""
    state, operator = state_of(task.problem.owner), task.problem.operator
    for entrant in entrants:
        algorithm = entrant.candidate.algorithm
        if entrant.status == "failed":
            _log.info("%s: rejected %s: %s", task.problem, entrant.candidate.name, entrant.reason)
            failure = entrant.candidate, task.problem.owner.features(task)[0]
            if failure not in state.failed:
                state.failed.add(failure)
                state.invalidate()  # Guesses for other problems may be using it.
            if algorithm not in state.warned:
                state.warned.add(algorithm)
                yield f"{operator}: {entrant.candidate.name} is rejected: {entrant.reason}"
        elif algorithm.reproducible and not entrant.reproducible:
            algorithm.reproducible = False
            state.invalidate()
            _log.warning("%s: %s differs between runs: not reproducible", operator, algorithm.name)
