"""Carries a plan's limit and pins to the operators that a user's algorithm calls."""

from typing import Any

from ... import _core
from ...model.algorithm import Plan, Runner
from ...model.settings import Scope
from ...planner.pins import path_of


def with_children(runner: Runner, plan: Plan, *, in_trial: bool = False) -> Runner:
    """Wrap a runner, if its children must see other settings than its caller's.

    In a trial the children are measured at their first call, so that the parent is judged by their
    best.
    """
    if not plan.children:
        return runner
    pins = {}
    for child in plan.children:
        if child.origin == "pinned":
            problem = child.task.problem
            # By name too, in case the real call's strides or alignment differ from those declared.
            pins[problem.operator] = pins[problem.operator + problem.text] = path_of(child)
    wanted = plan.children[0].task.settings.replace(pins=tuple(pins.items()))
    if in_trial:
        wanted = wanted.replace(mode="tune")
    if wanted is plan.task.settings:
        return runner
    scope = Scope(vars(wanted))

    def run(*arguments: Any) -> Any:
        token = _core.scope.set(scope)
        try:
            return runner(*arguments)
        finally:
            _core.scope.reset(token)

    return run
