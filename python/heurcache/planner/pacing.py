"""For mode="auto": measures a task a little at a time, as its calls pay for it."""

from __future__ import annotations

import time

from ..algorithm import Task
from .memory import Case, case_of, memory_of
from .tuner import Arguments, claim, run_slice

# Under mode="auto", tuning may take this share of the time spent in an operator's calls.
SHARE = 0.1

# A guess at what a first slice costs beyond its runs: making the trials, and a write to the store.
_FIRST_SETUP = 0.002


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
    with claim(case, task, wait=False) as claimed:
        start = time.perf_counter()
        try:
            return claimed and run_slice(task, case, arguments, credit, everything=False)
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
