"""From an operator's arguments to a kernel's: quantised types, array kinds and devices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import is_, itemgetter
from typing import Any

import numpy as np

from ..model.algorithm import Plan, Runner
from ..model.errors import bad_argument
from ..model.specs import NUMPY
from . import devices
from .contraction.task import ContractionTask
from .host import HostCall, Weights
from .kinds import converting
from .quantised import Quantized, values_of
from .scales import Scales
from .task import TensorTask


def build(
    operator: str, plan: Plan, positions: Mapping[str, int], weights: Weights | None = None
) -> Runner:
    """Return a callable that takes the operands and `out_dtype` at `positions`, but for those that
    a layer's `weights` hold. Its errors name `operator`."""
    task: TensorTask = plan.task
    fixed = weights.arguments if weights else {}
    if task.backend.name != "cpu":
        on_device = devices.call(plan)
        return _unwrapping(operator, task, on_device, positions, fixed)

    host = HostCall(operator, task, plan.kernel, weights)
    task.forget()
    plan.kernel.task.forget()
    kinds = {source.given.kind for name, source in task.sources.items() if name not in fixed}
    if kinds == {NUMPY} and task.result.shape:
        slow = _unwrapping(operator, task, host, positions, fixed)
        return host.native(positions, slow) or slow
    in_order = {name: place for place, name in enumerate(task.operands)}
    call = converting(task, host.native(in_order, host) or host)
    return _unwrapping(operator, task, call, positions, fixed)


def _unwrapping(
    operator: str,
    task: TensorTask,
    call: Callable[..., Any],
    positions: Mapping[str, int],
    fixed: Mapping[str, Any],
) -> Runner:
    """Adapt a function of the operands' arrays and their scales to the operator's arguments."""
    names = (*task.operands, "out_dtype")
    # An absent operand is never read: `conv2d` passes no `z` at all.
    absent = {name: None for name in task.operands if not getattr(task, name)}
    constants = {**absent, **fixed}
    if not task.types.quantised:
        constants["out_dtype"] = None  # In its place goes None, for the scales.
    # Constants are put after the arguments, so that one look-up in C gathers both.
    tail = tuple(constants.values())
    spots = {name: place - len(tail) for place, name in enumerate(constants)}
    places = [spots[name] if name in spots else positions[name] for name in names]
    gather = itemgetter(*places)
    if not task.types.quantised:
        return lambda *arguments: call(*gather(arguments + tail))

    assert isinstance(task, ContractionTask)  # No other kind takes quantised operands.
    latest: tuple[list[Any], Scales] | None = None
    dequantised, axis = task.types.dequantised, task.result_channel_axis
    allowed_axes = None, task.weight_channel_axis

    def run(*arguments: Any) -> Any:
        nonlocal latest
        *operands, out_dtype = gather(arguments + tail)
        qtypes = [item._qtype if isinstance(item, Quantized) else None for item in operands]
        qtypes.append(out_dtype if task.types.requantised else None)
        if operands[1]._axis not in allowed_axes:
            allowed = f"{task.weight_channel_axis}, that of the output channels"
            raise bad_argument(operator, f"{names[1]}'s axis", operands[1]._axis, allowed)
        known = latest
        if known is None or not all(map(is_, qtypes, known[0])):  # A QuantType is immutable.
            known = latest = qtypes, Scales(operator, task, dict(zip(names, qtypes, strict=True)))
        result = call(*map(values_of, operands), known[1])
        if operands[-1] is not None:
            return operands[-1]
        if dequantised:
            return result
        qtype = known[1].result
        values = np.asarray(result) if isinstance(result, np.generic) else result
        return Quantized._unchecked(values, qtype, axis if qtype._spec.per_channel else None)

    return run
