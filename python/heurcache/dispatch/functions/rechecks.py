"""Checks a user's algorithm once in each process, where its verdict may be of something else."""

from __future__ import annotations

from contextlib import nullcontext
from contextvars import ContextVar
from itertools import islice
from typing import Any

from ...model.algorithm import Candidate, Definition, Plan, Runner, Task, Trials, Untunable
from ...model.errors import Decline, warn
from ...model.interrupts import propagate
from ...model.specs import MAX_ALIGNMENT
from ...planner.choose import Chooser, acting_mode
from ...planner.state import state_of, tuning_of
from ...planner.tuner import in_trial
from . import holdings
from .standby import Turn, standby

_checking: ContextVar[bool] = ContextVar("heurcache.rechecking", default=False)

# Calls that allow no check are tried ever more rarely, down to one in this many.
_LONGEST_WAIT = 256
_MOST_ALIGNMENTS = 8


def rechecked(runner: Runner, plan: Plan, vouched: bool | None = None) -> Runner:
    """Wrap a runner so that the reference serves until its algorithm has passed in this family.

    That is needed if its code reads what cannot be hashed, if the result may have to keep a
    gradient that was not wanted at the last check, or if the inputs lie in memory in a new way.
    `vouched` says whether the author's rule names it; by default, that is asked of the plan's task.
    """
    task, candidate = plan.task, plan.candidate
    algorithm: Any = candidate.algorithm
    if algorithm.builtin or plan.origin == "pinned" or acting_mode(task) not in ("auto", "tune"):
        return runner
    definition: Definition = task.problem.owner
    if vouched is None:
        vouched = definition.suggest(task) in (candidate.name, algorithm.name)
    runner = runner if vouched else holdings.guarded(runner, plan)
    of_code = _doubts_of_code(plan)
    doubts = of_code | doubts_of_placement(task, candidate, plan.origin in ("measured", "stored"))
    if (vouched and not of_code) or doubts <= algorithm.passed_here:
        return runner
    wait = waited = 0

    def turn() -> Turn:
        nonlocal waited
        waited += 1
        return nullcontext(waited > wait)

    def check(reference: Plan, arguments: tuple[Any, ...]) -> Any:
        nonlocal wait, waited
        trials, result = definition.live_trials(reference.task, arguments, reference.runner)
        if isinstance(trials, Untunable) and trials.trials and not of_code:
            trials = trials.trials  # Other calls have shown that it gives more than zeros.
        own = Chooser().consider(reference.task, candidate)
        if not isinstance(trials, Untunable) and isinstance(own, Plan):
            _check(trials, own, doubts)
        wait, waited = min(2 * wait + 1, _LONGEST_WAIT), 0
        return result

    def run(*arguments: Any) -> Any:
        trusted = doubts <= algorithm.passed_here or _checking.get() or in_trial()
        return (runner if trusted else doubted)(*arguments)

    doubted = standby(plan, turn, check, lambda reference, given: reference.runner(*given))
    return run


def placements(task: Task, exact: bool = False) -> list[object]:
    """Return the unusual ways in which a task's arrays lie, which a verdict does not speak of.

    None says whether inputs shared memory, and only that of the `exact` problem how they were
    aligned.
    """
    problem = task.problem
    ways: list[object] = [sharing] if (sharing := getattr(problem.key, "sharing", 0)) else []
    if problem.owner.needs_arguments and not exact:
        specs = enumerate(islice(problem.tensors(), _MOST_ALIGNMENTS))
        ways += [(place, s.alignment) for place, s in specs if s.alignment < MAX_ALIGNMENT]
    return ways


def doubts_of_placement(task: Task, candidate: Candidate, exact: bool = False) -> set[object]:
    """Return what a pass on this task adds to `passed_here` for its `placements`."""
    ways = placements(task, exact)
    family = ways and task.problem.owner.features(task)[0]
    return {(candidate.name, family, "placement", way) for way in ways}


def _doubts_of_code(plan: Plan) -> set[object]:
    task, candidate, definition = plan.task, plan.candidate, plan.task.problem.owner
    coverage = candidate.algorithm.coverage_here(task, candidate.config)
    hidden_gradients = definition.may_hide_gradients(task)
    if not (coverage or hidden_gradients):
        return set()
    family, sizes = definition.features(task)
    doubts: set[object] = set()
    if hidden_gradients:
        doubts.add((candidate.name, family, task.problem.key.torch_state))
    if coverage:  # A guess has been held to that coverage already.
        beyond = plan.origin in ("measured", "stored") and not coverage.covers(sizes)
        doubts.add((candidate.name, family, tuple(sizes)) if beyond else (candidate.name, family))
    return doubts


def _check(trials: Trials, plan: Plan, doubts: set[object]) -> None:
    candidate, definition = plan.candidate, plan.task.problem.owner
    algorithm: Any = candidate.algorithm
    token = _checking.set(True)
    try:
        fault = trials.check(plan)[1]
    except (Decline, MemoryError, Untunable) as error:
        propagate(error)
        return
    except Exception as error:
        propagate(error)
        fault = f"raised {type(error).__name__}: {error}"
    finally:
        _checking.reset(token)
    if fault is None:
        algorithm.passed_here |= doubts
        if trials.conclusive:
            algorithm.note_pass(plan.task, candidate.config)
        tuning_of(plan.task).invalidate()  # The next plans run it without this wrapper.
        state_of(definition).retire_routes()
        return
    algorithm.failed_here[candidate.name] = fault
    state_of(definition).invalidate()
    warn(f"{definition.name}: {candidate.name} is rejected: {fault}")
