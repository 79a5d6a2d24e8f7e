"""Measures a task: at once, or a little at a time as its calls pay for it."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from .. import _core
from ..algorithm import GUESSES, Candidate, Choice, Definition, Task, Untunable
from ..errors import warn
from ..store import Outcome, Record
from ..tuning.measure import Bench
from ..tuning.search import OUT_OF_TIME, Entrant, Search
from . import constraints
from .choose import Chooser, current_outcomes, ranking_of, searches_used_up
from .memory import Case, case_of, knowledge_of, memory_of, walk

_log = logging.getLogger("heurcache")

# Under mode="auto", tuning may take this share of the time spent in an operator's calls.
SHARE = 0.1

# A guess at what a first slice costs beyond its runs: making the trials, and a write to the store.
_FIRST_SETUP = 0.002

# An algorithm that declines a trial's values is offered this many calls' values, ever more rarely.
_MAX_DECLINES = 8

_LEASED = "another host is measuring it"

Arguments = Sequence[Any] | None

# Entered around each run of a candidate. A worker process sets it, to learn what has killed it.
watch: Callable[[Task, Candidate], AbstractContextManager[object]] = lambda *_: nullcontext()  # noqa: E731

_claims: dict[Case, threading.Event] = {}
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
    setup: float = _FIRST_SETUP
    spent: float = 0.0


def in_trial() -> bool:
    return _in_trial.get()


def subject_of(task: Task) -> Task:
    """Return the task whose measurement decides this one: its child's, if it only forwards."""
    if not _only_forwards(task):
        return task
    (problem,) = constraints.matching(task)[0].children(task, {})
    return subject_of(problem.owner.analyse(problem, task.settings))


def subject_in(choice: Choice) -> Task:
    """Return what `subject_of` does, from a choice that has analysed the child already."""
    while choice.candidate.algorithm.transparent and _only_forwards(choice.task):
        choice = choice.children[0]
    return choice.task  # type: ignore[no-any-return]


def _only_forwards(task: Task) -> bool:
    algorithms = constraints.matching(task)
    return not task.empty and len(algorithms) == 1 and algorithms[0].transparent


def is_due(task: Task) -> bool:
    """Return whether calls may still lead to measuring this task."""
    if task.empty or case_of(task).hopeless or searches_used_up(task):
        return False
    unmeasured, incumbent = _field(task, everything=False)
    if incumbent:
        _drop_guesses(task)
    alone = [candidate.name for candidate in unmeasured] == [task.problem.owner.reference]
    return bool(unmeasured) and not (alone and task.settings.mode == "auto")


def pending(task: Task) -> list[Candidate]:
    """Return the candidates that accept the task and have no current outcome."""
    return list(_field(task, everything=False)[0])


def _drop_guesses(task: Task) -> None:
    """Make plans that were guessed take up a ranking that another process has stored since."""
    case = case_of(task)
    if case.obstacle == _LEASED:
        case.obstacle = None
    for plan in case.live_plans():
        for node in walk(plan.choice):
            same = node.task.settings is task.settings and node.task.problem == task.problem
            if same and node.origin in GUESSES:
                plan.stale, plan.countdown = True, 0


def measure(task: Task, arguments: Arguments, *, everything: bool = False) -> bool:
    """Measure what has no current outcome, or `everything`. Return whether a search finished."""
    case = case_of(task)
    with _claim(case, task, wait=True) as claimed:
        if not claimed or task.empty or not (everything or is_due(task)):
            return False
        case.paused = None
        return _slice(task, case, arguments, math.inf, everything)


def account(task: Task, calls: int, seconds: float) -> None:
    """Note that the task has had `calls` more calls, the last of which took `seconds`."""
    case, memory = case_of(task), memory_of(task.problem.owner)
    # The lesser of two timings, or one interruption would be multiplied by all those calls.
    used = calls * min(seconds, case.typical or seconds)
    case.typical = seconds
    case.used += used
    memory.used += used


def calls_until_paid(task: Task) -> float:
    """Return how many more calls it takes to pay for the next slice."""
    case = case_of(task)
    return (_price(case) - _credit(task, case)) / (SHARE * max(case.typical, 1e-8))


def advance(task: Task, arguments: Arguments) -> bool:
    """Spend on the search what the task's calls have earned. Return whether it finished."""
    case, memory = case_of(task), memory_of(task.problem.owner)
    credit = _credit(task, case)
    if credit < _price(case):
        return False
    with _claim(case, task, wait=False) as claimed:
        start = time.perf_counter()
        try:
            return claimed and _slice(task, case, arguments, credit, everything=False)
        finally:
            spent = time.perf_counter() - start
            case.tuned += spent
            memory.tuned += spent


