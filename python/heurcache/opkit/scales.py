"""The scales and zero points of one quantised call, in the form that kernels take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..model.errors import bad_argument
from .quantised import QuantType

if TYPE_CHECKING:
    from .contraction.task import ContractionTask

# A bias scale that was worked out in float32 is a few roundings away from the exact product.
_SCALE_TOLERANCE = 1e-6
_LARGEST_FLOAT32 = 3.4e38


class Scales:
    """`block` is an int32 array that holds, for K output channels and with floats as their bits:

        x_zero, z_zero, out_zero, 0, w_zero[K], multiplier[K], z_multiplier[K], out_scale[K]

    In matmul, x is `a` and w is `b`. The epilogue, with each float32 operation rounded by itself:

        acc = Σ (x − x_zero)(w − w_zero) + bias + (z if it is int32)    in int32, wrapping
        t = float32(acc) × multiplier
        t = t + float32(z − z_zero) × z_multiplier                      if z has 4 or 8 bits
        t = max(t, 0), or activation(t × out_scale) / out_scale
        out = clip(rint(t) + out_zero)                                  to the storage's range

    Without requantisation, a narrow `z`, a sigmoid or an hswish, `out` is acc or max(acc, 0).
    """

    def __init__(
        self, operator: str, task: ContractionTask, qtypes: Mapping[str, QuantType | None]
    ) -> None:
        """`qtypes` has the type of each operand, and `"out_dtype"`; None for what has none."""
        self.qtypes = qtypes
        channels = task.out.shape[task.channel_axis]
        for name, qtype in qtypes.items():
            if qtype and qtype._channels() not in (None, channels):
                allowed = f"1, or {channels}: one for each output channel"
                raise bad_argument(
                    operator, f"{name}'s number of scales", qtype._channels(), allowed
                )
        x, w = qtypes[task.operands[0]], qtypes[task.operands[1]]
        assert x and w
        z, out = qtypes.get("z"), qtypes.get("out")
        product = x.scale * w.scale
        for name in ("bias", "z"):
            if (addend := qtypes.get(name)) and addend.storage == "int32":
                _check_scale(operator, name, addend, product, "the product of the operands' scales")

        # The type of the result. A dequantised one counts as having a scale of 1.
        self.result = qtypes["out_dtype"] or QuantType(
            "int32", 1.0 if task.types.dequantised else product
        )
        scale = self.result.scale
        if out and out is not self.result:
            _check_scale(operator, "out", out, scale, "the result's scale")
            if np.any(out.zero_point != self.result.zero_point):
                allowed = f"the result's, {self.result.zero_point}"
                raise bad_argument(operator, "out's zero point", out.zero_point, allowed)

        self.x_zero: int = x.zero_point
        self.z_zero: int = z.zero_point if z and z.storage != "int32" else 0
        self.out_zero: int = self.result.zero_point
        self.block = np.zeros(4 + 4 * channels, np.int32)
        self.block[:3] = self.x_zero, self.z_zero, self.out_zero
        rows = self.block[4:].reshape(4, channels)
        self.w_zero = rows[0]
        self.multiplier, self.z_multiplier, self.out_scale = rows[1:].view(np.float32)
        self.w_zero[:] = w.zero_point
        ratios = product / scale, z.scale / scale if z else 0, scale
        if max(r.max() if isinstance(r, np.ndarray) else r for r in ratios) > _LARGEST_FLOAT32:
            allowed = "one whose ratios to the operands' scales fit float32"
            raise bad_argument(operator, "the result's scale", scale, allowed)
        self.multiplier[:], self.z_multiplier[:], self.out_scale[:] = ratios


def _check_scale(operator: str, name: str, qtype: QuantType, scale: Any, meaning: str) -> None:
    if np.any(np.abs(qtype.scale - scale) > _SCALE_TOLERANCE * scale):
        raise bad_argument(operator, f"{name}'s scale", qtype.scale, f"{meaning}, {scale}")
