"""The private operator `linear`: a 1×1 convolution, with the channels on the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...model.problem import Problem
from ...model.settings import Settings
from ...model.specs import TensorSpec
from ...opkit.activations import Activation
from ...opkit.definition import BuiltinDefinition
from ...opkit.formula import Reader, with_rank
from ...opkit.task import Source
from ..conv import analysis
from ..conv.operator import conv_bias
from ..conv.reference import ConvReference
from ..conv.task import ConvTask


class LinearDefinition(BuiltinDefinition[ConvTask]):
    operands = ConvTask.operands
    layer_operands = ("w", "bias")
    work_unit = "multiply-adds"

    def describe(self, operator: str, problem: Problem, settings: Settings) -> ConvTask:
        reader = Reader(operator, problem, settings, mixes=True)
        x, w = reader.array("x", range(1, 5)), reader.array("w", (2,))
        if w.shape[1] != x.shape[-1]:
            raise reader.bad("w", f"(outputs, {x.shape[-1]})")
        shape = (*x.shape[:-1], w.shape[0])
        bias, z = reader.along("bias", w.shape[:1], 0), reader.spread("z", shape)
        out = reader.result(shape, TensorSpec(shape))
        images = {
            n: with_rank(s, 4, in_front=True) for n, s in (("x", x), ("z", z), ("out", out)) if s
        }
        filters, activation = with_rank(w, 4, in_front=False), reader.values["activation"]
        as_conv = conv_bias.problem(**images, w=filters, bias=bias, layout="NHWC")
        as_conv = as_conv.with_values(activation=activation, packed=problem.values.get("packed"))
        sources = {name: Source(spec) for name, spec in reader.given.items()}
        task = analysis.analyse(operator, as_conv, settings)
        return task.replace(problem=problem, first=x, sources=sources)

    def features(self, task: ConvTask) -> tuple[str, Sequence[float]]:
        rows = task.batch * task.height * task.width
        return self.family(task, task.packed), (rows, task.channels, task.filters)


def _linear(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    z: Any = None,
    activation: Activation = None,
    out: Any = None,
) -> Any:
    """Return `activation(x @ w.T + bias + z)`, for `x` of one to four axes."""


linear = LinearDefinition("heurcache.linear", _linear, ConvReference(), __package__).publish(
    _linear
)