def _credit(task: Task, case: Case) -> float:
    """One problem's overrun, as from a reference far slower than expected, holds back the rest."""
    memory = memory_of(task.problem.owner)
    return min(SHARE * case.used - case.tuned, SHARE * memory.used - memory.tuned)


def _price(case: Case) -> float:
    """A slice must set up its trials again, so it waits until it can do at least as much work."""
    usual = _FIRST_SETUP + 3 * case.typical
    if progress := case.paused:
        setup = min(progress.setup, usual)  # A stall in one set-up must not put off the next.
        return float(setup + max(setup, progress.next_step))
    return usual


@contextmanager
def _claim(case: Case, task: Task, *, wait: bool) -> Iterator[bool]:
    """Make this thread the only one to measure a case, and yield whether that worked.

    A thread inside a trial never waits, so two tunings cannot wait for each other. The time-out
    covers an algorithm whose own worker threads call the operator.
    """
    mine = threading.Event()
    patience = min(4 * task.settings.budget + 30, threading.TIMEOUT_MAX)
    try:
        while (holder := _claims.setdefault(case, mine)) is not mine:
            if not wait or _in_trial.get() or not holder.wait(patience):
                break
        yield holder is mine
    finally:
        if _claims.get(case) is mine:
            del _claims[case]
        mine.set()


def _field(
    task: Task, everything: bool
) -> tuple[dict[Candidate, Choice], tuple[Candidate, Outcome] | None]:
    """Return the candidates to measure, and the best of those already ranked."""
    chooser, algorithms = Chooser(), constraints.matching(task)
    case, record = case_of(task), ranking_of(task)[0]
    outcomes = current_outcomes(task, record, algorithms)
    retry = task.problem.owner.needs_arguments and case.declines < _MAX_DECLINES
    declined = {} if retry else case.declined or {}
    more_time = record is not None and record.spent < task.settings.budget

    def accepted(candidate: Candidate) -> Choice | None:
        verdict = chooser.consider(task, candidate)
        return verdict if isinstance(verdict, Choice) else None

    timed = (pair for pair in outcomes.items() if pair[1].status == "timed")
    incumbent = next((pair for pair in timed if accepted(pair[0])), None)

    def is_known(candidate: Candidate) -> bool:
        if outcome := outcomes.get(candidate):
            resumed = more_time and outcome.reason == OUT_OF_TIME
            return outcome.status != "skipped" or not (incumbent is None or resumed)
        return (candidate.name, constraints.stamp(task, candidate)) in declined

    field = {
        candidate: choice
        for algorithm in algorithms
        for candidate in algorithm.candidates
        if (everything or not is_known(candidate)) and (choice := accepted(candidate))
    }
    others = [*field, incumbent[0]] if incumbent else field
    if not all(candidate.algorithm.naive for candidate in others):
        field = {c: choice for c, choice in field.items() if not c.algorithm.naive}
    return field, incumbent


def _begin(task: Task, case: Case, everything: bool) -> _Progress | None:
    field, ranked = _field(task, everything)
    if not field:
        return None
    estimates = constraints.by_heuristic(task, {c.algorithm: None for c in field})
    entrants = {
        candidate: Entrant(
            candidate, constraints.stamp(task, candidate), choice.workspace, estimate
        )
        for candidate, estimate in estimates.items()
        if (choice := field.get(candidate))
    }
    incumbent = None
    if ranked:
        candidate, old = ranked
        incumbent = entrants.get(candidate) or Entrant(
            candidate, old.version, old.workspace, old.estimate, old.seconds, [], "timed", None
        )
    reference = task.problem.owner.reference
    search = Search(
        list(entrants.values()), incumbent, reference, task.settings.budget, case.typical
    )
    return _Progress(search, search.steps(), task.settings)


