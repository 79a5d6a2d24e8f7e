"""Validates a convolution's arguments and brings them to the normal form of a `ConvTask`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...model.errors import bad_argument
from ...model.problem import Problem, visible
from ...model.settings import Settings
from ...model.specs import QuantSpec, TensorSpec
from ...opkit import activations, arguments, geometry, types
from ...opkit.arguments import is_integer
from ...opkit.geometry import Axis, per_axis
from ...opkit.task import Source, view
from ...opkit.tiling import ceil_div
from .task import ConvTask

# For each layout and rank, the caller's axis for batch, channels, height and width.
_AXES: dict[tuple[str, int], tuple[int | None, ...]] = {
    ("NCHW", 4): (0, 1, 2, 3),
    ("NCHW", 3): (None, 0, 1, 2),
    ("NCHW", 2): (None, None, 0, 1),
    ("NHWC", 4): (0, 3, 1, 2),
    ("NHWC", 3): (None, 2, 0, 1),
    ("NHWC", 2): (None, None, 0, 1),
}


class Parameters(NamedTuple):
    """All that can be checked without an input."""

    w: TensorSpec
    stride: tuple[int, ...]
    # None stands for "same".
    padding: tuple[tuple[int, ...], ...] | None
    dilation: tuple[int, ...]
    groups: int
    layout: str
    flip: bool
    activation: activations.Activation


def parameters(operator: str, values: Mapping[str, Any]) -> Parameters:
    w = arguments.tensor(operator, "w", values["w"])
    if w.ndim not in (2, 4) or 0 in w.shape[-2:]:
        allowed = "(out, in/groups, kh, kw) or (kh, kw), with kh and kw from 1 up"
        raise bad_argument(operator, "w.shape", w.shape, allowed)
    groups = read_groups(operator, values["groups"], w.shape[0] if w.ndim == 4 else 0, "filters")
    return Parameters(
        w,
        per_axis(operator, "stride", values["stride"], 2),
        read_padding(operator, values["padding"], 2),
        per_axis(operator, "dilation", values["dilation"], 2),
        groups,
        arguments.one_of(operator, "layout", values["layout"], ("NCHW", "NHWC")),
        arguments.flag(operator, "flip", values["flip"]),
        activations.read(operator, "activation", values.get("activation")),
    )


def read_groups(operator: str, groups: Any, count: int, noun: str) -> int:
    """Read the number of groups, which must divide the `count` that `w` has of `noun`."""
    if not is_integer(groups) or groups < 1:
        allowed, wrong_type = "an int from 1 up", not is_integer(groups)
        raise bad_argument(operator, "groups", visible(groups), allowed, wrong_type=wrong_type)
    if count % groups:
        raise bad_argument(operator, "groups", groups, f"a divisor of w's {count} {noun}")
    return int(groups)


def check_layer(operator: str, values: Mapping[str, Any]) -> None:
    """Raise for a layer's arguments if no input could go with them."""
    w, bias = parameters(operator, values).w, values["bias"]
    types.check_numeric(operator, "w.dtype", w.dtype)
    if values["out_dtype"] is not None and type(values["out_dtype"]) is not QuantSpec:
        types.read_dtype(operator, values["out_dtype"])
    if bias and bias.ndim == 1 and w.ndim == 4 and bias.size not in (1, w.shape[0]):
        allowed = f"({w.shape[0]},), one for each output channel, or the result's shape"
        raise bad_argument(operator, "bias.shape", bias.shape, allowed)


def analyse(operator: str, problem: Problem, settings: Settings) -> ConvTask:
    values = problem.values
    given_x = arguments.tensor(operator, "x", values["x"])
    given = parameters(operator, values)
    bias = arguments.optional_tensor(operator, "bias", values["bias"])
    z = arguments.optional_tensor(operator, "z", values.get("z"))
    if given_x.ndim not in (2, 3, 4):
        allowed = f"{given.layout} with 4 axes, 3 without a batch, or a 2-D image"
        raise bad_argument(operator, "x.shape", given_x.shape, allowed)
    x = normal_view(given_x, _AXES[given.layout, given_x.ndim])
    batch, channels, *image = x.shape
    w, w_offset, groups = _filters(operator, given, given_x, channels)
    windows = read_axes(operator, given, image)
    derived = read_types(operator, given_x, given, bias, z, values["out_dtype"])

    sizes = (batch, w.shape[0], *(axis.outputs for axis in windows))
    axes = _AXES[given.layout, max(given_x.ndim, 3 if given.w.ndim == 4 else 2)]
    places = {axis: size for axis, size in zip(axes, sizes, strict=True) if axis is not None}
    shape = tuple(places[axis] for axis in range(len(places)))
    order = None
    if given.layout == "NCHW" and geometry.stored_channels_last(x):
        order = [axis for axis in (axes[0], axes[2], axes[3], axes[1]) if axis is not None]
    result = arguments.result_spec(operator, (given_x, w), derived, shape, order, values)
    if z and z.shape != shape:
        raise bad_argument(operator, "z.shape", z.shape, f"the result's, {shape}")

    tensors = {"x": given_x, "w": given.w, "bias": bias, "z": z, "out": result}
    sources = {name: Source(spec) for name, spec in tensors.items() if spec}
    sources["w"] = Source(given.w, w_offset)
    return ConvTask(
        problem=problem,
        settings=settings,
        backend=arguments.backend_for(operator, tensors, settings),
        first=given_x,
        empty=0 in sizes or 0 in x.shape,
        types=derived,
        sources=sources,
        x=x,
        w=w,
        bias=bias and read_bias(operator, bias, shape, axes, sizes[1]),
        z=z and normal_view(z, axes),
        out=normal_view(result, axes),
        activation=given.activation,
        terms=math.prod(w.shape[1:]),
        weight_channel_axis=0,
        result_channel_axis=axes[1],
        packed=bool(values.get("packed")),
        axes=windows,
        groups=groups,
    )


