"""The input windows of a tile of outputs, which GEMM-shaped algorithms unfold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...opkit.types import Array, DType
from .task import ConvTask


def patch_shape(task: ConvTask, outputs: Sequence[int], taps: Sequence[int]) -> list[int]:
    """Return the shape of the padded input that so many outputs and taps read."""
    return [
        (count - 1) * axis.stride + (width - 1) * axis.dilation + 1
        for axis, count, width in zip(task.axes, outputs, taps, strict=True)
    ]


def windows(
    task: ConvTask,
    x: Array,
    outputs: Sequence[slice],
    taps: Sequence[slice],
    dtype: DType,
    zero_point: int = 0,
    channels_last: bool = False,
) -> Array:
    """Return a view (..., channels, *taps, *outputs) of a padded copy of the part of `x`
    (..., channels, *axes) that those taps of those outputs read, less the zero point."""
    rank = len(task.axes)
    counts = [span.stop - span.start for span in (*taps, *outputs)]
    size = patch_shape(task, counts[rank:], counts[:rank])
    source: list[Any] = [...]
    target: list[Any] = [...]
    for axis, output, tap, length in zip(task.axes, outputs, taps, size, strict=True):
        start = output.start * axis.stride + tap.start * axis.dilation - axis.before
        low = max(start, 0)
        high = max(min(start + length, axis.length), low)
        source.append(slice(low, high))
        target.append(slice(low - start, high - start))
    *outer, channels = x.shape[:-rank]
    if channels_last:
        memory = np.zeros((*outer, *size, channels), dtype)
        patch = np.moveaxis(memory, -1, -1 - rank)
    else:
        memory = patch = np.zeros((*outer, channels, *size), dtype)
    inside = patch[*target]
    inside[...] = x[*source]
    if zero_point:
        inside -= zero_point
    steps = (*task.dilation, *task.stride)
    strides = [
        step * unit if count > 1 else 0
        for step, unit, count in zip(steps, patch.strides[-rank:] * 2, counts, strict=True)
    ]
    shape = (*outer, channels, *counts)
    return np.ndarray(shape, dtype, memory, 0, (*patch.strides[:-rank], *strides))
