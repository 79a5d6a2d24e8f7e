"""The reference, standing in for a user's algorithm on calls that its checks do not cover."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ...model.algorithm import Plan, Runner
from ...planner.choose import Chooser

# Serves a call by the reference's plan.
Step = Callable[[Plan, tuple[Any, ...]], Any]
Turn = AbstractContextManager[bool]


def standby(plan: Plan, turn: Callable[[], Turn], check: Step, serve: Step) -> Runner:
    """Return a runner that goes through `check` when its `turn` has come, else through `serve`."""
    definition = plan.task.problem.owner
    reference: Any = None

    def run(*arguments: Any) -> Any:
        nonlocal reference
        with turn() as due:
            if due or reference is None:
                # A route serves many sizes with one plan, so the task is that of these arguments.
                reference = own = Chooser().choose(definition.pose(arguments), definition.reference)
                if due:
                    return check(own, arguments)
        return serve(reference, arguments)

    return run
