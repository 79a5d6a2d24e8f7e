"""Makes a family's route, which serves new sizes in Cython, and takes its samples."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from ..model.algorithm import Algorithm, Candidate, Definition, Runner, Shortcut, Task
from ..model.errors import Error
from ..planner import constraints, guess, sampling, tuner
from ..planner.family import Family
from ..planner.sampling import Look
from ..planner.state import family_of, state_of
from ..tuning.stopwatch import Stopwatch, is_contended

# An author's own rule leaves less to gain, so less is spent on looking for it.
_SHARE_WITH_A_RULE = 0.4

_MOST_BACK_OFF = 1e6

# For each thread, a stopwatch that was started at its last surprise, and the others' time by then.
_since_surprise = threading.local()

_samples_taken = itertools.count()


def make_route(dispatcher: Any, task: Task, sizes: Sequence[float]) -> _core.Route | None:
    """Return the route of the task's family. `sizes` are those that the core found in its key."""
    definition: Definition = task.problem.owner
    if not definition.needs_arguments:
        route = definition.route(dispatcher, task)
    else:
        family, own_sizes = family_of(task)
        route = _function_route(task, family) if list(own_sizes) == list(sizes) else None
    if route is not None:
        state_of(definition).routes.add(route)
    return route


def _function_route(task: Task, family: Family) -> _core.Route | None:
    definition: Definition = task.problem.owner
    settings, algorithms = task.settings, constraints.matching(task)
    options, places = [], _places_of_others(task, algorithms) if definition.rule else {}
    suggested = guess.suggestion(task, algorithms)
    for place, candidate in enumerate(guess.contenders(task, algorithms, family.map, suggested)):
        algorithm = candidate.algorithm
        try:
            shortcut = algorithm.shortcut(task, candidate.config)
        except Error:  # It cannot be called, which a check will say.
            shortcut = Shortcut()
        evidence = family.map.of((candidate.name, constraints.stamp(task, candidate)))
        if settings.record is not None:
            shortcut = shortcut._replace(runner=None, vouched=None)
        coverage = algorithm.coverage_here(task, candidate.config)
        options.append(_core.Option(candidate, evidence, algorithm.builtin, *shortcut, coverage))
        places[candidate.name] = place
        if candidate is algorithm.candidates[0]:
            places[algorithm.name] = place
    family.share = 1 if definition.rule is None else _SHARE_WITH_A_RULE
    measures = not guess.searches_used_up(task) and settings.budget > 0
    dimensions, limit = family.map.dimensions, settings.workspace_limit
    return _core.FunctionRoute(
        family, tuple(options), dimensions, definition.rule, places, limit, measures
    )


def _places_of_others(task: Task, algorithms: Sequence[Algorithm]) -> dict[str, int]:
    """Say what a name from the author's rule means where the route has no option for it.

    One that cannot serve this family is ignored. Any other is left to Python.
    """
    places = {
        name: -1
        for algorithm in task.problem.owner.kernels.keys
        for name in (algorithm.name, *(candidate.name for candidate in algorithm.candidates))
    }
    for algorithm in algorithms:
        first, *others = algorithm.candidates
        places |= {c.name: _core.NO_OPTION for c in others if not guess.has_failed(task, c)}
        if not guess.is_withdrawn(task, first):
            places[algorithm.name] = places[first.name] = _core.NO_OPTION
    return places


