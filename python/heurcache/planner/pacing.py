"""For mode="auto": measures a task a little at a time, as its calls pay for it."""

from __future__ import annotations

import time

from ..model.algorithm import Task
from .state import TuningState, state_of, tuning_of
from .tuner import Arguments, claim, run_slice

# Under mode="auto", tuning may take this share of the time spent in an operator's calls.
SHARE = 0.1

# A guess at what a first slice costs beyond its runs: making the trials, and a write to the store.
_FIRST_SETUP = 0.002


def account(task: Task, calls: int, seconds: float) -> None:
    """Note that the task has had `calls` more calls, the last of which took `seconds`."""
    tuning, state = tuning_of(task), state_of(task.problem.owner)
    # The lesser of two timings, or one interruption would be multiplied by all those calls.
    used = calls * min(seconds, tuning.typical or seconds)
    tuning.typical = seconds
    tuning.used += used
    state.used += used


def calls_until_paid(task: Task) -> float:
    """Return how many more calls it takes to pay for the next slice."""
    tuning = tuning_of(task)
    return (_price(tuning) - _credit(task, tuning)) / (SHARE * max(tuning.typical, 1e-8))


def advance(task: Task, arguments: Arguments) -> bool:
    """Spend on the search what the task's calls have earned. Return whether it finished."""
    tuning, state = tuning_of(task), state_of(task.problem.owner)
    credit = _credit(task, tuning)
    if credit < _price(tuning):
        return False
    with claim(tuning, task, wait=False) as claimed:
        start = time.perf_counter()
        try:
            return claimed and run_slice(task, tuning, arguments, credit, everything=False)
        finally:
            spent = time.perf_counter() - start
            tuning.tuned += spent
            state.tuned += spent


def _credit(task: Task, tuning: TuningState) -> float:
    """One problem's overrun, as from a reference far slower than expected, holds back the rest."""
    state = state_of(task.problem.owner)
    return min(SHARE * tuning.used - tuning.tuned, SHARE * state.used - state.tuned)


def _price(tuning: TuningState) -> float:
    """A slice must set up its trials again, so it waits until it can do at least as much work."""
    usual = _FIRST_SETUP + 3 * tuning.typical
    if progress := tuning.paused:
        setup = min(progress.setup, usual)  # A stall in one set-up must not put off the next.
        return float(setup + max(setup, progress.next_step))
    return usual
