"""The private operator `max_pool2d`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...model.errors import bad_argument
from ...model.problem import Problem
from ...model.settings import Settings
from ...model.specs import TensorSpec, dtype_name
from ...opkit import arguments, geometry, types
from ...opkit.definition import BuiltinDefinition
from ...opkit.geometry import Axis, per_axis
from ...opkit.task import Source, view
from .reference import PoolReference
from .task import PoolTask


class PoolDefinition(BuiltinDefinition[PoolTask]):
    operands = PoolTask.operands

    def describe(self, operator: str, problem: Problem, settings: Settings) -> PoolTask:
        values = problem.values
        x = arguments.tensor(operator, "x", values["x"])
        if x.ndim not in (3, 4) or 0 in x.shape[-2:]:
            allowed = "(batch, channels, height, width) or that without a batch, with some pixels"
            raise bad_argument(operator, "x.shape", x.shape, allowed)
        if x.quant or types.kind_of(x.dtype) not in "iuf":
            found, allowed = dtype_name(x.dtype), "a plain integer or float type"
            raise bad_argument(operator, "x.dtype", found, allowed, wrong_type=True)
        axes, derived = read_axes(operator, x.shape[-2:], values), types.keeping(x.dtype)
        shape = (*x.shape[:-2], *(axis.outputs for axis in axes))
        order = (0, 2, 3, 1) if x.ndim == 4 and geometry.stored_channels_last(x) else None
        result = arguments.result_spec(operator, [x], derived, shape, order, values)
        return PoolTask(
            problem=problem,
            settings=settings,
            backend=arguments.backend_for(operator, {"x": x, "out": result}, settings),
            first=x,
            empty=0 in shape,
            types=derived,
            sources={"x": Source(x), "out": Source(result)},
            x=_batched(x),
            out=_batched(result),
            axes=axes,
        )

    def features(self, task: PoolTask) -> tuple[str, Sequence[float]]:
        windows = [(axis.taps, axis.stride, axis.dilation) for axis in task.axes]
        return self.family(task, windows, task.x.layout), task.out.shape


def read_axes(operator: str, image: Sequence[int], values: Mapping[str, Any]) -> tuple[Axis, ...]:
    def read(name: str, least: int = 1) -> tuple[int, ...]:
        return per_axis(operator, name, values[name], len(image), least)

    window, padding = read("window"), read("padding", 0)
    stride = window if values["stride"] is None else read("stride")
    if any(2 * side > taps for side, taps in zip(padding, window, strict=True)):
        raise bad_argument(operator, "padding", values["padding"], f"at most half of {window}")
    axes = tuple(map(Axis, image, window, stride, read("dilation"), padding, padding))
    if arguments.flag(operator, "ceil_mode", values["ceil_mode"]):
        axes = tuple(map(_rounded_up, axes))
    geometry.check_fit(operator, axes)
    return axes


def _rounded_up(axis: Axis) -> Axis:
    """Add the window that hangs over the end, unless it would start in the padding."""
    longer = axis._replace(after=axis.after + axis.stride - 1)
    return longer if (longer.outputs - 1) * axis.stride < axis.before + axis.length else axis


def _batched(spec: TensorSpec) -> TensorSpec:
    return spec if spec.ndim == 4 else view(spec, (1, *spec.shape), (spec.nbytes, *spec.strides))


def _max_pool2d(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    *,
    out: Any = None,
) -> Any:
    """Return the greatest element of each window, as `torch.nn.functional.max_pool2d` does."""


_definition = PoolDefinition("heurcache.max_pool2d", _max_pool2d, PoolReference(), __package__)
max_pool2d = _definition.publish(_max_pool2d)