class Sample:
    """One real call that a route wants measured. `expected` is its time had it not been, and if
    it is `diverted`, another candidate would then have served it."""

    def __init__(
        self, route: _core.FunctionRoute, task: Task, expected: float, diverted: bool
    ) -> None:
        self._route, self._task, self._expected, self._diverted = route, task, expected, diverted
        self._stopwatch = Stopwatch(task.backend)
        self._family = family_of(task)[0]
        # The family may have been forgotten and read again, and then the route would learn nothing.
        route.retired = route.retired or route.account is not self._family
        self.seconds = expected  # Of the call itself.

    def time(self, candidate: Candidate, run: Callable[[], Any]) -> Any:
        """Time a call that `run` serves by the candidate."""
        seconds, result = self._task.backend.time(run, 1)
        if sampling.was_warm(candidate):
            self._keep([sampling.timing(self._task, candidate, seconds)], seconds, routine=False)
        self._pay(seconds, seconds)
        return result

    def check(
        self,
        arguments: Sequence[Any],
        reference: Candidate,
        run: Runner,
        candidates: Sequence[Candidate],
        routine_cost: float,
    ) -> Any:
        """Serve a call by the reference, and check the candidates against it."""
        task, route = self._task, self._route
        look, result = sampling.check_call(task, arguments, reference, run, candidates)
        outcomes = sampling.outcomes_of(look) if isinstance(look, Look) else []
        judged = {outcome.name for outcome in outcomes}
        for candidate in candidates:  # Where nothing was learnt, wait longer before the next try.
            evidence = self._family.map.of((candidate.name, constraints.stamp(task, candidate)))
            fruitless = candidate.name not in judged
            evidence.back_off = min(2 * evidence.back_off, _MOST_BACK_OFF) if fruitless else 1
        own = runs = self._expected
        if isinstance(look, Look):
            own, runs = look.seconds(reference), sum(o.seconds or 0 for o in outcomes)
            self._note_handling(own, runs)
            sampling.withdraw(
                task, look, lambda: self._keep(outcomes, own, routine=bool(routine_cost))
            )
        if routine_cost:
            route.check_urge -= max((self._stopwatch.worked() - self.seconds) / routine_cost, 1)
        else:
            self._pay(own, runs)
        return result

    def _note_handling(self, own: float, runs: float) -> None:
        """Some arguments take far longer to copy and compare than any algorithm takes."""
        family, usual = self._family, 4 * self._route.overhead
        family.checked += own
        family.handled += max(self._stopwatch.worked() - 2 * runs - usual, 0.0)
        self._route.handling = family.handled / (family.checked + usual)

    def _keep(self, outcomes: Sequence[Any], own: float, *, routine: bool) -> None:
        task, stopwatch = self._task, self._stopwatch
        spent = max(stopwatch.elapsed() - own, 0.0)
        sampling.keep(task, outcomes, spent, contended=stopwatch.contended(), routine=routine)
        if not routine:
            state = state_of(task.problem.owner)
            state.searches += 1
            state.tunings += 1
            self._route.measures = not guess.searches_used_up(task)

    def _pay(self, own: float, runs: float) -> None:
        """Charge all but the call's own time. `runs` is the time of every algorithm that ran."""
        route, worked = self._route, self._stopwatch.worked()
        # The first one imports modules and opens the store, which says nothing of the next.
        if not next(_samples_taken):
            worked = min(worked, runs + route.overhead)
        self.seconds = min(own, self._expected) if self._diverted else own
        self._family.credit -= max(worked - self.seconds, route.overhead)
        # A running median, since copies make a few large calls far dearer.
        route.overhead = max(
            route.overhead * (1.15 if worked - runs > route.overhead else 0.87), 2e-4
        )


def note_surprise(
    route: _core.FunctionRoute, task: Task, candidate: Candidate, seconds: float, expected: float
) -> None:
    """Learn from a call that took much more or much less time than expected."""
    earlier: Stopwatch | None = getattr(_since_surprise, "stopwatch", None)
    stopwatch = _since_surprise.stopwatch = Stopwatch(task.backend)
    waited = earlier.waited() if earlier else task.backend.waited(whole_process=False)
    others, before = time.process_time() - time.thread_time(), getattr(_since_surprise, "others", 0)
    _since_surprise.others = others
    # Another thread may have held the interpreter, though hardly in several calls in a row.
    evidence = family_of(task)[0].map.of((candidate.name, constraints.stamp(task, candidate)))
    if threading.active_count() > 1 and evidence.slow_calls < _core.SPEED_CHANGED_AFTER:
        waited += others - before
    # The thread's waiting may explain a slow call, unless there was too little of it.
    explained = seconds > expected and waited > (seconds - expected) / 2
    busy = explained and (earlier is None or is_contended(waited, earlier.elapsed()))
    if sampling.was_warm(candidate) and not (busy or tuner.in_trial()):
        outcome = sampling.timing(task, candidate, seconds)
        sampling.keep(task, [outcome], 0.0, contended=explained)
    route.account.credit -= max(stopwatch.worked(), route.overhead)
