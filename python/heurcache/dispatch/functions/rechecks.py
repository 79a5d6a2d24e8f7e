"""Checks a user's algorithm once in each process, where a stored verdict may be of other code."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from ...model.algorithm import Definition, Plan, Runner, Trials, Untunable
from ...model.errors import Decline, warn
from ...model.interrupts import propagate
from ...planner.choose import Chooser, acting_mode
from ...planner.state import state_of
from ...planner.tuner import in_trial

_checking: ContextVar[bool] = ContextVar("heurcache.rechecking", default=False)


def rechecked(runner: Runner, plan: Plan) -> Runner:
    """Wrap a runner so that the reference serves until its algorithm has passed in this family.

    That is needed if its code reads what cannot be hashed, or if the result may have to keep a
    gradient that was not wanted at the last check.
    """
    task, candidate = plan.task, plan.candidate
    algorithm: Any = candidate.algorithm
    if algorithm.builtin or plan.origin == "pinned" or acting_mode(task) not in ("auto", "tune"):
        return runner
    definition: Definition = task.problem.owner
    versions = (getattr(owner, "tracked", None) for owner in (algorithm, definition))
    hashed = all(version.holds for version in versions if version)
    hidden_gradients = definition.may_hide_gradients(task)
    if not hidden_gradients and (hashed or plan.origin == "measured"):
        return runner
    state = hidden_gradients and task.problem.key.torch_state
    subject = candidate.name, definition.features(task)[0], state

    def run(*arguments: Any) -> Any:
        if subject in algorithm.passed_here or _checking.get() or in_trial():
            return runner(*arguments)
        # A route serves many sizes with one plan, so the task is that of these arguments.
        posed = definition.pose(arguments)
        reference = Chooser().choose(posed, definition.reference).runner
        trials, result = definition.live_trials(posed, arguments, reference)
        own = Chooser().consider(posed, candidate)
        if not isinstance(trials, Untunable) and isinstance(own, Plan):
            _check(trials, own, subject)
        return result

    return runner if subject in algorithm.passed_here else run


def _check(trials: Trials, plan: Plan, subject: object) -> None:
    candidate, definition = plan.candidate, plan.task.problem.owner
    algorithm: Any = candidate.algorithm
    token = _checking.set(True)
    try:
        fault = trials.check(plan)[1]
    except (Decline, MemoryError):
        return
    except Exception as error:
        propagate(error)
        fault = f"raised {type(error).__name__}: {error}"
    finally:
        _checking.reset(token)
    if fault is None:
        algorithm.passed_here.add(subject)
        return
    algorithm.failed_here[candidate.name] = fault
    state_of(definition).invalidate()
    warn(f"{definition.name}: {candidate.name} is rejected: {fault}")
