"""What the fused convolutions share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ...model.specs import TensorSpec
from ...opkit import activations
from ...opkit.formula import FormulaTask, Reader
from ...opkit.types import Array
from ..conv import analysis
from ..conv.operator import conv_bias, definition
from ..conv.task import ConvTask


def read_conv(reader: Reader, x: TensorSpec, w: str, bias: str, **arguments: Any) -> ConvTask:
    """Validate one convolution, whose weights and bias are the named arguments."""
    filters = reader.array(w, (4,))
    problem = conv_bias.problem(x, filters, reader.along(bias, filters.shape[:1], 0))
    problem = problem.with_values(**arguments, packed=reader.values.get("packed"))
    return analysis.analyse(reader.operator, problem, reader.settings)


@dataclass(eq=False)
class FusedTask(FormulaTask):
    """Its native attributes are those of its last convolution, and the activation before that."""

    @classmethod
    def ending_in(
        cls, reader: Reader, inputs: Sequence[TensorSpec | None], conv: ConvTask, activation: str
    ) -> Self:
        earlier = activations.read(reader.operator, activation, reader.values[activation])
        attributes = {
            **conv.native_attributes(),
            **activations.native_attributes(earlier, activation),
        }
        reader.given["out"] = conv.result
        task = cls.of(reader, [*inputs, conv.out], [], **attributes)
        vars(task).update(conv=conv, earlier=earlier)
        return task

    conv: ConvTask = field(init=False)
    earlier: activations.Activation = field(init=False)

    def products(self) -> int:
        return self.out.size * self.conv.terms

    def features(self) -> tuple[Sequence[Any], Sequence[float]]:
        family, sizes = definition.features(self.conv)
        return (family,), (*sizes, self.sources["x"].given.shape[1])

    def correlated(self, x: Array, w: Array, *addends: Array | None) -> Array:
        """Return the last convolution of `x` after the earlier activation, one tap at a time."""
        conv = self.conv
        activations.form(self.earlier).apply(x)
        x = np.pad(x, ((0, 0), (0, 0), *conv.padding))
        x = x.reshape(conv.batch, conv.groups, w.shape[1], *x.shape[2:])
        w = w.reshape(conv.groups, conv.filters // conv.groups, *w.shape[1:])
        out = np.zeros(self.out.shape, x.dtype)
        for tap in np.ndindex(*conv.kernel):
            taps = zip(tap, conv.axes, strict=True)
            index: Any = [
                slice(i * a.dilation, i * a.dilation + a.outputs * a.stride, a.stride)
                for i, a in taps
            ]
            pixels = x[..., *index].reshape(*x.shape[:3], conv.out_height * conv.out_width)
            out += (np.ascontiguousarray(w[..., *tap]) @ pixels).reshape(out.shape)
        return sum((addend for addend in addends if addend is not None), out)