def _slice(task: Task, case: Case, arguments: Arguments, credit: float, everything: bool) -> bool:
    # Taken out while it runs, so that an interrupt or a fork leaves no half-run generator behind.
    progress, case.paused = case.paused, None
    if obstacle := task.backend.busy([a for a in arguments or () if _core.is_array(a)]):
        case.obstacle, case.paused = obstacle, progress
        return False
    knowledge = knowledge_of(task)
    store, name = knowledge.store, (knowledge.identity, knowledge.operator, task.problem.text)
    if (
        store
        and not everything
        and not store.lease(*name, min(4 * task.settings.budget + 30, 3600))
    ):
        case.obstacle = _LEASED
        return False
    token = _in_trial.set(True)
    try:
        if progress is None or progress.settings is not task.settings:
            progress = _begin(task, case, everything)  # Reads the store again, under the lease.
        if progress is None:
            case.invalidate()
            return False
        if _run(task, progress, arguments, credit):
            return _conclude(task, case, progress)
        case.paused = progress
    except Untunable as reason:
        warned = memory_of(task.problem.owner).warned
        level = logging.INFO if reason.retry or Untunable in warned else logging.WARNING
        _log.log(level, "%s is not tuned: %s", task.problem, reason)
        if not reason.retry:
            warned.add(Untunable)
        case.obstacle, case.hopeless = str(reason), not reason.retry
        case.paused = progress if reason.retry and credit < math.inf else None
    finally:
        _in_trial.reset(token)
        if store and not everything and case.paused is None:
            store.release(*name)
    return False


def _run(task: Task, progress: _Progress, arguments: Arguments, credit: float) -> bool:
    """Take steps while the credit lasts, and for at least as long as setting up took.

    Return whether the search is over.
    """
    definition: Definition = task.problem.owner
    search, start = progress.search, time.perf_counter()
    trials = definition.trials(task, arguments)
    search.bench = Bench(trials, task.backend, partial(_for_trial, task), partial(watch, task))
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
        if outer := _running.get():  # A sub-operator's search counts in its own record alone.
            outer.spent -= elapsed


def _for_trial(task: Task, candidate: Candidate) -> Choice:
    """Return a candidate's choice with its children measured first.

    A child that needs real arguments is measured when the candidate's first run calls it.
    """
    choice = Chooser().admit(task, candidate, "measured")
    tasks = [subject_in(child) for child in choice.children]
    for child in tasks:
        if not child.problem.owner.needs_arguments:
            measure(child, None)
    return Chooser().admit(task, candidate, "measured") if tasks else choice


def _conclude(task: Task, case: Case, progress: _Progress) -> bool:
    """Keep what a search has found. Return whether it found anything."""
    definition: Definition = task.problem.owner
    memory, knowledge, search = memory_of(definition), knowledge_of(task), progress.search
    for entrant in search.entrants if definition.needs_arguments else ():
        if entrant.candidate.name == definition.reference and entrant.status == "failed":
            raise Untunable(f"the reference does not repeat its own result ({entrant.reason})")
    case.declined = {
        (entrant.candidate.name, entrant.version): entrant.reason or ""
        for entrant in search.entrants
        if entrant.status == "declined"
    }
    case.declines += bool(case.declined)
    if len(case.declined) == len(search.entrants):
        return False
    family, sizes = definition.features(task)
    news = Record(
        knowledge.identity,
        knowledge.operator,
        task.problem.text,
        family,
        tuple(map(float, sizes)),
        search.outcomes(),
        max(progress.spent, 0.0),
        time.time(),
    )
    earlier, origin = ranking_of(task)
    memory.searches += earlier is None or origin != "measured"
    memory.tunings += 1
    case.record, case.obstacle, case.hopeless = news.over(earlier), None, False
    case.invalidate()
    warnings = list(_complaints(task, search.entrants))
    knowledge.save(news, case.record)
    if _log.isEnabledFor(logging.INFO):
        times = ", ".join(f"{o.name} {o.seconds:.3g} s" for o in news.outcomes[:5] if o.seconds)
        _log.info("measured %s in %.3g s: %s", task.problem, progress.spent, times)
    for message in warnings:
        warn(message)
    return True


def _complaints(task: Task, entrants: Sequence[Entrant]) -> Iterator[str]:
    """Withdraw broken claims. Yield a warning for each algorithm at fault for the first time."""
    memory, operator = memory_of(task.problem.owner), task.problem.operator
    for entrant in entrants:
        algorithm = entrant.candidate.algorithm
        if entrant.status == "failed":
            _log.info("%s: rejected %s: %s", task.problem, entrant.candidate.name, entrant.reason)
            if entrant.candidate not in memory.failed:
                memory.failed.add(entrant.candidate)
                memory.invalidate()  # Guesses for other problems may be using it.
            if algorithm not in memory.warned:
                memory.warned.add(algorithm)
                yield f"{operator}: {entrant.candidate.name} is rejected: {entrant.reason}"
        elif algorithm.reproducible and not entrant.reproducible:
            algorithm.reproducible = False
            memory.invalidate()
            _log.warning("%s: %s differs between runs: not reproducible", operator, algorithm.name)
