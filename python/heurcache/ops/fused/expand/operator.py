"""The private operator `expand_depthwise`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from ....opkit.activations import Activation
from ....opkit.formula import Reader, define, roles
from ....opkit.types import Array
from ..task import FusedTask, read_conv


class ExpandDepthwiseTask(FusedTask):
    roles = roles("x", "w", "bias", "taps", "taps_bias")
    layer_operands = ("w", "bias", "taps", "taps_bias")
    native_operator = "expand_depthwise"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        first = read_conv(reader, reader.array("x", (4,)), "w", "bias", padding="same")
        if first.kernel != (1, 1):
            raise reader.bad("w", "(filters, channels, 1, 1)")
        if reader.array("taps", (4,)).shape[:2] != (first.filters, 1):
            raise reader.bad("taps", f"({first.filters}, 1, height, width)")
        given = {name: reader.values[name] for name in ("stride", "padding", "out")}
        second = read_conv(
            reader, first.out, "taps", "taps_bias", groups=max(first.filters, 1), **given
        )
        inputs = [*first.native_operands()[:3], *second.native_operands()[1:3]]
        return cls.ending_in(reader, inputs, second, "between")

    def formula(self, *inputs: Any) -> Array:
        x, w, bias, taps, taps_bias = inputs
        wide = np.einsum("fc,nchw->nfhw", w[..., 0, 0], x, optimize=True)
        return self.correlated(wide if bias is None else wide + bias, taps, taps_bias)


@define(ExpandDepthwiseTask)
def expand_depthwise(
    x: Any,
    w: Any,
    bias: Any,
    taps: Any,
    taps_bias: Any,
    stride: Any = 1,
    padding: Any = 0,
    *,
    between: Activation = None,
    activation: Activation = None,
    out: Any = None,
) -> Any:
    """Return the depthwise convolution by `taps` of `conv_bias(x, w, bias, activation=between)`."""
