"""From an operator's arguments to a kernel's: quantised types, array kinds and devices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from .. import _core
from ..model.algorithm import Plan, Runner
from ..model.specs import NUMPY
from . import devices
from .host import HostCall, Weights
from .quantised import values_of
from .scales import Quantisation, quantisation_of
from .task import TensorTask


def build(
    operator: str, plan: Plan, positions: Mapping[str, int], weights: Weights | None = None
) -> Runner:
    """Return a callable that takes the operands and `out_dtype` at `positions`, but for those that
    a layer's `weights` hold. Its errors name `operator`."""
    task: TensorTask = plan.task
    fixed = weights.arguments if weights else {}
    quantised = task.types.quantised
    quantisation = quantisation_of(operator, task, positions, fixed) if quantised else None
    if task.backend.name != "cpu":
        call = devices.call(plan)
        slow = _unwrapping(task, devices.marking(task, call), positions, fixed, quantisation)
        return devices.native(call, positions, fixed, slow) or slow

    if whole := plan.kernel.kernel.whole:
        slow = _unwrapping(task, whole(fixed), positions, fixed, None)
        warm_path = plan.kernel.kernel.warm_path
        return warm_path(positions, slow) if warm_path and not fixed else slow

    host = HostCall(operator, task, plan.kernel, weights)
    task.forget()
    plan.kernel.task.forget()
    call = on_any_kind(task, host, range(len(task.operands)))
    slow = _unwrapping(task, call, positions, fixed, quantisation)
    return host.native(positions, slow, quantisation) or slow


def on_any_kind(task: TensorTask, call: Runner, positions: Sequence[int]) -> Runner:
    """Let a function of NumPy arrays take the task's kinds of array at `positions`, and return the
    first one's kind."""
    if task.result.shape and all(source.given.kind == NUMPY for source in task.sources.values()):
        return call
    return _core.OnViews(call, positions)


def _unwrapping(
    task: TensorTask,
    call: Callable[..., Any],
    positions: Mapping[str, int],
    fixed: Mapping[str, Any],
    quantisation: Quantisation | None,
) -> Runner:
    """Adapt a function of the operands' arrays and their scales to the operator's arguments."""
    # An absent operand is never read: `conv2d` passes no `z` at all.
    absent = {name: None for name in task.operands if not getattr(task, name)}
    constants = {**absent, **fixed}
    # Constants are put after the arguments, so that one look-up in C gathers both.
    tail = tuple(constants.values())
    spots = {name: place - len(tail) for place, name in enumerate(constants)}
    gather = itemgetter(*[spots[n] if n in spots else positions[n] for n in task.operands])
    if quantisation is None:
        return lambda *arguments: call(*gather(arguments + tail), None)

    def run(*arguments: Any) -> Any:
        operands, scales = gather(arguments + tail), quantisation.of_arguments(arguments)
        result = call(*map(values_of, operands), scales)
        return quantisation.wrap(result, scales) if operands[-1] is None else operands[-1]

    return run
