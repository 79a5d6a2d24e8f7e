"""The operators `conv1d`, `conv3d` and the three transposed convolutions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from ...dispatch.operator import Operator
from ...model.problem import Problem
from ...model.settings import Settings
from ...opkit import geometry
from ...opkit.activations import Activation
from ..conv.operator import ConvDefinition
from ..conv.reference import ConvReference
from ..conv.task import ConvTask
from . import analysis
from .reference import TransposedReference


class NdDefinition(ConvDefinition):
    operands = ("x", "w", "bias", "out")
    always_named: ClassVar[tuple[str, ...]] = ()
    report_note = None

    def __init__(self, name: str, function: Callable[..., Any], rank: int, package: str) -> None:
        self._rank, self._transposed = rank, "transpose" in name
        reference = TransposedReference() if self._transposed else ConvReference()
        super().__init__(name, function, reference, package)

    def describe(self, operator: str, problem: Problem, settings: Settings) -> ConvTask:
        return analysis.analyse(operator, problem, settings, self._rank, self._transposed)

    def parameters(self, task: ConvTask) -> Mapping[str, Any]:
        values = dict(super().parameters(task))
        if task.transposed:
            values["padding"] = tuple(axis.before for axis in task.axes)
            values["output_padding"] = task.output_padding
        return values

    def size_names(self, task: ConvTask) -> Sequence[str]:
        sides = "in" if task.transposed else "out", "kernel"
        lengths = (f"{side} {name}" for side in sides for name in geometry.NAMES[self._rank])
        return "batch", "groups", "channels a group", "filters a group", *lengths


_SHARED = """
    activation: None, or one that `conv_bias` takes. It follows the bias.
    out: An array of the result's shape and type to write to. It may overlap the inputs.
    """


def _ordinary(rank: int, package: str) -> Operator[..., Any]:
    def function(
        x: Any,
        w: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        activation: Activation = None,
        out: Any = None,
    ) -> Any: ...

    axes = ", ".join(geometry.NAMES[rank])
    function.__doc__ = f"""Return the {rank}-D cross-correlation of `x` with `w`, plus `bias`.

    x: (batch, in, {axes}), or that without a batch. The result is the same kind of array.
    w: (out, in/groups, {axes}).
    bias: One value for each output channel, or an array of the result's shape.
    stride, dilation: An int, or one for each axis.
    padding: Zeros: an int, an int or (before, after) for each axis, "valid" or "same".{_SHARED}"""
    return NdDefinition(f"conv{rank}d", function, rank, package).publish(function)


def _transposed(rank: int) -> Operator[..., Any]:
    def function(
        x: Any,
        w: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        *,
        activation: Activation = None,
        out: Any = None,
    ) -> Any: ...

    axes = ", ".join(geometry.NAMES[rank])
    function.__doc__ = f"""Return the {rank}-D transposed convolution of `x` with `w`, plus `bias`.

    Along each axis, input i times tap k adds to output i × stride + k × dilation − padding.

    x: (batch, in, {axes}), or that without a batch. The result is the same kind of array.
    w: (in, out/groups, {axes}).
    bias: One value for each output channel, or an array of the result's shape.
    stride, dilation: An int, or one for each axis. So are the next two.
    padding: How many outputs are cut from each end.
    output_padding: How many are put back at the far end: under the stride or dilation.{_SHARED}"""
    return NdDefinition(f"conv_transpose{rank}d", function, rank, __package__).publish(function)


conv1d = _ordinary(1, f"{__package__}.signals")
conv3d = _ordinary(3, __package__)
conv_transpose1d = _transposed(1)
conv_transpose2d = _transposed(2)
conv_transpose3d = _transposed(3)
