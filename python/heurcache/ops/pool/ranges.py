"""The private operators for average and adaptive pooling, as PyTorch defines them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ...model.specs import TensorSpec
from ...opkit import arguments
from ...opkit.formula import FormulaTask, Reader, define, roles, with_rank
from ...opkit.geometry import per_axis
from ...opkit.tiling import ceil_div
from ...opkit.types import Array
from .operator import read_axes


class AverageTask(FormulaTask):
    """`x` and `out` are (batch, channels, height, width). The attributes are those of
    `RangePoolProblem`."""

    roles = roles("x")
    native_operator = "range_pool"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        axes = read_axes(
            reader.operator, _image(reader).shape[-2:], {"dilation": 1, **reader.values}
        )
        divisor = reader.values["divisor"]
        if divisor is not None and not (arguments.is_integer(divisor) and 0 < abs(divisor) < 2**63):
            raise reader.bad("divisor", "None, or an int other than 0")
        _, window, stride, _, padding, _ = zip(*axes, strict=True)
        return cls.of_size(
            reader,
            [axis.outputs for axis in axes],
            window=window,
            stride=stride,
            padding=padding,
            divisor=int(divisor or 0),
            counts_padding=reader.flag("count_include_pad"),
        )

    @classmethod
    def of_size(cls, reader: Reader, size: Sequence[int], **attributes: Any) -> Self:
        specs = reader.first, reader.result((*reader.first.shape[:-2], *size))
        return cls.of(reader, [with_rank(s, 4, in_front=True) for s in specs], [0, 1], **attributes)

    def window(self, axis: int, result: int, length: int) -> tuple[int, int]:
        """Return where a result's window starts and ends, with its padding."""
        taps, stride, padding = (
            self.attributes[n][axis - 2] for n in ("window", "stride", "padding")
        )
        start = result * stride - padding
        return start, min(start + taps, length + padding)

    def formula(self, *inputs: Any) -> Array:
        x, given = inputs[0], self.attributes
        for axis in (2, 3):
            length, parts = x.shape[axis], []
            for result in range(self.out.shape[axis]):
                start, end = self.window(axis, result, length)
                part = x.take(range(max(start, 0), min(end, length)), axis)
                count = end - start if given.get("counts_padding") else part.shape[axis]
                count = 1 if given.get("divisor") else count
                parts.append(part.max(axis) if given.get("maximum") else part.sum(axis) / count)
            x = np.stack(parts, axis)
        return x / (given.get("divisor") or 1)  # type: ignore[no-any-return]


class AdaptiveAverageTask(AverageTask):
    maximum = False

    @classmethod
    def read(cls, reader: Reader) -> Self:
        _image(reader)
        size = per_axis(reader.operator, "size", reader.values["size"], 2)
        return cls.of_size(reader, size, maximum=cls.maximum)

    def window(self, axis: int, result: int, length: int) -> tuple[int, int]:
        results = self.out.shape[axis]
        return result * length // results, ceil_div((result + 1) * length, results)


class AdaptiveMaximumTask(AdaptiveAverageTask):
    maximum = True


def _image(reader: Reader) -> TensorSpec:
    x = reader.array("x", (3, 4))
    if 0 in x.shape[-2:]:
        raise reader.bad("x", "one with some pixels")
    return x


@define(AverageTask)
def avg_pool2d(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    *,
    out: Any = None,
) -> Any:
    """Return the mean of each window."""


@define(AdaptiveAverageTask)
def adaptive_avg_pool2d(x: Any, size: Any, *, out: Any = None) -> Any:
    """Return the means of windows that divide the image into a grid of that size."""


@define(AdaptiveMaximumTask)
def adaptive_max_pool2d(x: Any, size: Any, *, out: Any = None) -> Any:
    """Return the maxima of windows that divide the image into a grid of that size."""
