"""The private operators `resize` and `pad`, as PyTorch defines them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ...opkit import arguments
from ...opkit.formula import FormulaTask, Reader, define, roles
from ...opkit.geometry import per_axis
from ...opkit.types import Array

_RESIZE_MODES = ("nearest", "nearest-exact", "bilinear")
# In the order of the native kernel's `PadMode`, with NumPy's names.
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class ResizeTask(FormulaTask):
    roles = roles("x")
    native_operator = "resize"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        x = reader.array("x", (4,))
        if 0 in x.shape[2:]:
            raise reader.bad("x", "one with some pixels")
        size = per_axis(reader.operator, "size", reader.values["size"], 2)
        mode = _RESIZE_MODES[reader.one_of("mode", _RESIZE_MODES)]
        linear, aligned = mode == "bilinear", reader.flag("align_corners")
        if aligned and not linear:
            raise reader.bad("align_corners", "False unless the mode is 'bilinear'")
        steps = []
        for old, new, scale in zip(x.shape[2:], size, _scales(reader), strict=True):
            if aligned:
                steps.append((old - 1) / (new - 1) if new > 1 else 0.0)
            else:
                steps.append(1 / scale if scale and not (linear and old == new) else old / new)
        centre = 0.0 if aligned or mode == "nearest" else 0.5
        views = [x, reader.result((*x.shape[:2], *size))]
        return cls.of(
            reader,
            views,
            [0, 1],
            row_step=steps[0],
            column_step=steps[1],
            centre=centre,
            linear=linear,
        )

    def formula(self, *inputs: Any) -> Array:
        x: Array = inputs[0]
        # Which pixel is nearest depends on how its place is rounded.
        real, linear = self.types.accumulator.type, self.attributes["linear"]
        centre = real(self.attributes["centre"])
        for axis, name in ((3, "column_step"), (2, "row_step")):
            step, last, size = real(self.attributes[name]), x.shape[axis] - 1, self.out.shape[axis]
            places = np.maximum((np.arange(size, dtype=real) + centre) * step - centre * linear, 0)
            first = np.minimum(places, last).astype(np.intp)
            if linear:
                second = first if step == 1 and size == last + 1 else np.minimum(first + 1, last)
                weight = np.minimum(places - first, 1).reshape(-1, *[1] * (3 - axis))
                x = x.take(first, axis) * (1 - weight) + x.take(second, axis) * weight
            else:
                x = x.take(first, axis)
        return x


def _scales(reader: Reader) -> Sequence[float | None]:
    scales = reader.values["scales"]
    if scales is None:
        return None, None
    pair = isinstance(scales, tuple | list) and len(scales) == 2
    if not pair or not all(arguments.is_real(s) and 1e-9 < s < 1e9 for s in scales):
        raise reader.bad("scales", "None, or a pair of positive numbers")
    return [float(scale) for scale in scales]


class PadTask(FormulaTask):
    roles = roles("x")
    native_operator = "pad"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        x, given = reader.array("x", range(1, 9)), reader.values["widths"]
        allowed = f"{x.ndim} pairs (before, after) of ints from 0 up"
        if not isinstance(given, tuple | list) or len(given) != x.ndim:
            raise reader.bad("widths", allowed)
        widths = [
            per_axis(reader.operator, "widths", pair, 2, 0, whole=given, allowed=allowed)
            for pair in given
        ]
        mode = reader.one_of("mode", tuple(_PAD_MODES))
        if mode and any(
            size == 0 and any(pair) for size, pair in zip(x.shape, widths, strict=True)
        ):
            raise reader.bad("mode", "'constant' to pad an empty axis")
        out = reader.result([size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)])
        separate = [axis for axis, pair in enumerate(widths) if not any(pair)]
        before = [pair[0] for pair in widths]
        return cls.of(
            reader, [x, out], separate, before=before, mode=mode, value=reader.real("value")
        )

    def formula(self, *inputs: Any) -> Array:
        sizes = zip(
            self.attributes["before"], self.sources["x"].given.shape, self.out.shape, strict=True
        )
        widths = [(before, new - old - before) for before, old, new in sizes]
        mode: Any = tuple(_PAD_MODES.values())[self.attributes["mode"]]
        extra = {"constant_values": self.attributes["value"]} if mode == "constant" else {}
        return np.pad(inputs[0], widths, mode, **extra)


@define(ResizeTask)
def resize(
    x: Any,
    size: Any,
    mode: str = "nearest",
    align_corners: bool = False,
    scales: Any = None,
    *,
    out: Any = None,
) -> Any:
    """As `torch.nn.functional.interpolate`. `scales` is its `scale_factor`, if that gave `size`."""


@define(PadTask)
def pad(x: Any, widths: Any, mode: str = "constant", value: float = 0.0, *, out: Any = None) -> Any:
    """Return `x` with (before, after) more elements on each axis. The modes are PyTorch's."""
