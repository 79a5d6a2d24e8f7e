"""The input windows of a tile of outputs, which GEMM-shaped algorithms unfold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...opkit.types import Array, DType
from .task import ConvTask, Pair


def patch_shape(task: ConvTask, outputs: Sequence[int], taps: Sequence[int]) -> Pair:
    """Return the height and width of the padded input that so many outputs and taps read."""
    height, width = (
        (outputs[axis] - 1) * task.stride[axis] + (taps[axis] - 1) * task.dilation[axis] + 1
        for axis in (0, 1)
    )
    return height, width


def windows(
    task: ConvTask,
    x: Array,
    outputs: tuple[slice, slice],
    taps: tuple[slice, slice],
    dtype: DType,
    zero_point: int = 0,
    channels_last: bool = False,
) -> Array:
    """Return a view (..., channels, kh, kw, rows, columns) of a padded copy of the part of `x`
    (..., channels, height, width) that those taps of those outputs read, less the zero point."""
    counts = [span.stop - span.start for span in (*taps, *outputs)]
    size = patch_shape(task, (counts[2], counts[3]), (counts[0], counts[1]))
    source, target = [], []
    for axis in (0, 1):
        start = outputs[axis].start * task.stride[axis] + taps[axis].start * task.dilation[axis]
        start -= task.padding[axis][0]
        low = max(start, 0)
        high = max(min(start + size[axis], x.shape[axis - 2]), low)
        source.append(slice(low, high))
        target.append(slice(low - start, high - start))
    if channels_last:
        memory = np.zeros((*x.shape[:-3], *size, x.shape[-3]), dtype)
        patch = np.moveaxis(memory, -1, -3)
    else:
        memory = patch = np.zeros((*x.shape[:-2], *size), dtype)
    inside = patch[..., target[0], target[1]]
    inside[...] = x[..., source[0], source[1]]
    if zero_point:
        inside -= zero_point
    *leading, row, column = patch.strides
    steps = (*task.dilation, *task.stride)
    strides = [
        step * unit if count > 1 else 0
        for step, unit, count in zip(steps, (row, column) * 2, counts, strict=True)
    ]
    return np.ndarray((*x.shape[:-2], *counts), dtype, memory, 0, (*leading, *strides))
