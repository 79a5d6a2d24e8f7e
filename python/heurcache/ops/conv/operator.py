"""The operators `conv_bias` and `conv2d`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ...model.algorithm import Algorithm, Config, Plan, Runner
from ...model.problem import Problem
from ...model.settings import Settings
from ...model.specs import MAX_ALIGNMENT
from ...opkit import runner
from ...opkit.activations import Activation
from ...opkit.definition import BuiltinDefinition
from . import analysis
from .reference import ConvReference
from .task import ConvTask

_CONV2D_NAMED = (
    "bias",
    "stride",
    "padding",
    "dilation",
    "groups",
    "layout",
    "flip",
    "out_dtype",
    "out",
)


class ConvDefinition(BuiltinDefinition[ConvTask]):
    operands = ConvTask.operands
    layer_operands = ("w", "bias")
    always_named: ClassVar[tuple[str, ...]] = (*_CONV2D_NAMED, "z", "activation")
    report_note: str | None = "Includes the problems of conv2d and Conv2d."
    work_unit = "multiply-adds"

    def describe(self, operator: str, problem: Problem, settings: Settings) -> ConvTask:
        return analysis.analyse(operator, problem, settings)

    def parameters(self, task: ConvTask) -> Mapping[str, Any]:
        names = ("stride", "padding", "dilation", "groups", "activation")
        return {"layout": "NCHW", "flip": False, **{name: getattr(task, name) for name in names}}

    def shape_attributes(self, task: ConvTask) -> Mapping[str, Any] | None:
        if self.name not in ("conv2d", "conv_bias"):  # Subclasses have other parameters.
            return None
        given = analysis.parameters(self.name, task.problem.values)
        before, after = zip(*(given.padding or ((0, 0), (0, 0))), strict=True)
        steps = {name: getattr(given, name) for name in ("stride", "dilation", "groups", "flip")}
        padding = {"pad_before": before, "pad_after": after, "same": given.padding is None}
        return {**steps, **padding, "nhwc": given.layout == "NHWC"}

    def features(self, task: ConvTask) -> tuple[str, Sequence[float]]:
        grouping = "depthwise" if task.depthwise else "grouped" if task.groups > 1 else "dense"
        # Small kernels have algorithms of their own; large ones share one family.
        kernel = task.kernel if max(task.kernel) <= 7 else "large"
        order = "channels_last" if task.x.strides[1] < task.x.strides[-1] else "channels_first"
        traits = grouping, kernel, task.stride, max(task.dilation) > 1, order, task.packed
        depths = task.channels // task.groups, task.filters // task.groups
        sizes = task.batch, task.groups, *depths, *task.positions, *task.kernel
        return self.family(task, *traits), sizes

    def size_names(self, task: ConvTask) -> Sequence[str]:
        planes = "out height", "out width", "kernel height", "kernel width"
        return "batch", "groups", "channels a group", "filters a group", *planes

    def without_batch(self, task: ConvTask) -> ConvTask:
        if task.result.ndim < task.out.ndim:
            return task
        single = {
            name: replace(spec, shape=(1, *spec.shape[1:]), alignment=MAX_ALIGNMENT)
            for name in ("x", "bias", "z", "out")
            if (spec := task.problem.values.get(name)) and spec.ndim == task.out.ndim
        }
        return self.analyse(task.problem.with_values(**single), task.settings)


class Delegation(Algorithm):
    """Hands a `conv2d` problem to `conv_bias`, having checked the bias against its derived type."""

    name = "default"
    transparent = True
    batch_invariant = True

    def children(self, task: ConvTask, config: Config) -> Sequence[Problem]:
        return [conv_bias.problem(**task.problem.values)]

    def bind(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Any:
        return children[0].kernel


class Conv2dDefinition(ConvDefinition):
    reference = "default"
    always_named = _CONV2D_NAMED
    filed_under = "conv_bias"
    report_note = None

    def runner(self, plan: Plan) -> Runner:
        if isinstance(plan.candidate.algorithm, Delegation):
            plan = plan.children[0]
        return runner.build(self.name, plan, self.positions)


def _conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    flip: bool = False,
    out_dtype: Any = None,
    out: Any = None,
) -> Any:
    """Return the 2-D cross-correlation of `x` with the filters `w`, plus `bias`.

    x: 4-D, 3-D without a batch, or a 2-D image. The result is the same kind of array.
    w: (out, in/groups, kh, kw), or (kh, kw) to filter each channel separately.
    bias: One value for each output channel, or an array of the result's shape.
    stride, dilation: An int or a pair.
    padding: Zeros: an int, a pair, ((top, bottom), (left, right)), "valid" or "same".
    layout: "NHWC" if `x` and the result have channels last in their shape.
    flip: Whether to reverse the kernel, which gives true convolution.
    out_dtype: A dtype to cast the result to, or a QuantType to requantise it to.
    out: An array of the result's shape and type to write to. It may overlap the inputs.
    """


def _conv_bias(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    flip: bool = False,
    out_dtype: Any = None,
    out: Any = None,
    z: Any = None,
    activation: Activation = None,
) -> Any:
    """Return `activation(conv2d(x, w, bias, ...) + z)`.

    z: An array of the result's shape, such as a residual connection.
    activation: None, "relu", "relu6", "sigmoid", "hsigmoid", "hswish", "silu", "gelu",
        "gelu_tanh", "tanh" or ("leaky_relu", slope).

    The other parameters are those of `conv2d`.
    """


_reference = ConvReference()
definition = ConvDefinition("conv_bias", _conv_bias, _reference, __package__)
conv_bias = definition.publish(_conv_bias)
conv2d = Conv2dDefinition("conv2d", _conv2d, _reference, None).publish(_conv2d)
conv2d._register(Delegation())
