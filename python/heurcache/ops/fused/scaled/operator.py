"""The private operator `scaled_conv`."""

from __future__ import annotations

from typing import Any, Self

from ....opkit.activations import Activation
from ....opkit.formula import Reader, define, roles
from ....opkit.types import Array
from ..task import FusedTask, read_conv


class ScaledConvTask(FusedTask):
    roles = roles("x", "w", "bias", "z", "scale", "shift")
    layer_operands = ("w", "bias")
    native_operator = "scaled_conv"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        x = reader.array("x", (4,))
        names = ("stride", "padding", "dilation", "groups", "z", "out")
        conv = read_conv(reader, x, "w", "bias", **{name: reader.values[name] for name in names})
        reader.array("scale")
        reader.spread("z", conv.out.shape)
        vectors = [reader.spread(name, x.shape[:2]) for name in ("scale", "shift")]
        return cls.ending_in(reader, [*conv.native_operands()[:4], *vectors], conv, "before")

    def formula(self, *inputs: Any) -> Array:
        x, w, bias, z, scale, shift = inputs
        x *= scale[..., None, None]
        if shift is not None:
            x += shift[..., None, None]
        return self.correlated(x, w, bias, z)


@define(ScaledConvTask)
def scaled_conv(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    scale: Any,
    shift: Any = None,
    before: Activation = None,
    z: Any = None,
    activation: Activation = None,
    out: Any = None,
) -> Any:
    """Return `conv_bias(before(x * scale + shift), ...)`.

    `scale` and `shift` broadcast to (batch, channels): a batch norm, or a squeeze-and-excite gate.
    """
