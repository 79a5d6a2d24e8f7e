"""Keeps a measured problem's choice right, for about a hundredth of the time of its calls.

Now and then a real call is timed. As that pays for it, a user's algorithm is checked on a real call
again, and a rival is run beside the winner. A rival that leads starts a new search.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from ..model.algorithm import Candidate, Plan, Task, Untunable
from ..tuning.stopwatch import Stopwatch
from . import constraints, sampling, tuner
from .choose import Chooser, ranking_of
from .guess import is_withdrawn, searches_used_up
from .sampling import Look
from .state import rankings_of, state_of, tuning_of

_SHARE = 0.008  # The reviews themselves take the rest of the hundredth.
_SECONDS_BETWEEN_REVIEWS = 0.08
_FEWEST_CALLS = 16

# Python's time for a look, apart from its runs.
_SETUP = 0.002

# Timed alone, a call shorter than this shows mostly cold caches.
_TIMEABLE = 50e-6

# So many calls in a row that take this many times as long bring the next look forward.
_SLOW_CALLS, _SLOW = 3, 1.5
_BROUGHT_FORWARD = 20

# By this factor a rival must lead.
_LEAD = 1.1


def first_interval(plan: Plan) -> int:
    """Return the calls to run before the first review."""
    record = ranking_of(plan.task)[0]
    timed = [o.seconds for o in record.outcomes if o.seconds] if record else []
    return _interval(min(timed, default=1e-6))


def poll(task: Task) -> None:
    """Stop using what another process has withdrawn."""
    if rankings_of(task).poll():
        state_of(task.problem.owner).invalidate()


def watch_of(plan: Plan) -> Watch:
    tuning = tuning_of(plan.task)
    watch: Watch | None = tuning.watch
    if watch is None or watch.winner is not plan.candidate:
        watch = tuning.watch = Watch(plan)
    return watch


class Watch:
    def __init__(self, plan: Plan) -> None:
        task, self.winner = plan.task, plan.candidate
        algorithms, self._record = constraints.matching(task), ranking_of(task)[0]
        outcomes = constraints.current_outcomes(task, self._record, algorithms)
        self._seconds = {c: o.seconds or o.estimate for c, o in outcomes.items()}
        self._usual = self._measured = self._seconds.get(self.winner)
        self._latest = 0.0
        self._slow_calls = 0
        self._credit = self._reserve = 0.0
        self._spent: dict[Candidate, float] = defaultdict(float)
        self._rivals: list[Candidate] | None = None
        self._stopwatch: Stopwatch | None = None
        definition = task.problem.owner
        self.reference = next(a for a in algorithms if a.name == definition.reference).candidates[0]
        # Whether looks use a real call, which the reference then serves.
        self.live = definition.needs_arguments or not self.winner.algorithm.builtin

    def account(self, calls: int, seconds: float) -> int:
        """Note the time of the last of some calls. Return the calls until the next review."""
        usual = self._usual = self._usual or seconds
        self._slow_calls = self._slow_calls + 1 if seconds > _SLOW * usual + _TIMEABLE else 0
        if seconds < _TIMEABLE:
            seconds = min(seconds, self._measured or seconds / 10)
        # The lesser of two timings, or one interruption would be multiplied by all those calls.
        self._credit += _SHARE * calls * min(seconds, self._latest or seconds)
        self._latest = seconds
        return 0 if 0 < self._slow_calls < _SLOW_CALLS else _interval(seconds)

    def renew_if_quiet(self, task: Task) -> None:
        """Repeat a search that was made on a busy machine, once that has become quiet."""
        record = self._record
        if record is None or not record.contended:
            return
        earlier, self._stopwatch = self._stopwatch, Stopwatch(task.backend, whole_process=True)
        # A search may disturb itself, as with two pools of threads. Then repeat it ever less often.
        price = (2 ** min(tuning_of(task).renewals, 20) - 1) * record.spent / 4
        if earlier and not earlier.contended() and self._credit >= price and self._rivals_of(task):
            renew(task, [self.winner, *self._rivals_of(task)])

    def next_look(self, task: Task) -> list[Candidate]:
        """Return the candidates that the calls so far have paid to run, if any."""
        credit = self._credit * (_BROUGHT_FORWARD if self._slow_calls >= _SLOW_CALLS else 1)
        price = _SETUP + 2 * self._latest + self.live * self._time_of(self.reference)
        if credit < price:
            return []
        if rivals := self._rivals_of(task):
            # Each gets an equal share of time, so a slow one is run less often.
            rival = min(rivals, key=lambda rival: self._spent[rival] + self._time_of(rival))
            if credit >= price + self._time_of(rival):
                self._reserve = 0.0
                self._spent[rival] += price + self._time_of(rival)
                return [self.winner, rival]
        # Half of the credit may be saved up for a slow rival.
        saved = price if rivals else 0.0
        if self.winner.algorithm.builtin or self._credit - self._reserve < price + saved:
            return []
        self._reserve += saved
        return [self.winner]

    def conclude(
        self,
        task: Task,
        look: Look | Untunable,
        stopwatch: Stopwatch,
    ) -> None:
        """Act on a look, and pay for it."""
        if isinstance(look, Look):
            if look.failures():
                self._rivals = None
                sampling.withdraw_failures(task, look)
            elif leaders := self._leaders(look):
                renew(task, [self.winner, *leaders])
            self._seconds |= {c: e.best for c, e in look.entrants.items() if e.best < math.inf}
        if self._slow_calls >= _SLOW_CALLS:
            self._usual, self._slow_calls = self._latest, 0
        self._credit -= max(stopwatch.worked() - self.live * self._latest, _SETUP)

    def _leaders(self, look: Look) -> list[Candidate]:
        def leaders() -> list[Candidate]:
            return [c for c in look.entrants if _LEAD * look.seconds(c) < look.seconds(self.winner)]

        def leads_steadily(rival: Candidate) -> bool:
            seconds = look.steady_seconds
            return all(_LEAD * seconds(rival) < seconds(self.winner) < math.inf for _ in range(3))

        if look.seconds(self.winner) == math.inf:  # It declined these values.
            return []
        with tuner.as_trial():
            if any(candidate.algorithm.baseline for candidate in look.entrants):
                return [c for c in look.entrants if c is not self.winner and leads_steadily(c)]
            for candidate in [self.winner, *leaders()] if leaders() else ():
                look.again(candidate)
        return leaders()

    def _time_of(self, candidate: Candidate) -> float:
        return (
            self._latest
            if candidate is self.winner
            else self._seconds.get(candidate) or self._latest
        )

    def _rivals_of(self, task: Task) -> list[Candidate]:
        if self._rivals is None:
            self._rivals = [
                candidate
                for candidate in ([] if searches_used_up(task) else Chooser().eligible(task))
                if candidate is not self.winner and not candidate.algorithm.naive
                if not is_withdrawn(task, candidate)
            ]
        return self._rivals


def renew(task: Task, candidates: Iterable[Candidate]) -> None:
    """Have the task's calls pay for another search among these candidates."""
    tuning = tuning_of(task)
    tuning.renewing, tuning.hopeless = frozenset(candidates), False
    tuning.renewals += 1
    tuning.invalidate()


def _interval(seconds: float) -> int:
    return max(int(_SECONDS_BETWEEN_REVIEWS / max(seconds, 1e-8)), _FEWEST_CALLS)