def normal_view(spec: TensorSpec, axes: Sequence[int | None]) -> TensorSpec:
    """Return the view as (batch, channels, ...). An axis that the caller left out has length 1."""
    if axes == (0, 1, 2, 3):
        return spec
    shape = tuple(1 if axis is None else spec.shape[axis] for axis in axes)
    whole = spec.nbytes
    return view(spec, shape, tuple(whole if a is None else spec.strides[a] for a in axes))


def _filters(
    operator: str, given: Parameters, x: TensorSpec, channels: int
) -> tuple[TensorSpec, int, int]:
    """Return the 4-D view of the filters, its offset, and the number of groups."""
    w, groups = given.w, given.groups
    shape, strides = w.shape, w.strides
    if w.ndim == 2:
        if groups not in (1, channels):
            allowed = f"1 or {channels}, since a 2-D kernel filters each channel separately"
            raise bad_argument(operator, "groups", groups, allowed)
        shape, strides, groups = (channels, 1, *shape), (0, 0, *strides), max(channels, 1)
    elif shape[1] * groups != channels:
        allowed = (
            f"{shape[1] * groups} channels in layout {given.layout}, "
            f"for w of shape {shape} with groups={groups}"
        )
        raise bad_argument(operator, "x.shape", x.shape, allowed)
    offset = 0
    if given.flip and 0 not in shape:
        offset = (shape[2] - 1) * strides[2] + (shape[3] - 1) * strides[3]
        strides = (*strides[:2], -strides[2], -strides[3])
    return view(w, shape, strides, offset), offset, groups


def read_axes(operator: str, given: Parameters, image: Sequence[int]) -> tuple[Axis, ...]:
    kernel = given.w.shape[-len(image) :]
    rows = zip(image, kernel, given.stride, given.dilation, strict=True)
    if given.padding is None:
        return tuple(_same(Axis(*row, 0, 0), given.flip) for row in rows)
    axes = tuple(Axis(*row, *sides) for row, sides in zip(rows, given.padding, strict=True))
    geometry.check_fit(operator, axes)
    return axes


def _same(axis: Axis, flip: bool) -> Axis:
    """Pad the axis so that it has an output for each stride's worth of inputs."""
    outputs = ceil_div(axis.length, axis.stride)
    total = max((outputs - 1) * axis.stride + axis.reach - axis.length, 0)
    before = (total + flip) // 2
    return axis._replace(before=before, after=total - before)


def read_types(
    operator: str,
    x: TensorSpec,
    given: Parameters,
    bias: TensorSpec | None,
    z: TensorSpec | None,
    out_dtype: Any,
) -> types.Types:
    derived = types.derive(operator, {"x": x, "w": given.w}, out_dtype, counts=True)
    for name, addend in (("bias", bias), ("z", z)):
        if addend:
            types.check_addend(operator, name, addend, derived)
    if given.activation and not derived.quantised:
        kind = types.kind_of(derived.promoted)
        if kind == "c" or (kind != "f" and given.activation != "relu"):
            allowed = "None for complex operands" if kind == "c" else "None or 'relu' for integers"
            raise bad_argument(operator, "activation", given.activation, allowed)
    return derived


def read_bias(
    operator: str, bias: TensorSpec, shape: tuple[int, ...], axes: Sequence[Any], filters: int
) -> TensorSpec:
    """Return the bias as one value for each filter if it is that, else as its normal view."""
    per_channel = tuple(filters if axis == axes[1] else 1 for axis in range(len(shape)))
    if bias.shape in ((), (1,)):
        return view(bias, (filters,), (0 if filters > 1 else bias.dtype.itemsize,))
    if bias.shape == (filters,):
        return bias
    if bias.shape == per_channel or (axes[0] is not None and bias.shape == per_channel[1:]):
        step = bias.strides[bias.shape.index(filters)]
        return view(bias, (filters,), (step if filters > 1 else bias.dtype.itemsize,))
    if bias.shape == shape:
        return normal_view(bias, axes)
    allowed = f"({filters},), one for each output channel, or the result's shape {shape}"
    raise bad_argument(operator, "bias.shape", bias.shape, allowed)


def read_padding(operator: str, value: Any, rank: int) -> tuple[tuple[int, ...], ...] | None:
    """Return the zeros before and after each axis, or None for "same"."""
    each = "a pair, ((top, bottom), (left, right))"
    each = each if rank == 2 else "one of those or a pair (before, after) for each axis"
    allowed = f"an int from 0 to {geometry.LARGEST}, {each}, 'valid' or 'same'"
    if isinstance(value, str):
        if value not in ("valid", "same"):
            raise bad_argument(operator, "padding", value, allowed)
        return None if value == "same" else ((0, 0),) * rank
    axes = value if isinstance(value, tuple | list) else (value,) * rank
    if len(axes) != rank:
        raise bad_argument(operator, "padding", visible(value), allowed)
    return tuple(
        per_axis(operator, "padding", sides, 2, 0, whole=value, allowed=allowed) for sides in axes
    )
