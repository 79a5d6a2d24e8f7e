"""A filter's windows and rounding in NumPy, for the reference and for checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...opkit.tiling import Tile
from ...opkit.types import Array, DType

# In the order of the native kernels' numbers.
BORDERS = ("reflect", "constant", "nearest", "mirror", "wrap")

# A sum this close below a whole number, relatively, is truncated to that number.
_TRUNCATION_SLACK = 2.0**-44


class Window(NamedTuple):
    """One axis of a filter."""

    taps: int = 0
    # The first window starts this many elements ahead of the input.
    before: int = 0
    border: str = "nearest"
    # Where its factor lies in a separable kernel.
    start: int = 0

    def places(self, outputs: slice, length: int) -> Array:
        """Return the indices that these outputs read, with -1 for `cval`."""
        places: Array = np.arange(outputs.start, outputs.stop + max(self.taps - 1, 0)) - self.before
        if self.border == "constant":
            return np.where((places < 0) | (places >= length), -1, places)
        if self.border == "nearest" or length == 1:
            return places.clip(0, length - 1)
        if self.border == "wrap":
            return np.remainder(places, length)
        repeats = self.border == "reflect"  # Whether the edge element appears twice.
        period = 2 * (length - 1 + repeats)
        places %= period
        return np.where(places < length, places, period - repeats - places)


def patch(
    x: Array, windows: Sequence[Window], tile: Tile, cval: Any, dtype: DType
) -> tuple[Array, Array]:
    """Return a copy of what a tile of outputs reads, and where that is `cval`."""
    index = np.ix_(*map(Window.places, windows, tile, x.shape))
    values = x[index].astype(dtype, copy=False)
    outside = np.zeros(values.shape, bool)
    for places in index:
        outside |= places < 0
    values[outside] = cval
    return values, outside


def factors(kernel: Array, windows: Sequence[Window]) -> list[Array]:
    """Return a separable kernel's factors, each with the input's rank."""
    return [
        kernel[window.start :][: window.taps].reshape(
            [-1 if other == axis else 1 for other in range(len(windows))]
        )
        for axis, window in enumerate(windows)
        if window.taps
    ]


def kernel_for(kernel: Array, windows: Sequence[Window], tile: Tile) -> Array:
    """Return the part of a full kernel that a tile of outputs uses."""
    return kernel[
        tuple(
            slice(None) if window.taps else span if stride else slice(1)
            for window, span, stride in zip(windows, tile, kernel.strides, strict=True)
        )
    ]


def to_result(sums: Array, dtype: DType, truncates: bool) -> Array:
    """Convert sums, which may be Python's integers. A NaN gives an integer 0."""
    if dtype.kind not in "biu":
        return sums.astype(dtype)
    stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    if sums.dtype.kind == "f":
        sums = sums.astype(np.promote_types(sums.dtype, np.float64))
        slack = np.clip(sums * _TRUNCATION_SLACK, -0.5, 0.5)
        sums = np.trunc(sums + slack * (sums % 1 != 0)) if truncates else np.rint(sums)
        sums[np.isnan(sums) | (truncates & ((sums < -(2.0**63)) | (sums >= 2.0**64)))] = 0
        if truncates:
            sums = np.where(sums >= 2.0**63, sums - 2.0**64, sums).astype(np.int64)
    if truncates:
        return sums.astype(stored).astype(dtype)
    least, most = np.iinfo(stored).min, np.iinfo(stored).max
    result = np.where((sums > least) & (sums < most), sums, 0).astype(stored)
    result[sums <= least], result[sums >= most] = least, most
    return result.astype(dtype)
