"""Validates the arguments of a convolution of any rank, and brings them to a task's normal form."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...model.errors import bad_argument
from ...model.problem import Problem
from ...model.settings import Settings
from ...model.specs import TensorSpec
from ...opkit import activations, arguments, geometry
from ...opkit.geometry import Axis, per_axis
from ...opkit.task import Source
from ..conv import analysis
from ..conv.analysis import Parameters, normal_view
from .task import NdTask, TransposedAxis, TransposedTask, meeting_taps


def analyse(
    operator: str, problem: Problem, settings: Settings, rank: int, transposed: bool
) -> NdTask:
    values = problem.values
    given_x = arguments.tensor(operator, "x", values["x"])
    given = _parameters(operator, values, rank, transposed)
    bias = arguments.optional_tensor(operator, "bias", values["bias"])
    w, groups = given.w, given.groups
    if given_x.ndim not in (rank + 1, rank + 2):
        allowed = f"(batch, channels, {', '.join(geometry.NAMES[rank])}), or that without a batch"
        raise bad_argument(operator, "x.shape", given_x.shape, allowed)
    # The caller's axis for each of the task's.
    axes = (None, *range(rank + 1)) if given_x.ndim == rank + 1 else tuple(range(rank + 2))
    x = normal_view(given_x, axes)
    batch, channels, *lengths = x.shape
    whole, divided = w.shape[0], w.shape[1] * groups
    wanted, filters = (whole, divided) if transposed else (divided, whole)
    if channels != wanted:
        allowed = f"{wanted} channels, for w of shape {w.shape} with groups={groups}"
        raise bad_argument(operator, "x.shape", given_x.shape, allowed)
    if transposed:
        windows = _transposed_axes(operator, given, lengths, values["output_padding"])
    else:
        windows = analysis.read_axes(operator, given, lengths)
    derived = analysis.read_types(operator, given_x, given, bias, None, None)

    sizes = (batch, filters, *(axis.outputs for axis in windows))
    shape, order = sizes[-given_x.ndim :], None
    if geometry.stored_channels_last(x):
        order = [axis for axis in (axes[0], *axes[2:], axes[1]) if axis is not None]
    result = arguments.result_spec(operator, (given_x, w), derived, shape, order, values)
    tensors = {"x": given_x, "w": w, "bias": bias, "out": result}
    taps = map(meeting_taps, windows) if transposed else w.shape[2:]
    return (TransposedTask if transposed else NdTask)(
        problem=problem,
        settings=settings,
        backend=arguments.backend_for(operator, tensors, settings),
        first=given_x,
        empty=0 in sizes or 0 in x.shape,
        types=derived,
        sources={name: Source(spec) for name, spec in tensors.items() if spec},
        x=x,
        w=w,
        bias=bias and analysis.read_bias(operator, bias, shape, axes, filters),
        z=None,
        out=normal_view(result, axes),
        activation=given.activation,
        terms=channels // groups * math.prod(taps),
        weight_channel_axis=_filter_axis(operator, w, groups) if transposed else 0,
        result_channel_axis=axes[1],
        packed=bool(values.get("packed")),
        axes=windows,
        groups=groups,
    )


def _parameters(
    operator: str, values: Mapping[str, Any], rank: int, transposed: bool
) -> Parameters:
    w = arguments.tensor(operator, "w", values["w"])
    if w.ndim != rank + 2 or 0 in w.shape[2:]:
        channels = "in, out/groups" if transposed else "out, in/groups"
        allowed = (
            f"({channels}, {', '.join(geometry.NAMES[rank])}), with a kernel that is not empty"
        )
        raise bad_argument(operator, "w.shape", w.shape, allowed)
    noun = "input channels" if transposed else "filters"
    padding: tuple[tuple[int, ...], ...] | None
    if transposed:
        cut = per_axis(operator, "padding", _spread(values["padding"], rank), rank, 0)
        padding = tuple(zip(cut, cut, strict=True))
    else:
        padding = analysis.read_padding(operator, _spread(values["padding"], rank), rank)
    return Parameters(
        w,
        per_axis(operator, "stride", _spread(values["stride"], rank), rank),
        padding,
        per_axis(operator, "dilation", _spread(values["dilation"], rank), rank),
        analysis.read_groups(operator, values["groups"], w.shape[0], noun),
        "NCHW",
        False,
        activations.read(operator, "activation", values["activation"]),
    )


def _spread(value: Any, rank: int) -> Any:
    """As in PyTorch, a sequence of one item serves every axis."""
    return tuple(value) * rank if isinstance(value, tuple | list) and len(value) == 1 else value


def _transposed_axes(
    operator: str, given: Parameters, lengths: Sequence[int], output_padding: Any
) -> tuple[Axis, ...]:
    assert given.padding
    rank = len(lengths)
    extras = per_axis(operator, "output_padding", _spread(output_padding, rank), rank, 0)
    rows = zip(lengths, given.w.shape[2:], given.stride, given.dilation, strict=True)
    axes = []
    for name, row, (cut, _), extra in zip(
        geometry.NAMES[rank], rows, given.padding, extras, strict=True
    ):
        axis = TransposedAxis(*row, cut, cut - extra)
        if extra >= max(axis.stride, axis.dilation):
            allowed = f"less than the stride {given.stride} or the dilation {given.dilation}"
            raise bad_argument(operator, "output_padding", extras, allowed)
        if axis.length < 1:
            raise bad_argument(operator, f"x's {name}", axis.length, "at least 1")
        if axis.outputs < 0:
            whole = axis.outputs + 2 * cut
            allowed = f"at most half of the result's {name} before it is cut, {whole}"
            raise bad_argument(operator, "padding", cut, allowed)
        axes.append(axis)
    return tuple(axes)


def _filter_axis(operator: str, w: TensorSpec, groups: int) -> int:
    """Return the axis of transposed weights that has one element for each output channel."""
    if groups == 1:
        return 1
    if w.quant and w.quant.per_channel and w.shape[:2] != (groups, 1):
        allowed = "one scale, since with these groups no axis of w has the output channels"
        raise bad_argument(operator, "w's scales", "one for each channel", allowed)
    return 0
