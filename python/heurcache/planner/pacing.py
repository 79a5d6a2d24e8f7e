"""For mode="auto": measures a task a little at a time, as its calls pay for it."""

from __future__ import annotations

import time

from ..model.algorithm import Task
from ..tuning.predict import position
from .due import is_due
from .guess import searches_used_up
from .state import TuningState, family_of, state_of, tuning_of
from .tuner import Arguments, claim, run_slice

# Under mode="auto", tuning may take this share of the time spent in an operator's calls.
SHARE = 0.1

# A guess at what a first slice costs beyond its runs: making the trials, and a write to the store.
_FIRST_SETUP = 0.002

# A family starts a search once it has met so many sizes, and can pay for this much of it.
_FEWEST_SIZES = 8
_FAMILY_SETUP, _FAMILY_RUNS = 0.02, 10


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


def advance_family(task: Task) -> bool:
    """Tune some problem of a built-in's family, as far as calls of all sizes have paid for that.

    Return whether a search finished.
    """
    family, sizes = family_of(task)
    if family.credit < family.price or family.experience < _FEWEST_SIZES or searches_used_up(task):
        return False
    typical = family.used / family.calls
    family.price = _FAMILY_SETUP + _FAMILY_RUNS * typical
    if (pending := family.pending) is None:
        if family.credit < family.price:
            return False
        # Beside a measured problem there is little to learn, so most such chances are given up.
        nearest = family.map.nearest(sizes)[:1]
        known = nearest and ((position(nearest[0].sizes) - position(sizes)) ** 2).sum() < 1
        family.passed_over += bool(known)
        if (known and family.passed_over % 10) or not is_due(task):
            family.credit -= family.price
            return False
        pending = family.pending = task, tuning_of(task)
    task, tuning = pending
    with claim(tuning, task, wait=False) as claimed:
        start = time.perf_counter()
        try:
            return claimed and run_slice(task, tuning, None, family.credit, everything=False)
        finally:
            family.credit -= time.perf_counter() - start
            if tuning.paused:
                family.price = _price(tuning)
            else:
                family.pending = None
