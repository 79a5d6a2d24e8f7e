"""The reference convolution: direct sums in NumPy, one bounded tile at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backends.cpu import blas
from ...model.algorithm import Config, Plan
from ...opkit.algorithm import Kernel, Reference
from ...opkit.contraction import epilogue, sums
from ...opkit.scales import Scales
from ...opkit.task import remembered
from ...opkit.tiling import Tile, ceil_div, tile_shape, tiles
from ...opkit.types import Array
from .task import ConvTask
from .windows import patch_shape, windows


class ConvReference(Reference[ConvTask]):
    """A tile has five axes of outputs (images, groups, a group's filters, rows, columns) and three
    of terms (a group's channels, kernel rows, kernel columns)."""

    def kernel_workspace(self, task: ConvTask, config: Config) -> int:
        return sums.within_limit(_bytes(task, _tile(task)), task.settings)

    def kernel_estimate(self, task: ConvTask, config: Config) -> float:
        whole, tile = _extents(task), _tile(task)
        n, groups, filters, rows, columns, *terms = tile
        k, dtype = math.prod(terms), sums.working_type(task)
        product = sums.product_seconds(
            n * groups, filters, k, rows * columns, dtype, task.settings.threads
        )
        unfolding = n * groups * k * rows * (8e-9 + columns * dtype.itemsize * 0.08e-9)
        count = math.prod(map(ceil_div, whole, tile))
        return count * (7e-5 + unfolding + product) + task.out.size * 2e-9 + epilogue.estimate(task)

    def bind_kernel(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Kernel:
        whole, sizes = _extents(task), _tile(task)

        def run(x: Array, w: Array, bias: Any, z: Any, out: Array, scales: Scales | None) -> None:
            if not out.size:
                return
            x = x.reshape(task.batch, task.groups, whole[5], task.height, task.width)
            w = w.reshape(task.groups, whole[2], *w.shape[1:])
            for outputs in tiles(whole[:5], sizes[:5]):
                total = _sums(task, x, w, scales, outputs, tiles(whole[5:], sizes[5:]))
                images, groups, filters, rows, columns = outputs
                # Filters are cut only within one group, so a tile's channels are consecutive.
                first = groups.start * whole[2] + filters.start
                tile = images, slice(first, first + total.shape[1]), rows, columns
                epilogue.finish(task, total, bias, z, out, scales, tile)
                del total

        return Kernel(blas.limited(run, task.settings))


def _sums(
    task: ConvTask, x: Array, w: Array, scales: Scales | None, outputs: Tile, terms: Any
) -> Array:
    images, groups, filters, rows, columns = outputs
    n, g, f, height, width = (span.stop - span.start for span in outputs)
    dtype = sums.working_type(task)
    total = np.zeros((n, g, f, height * width), dtype)
    for channels, *taps in terms:
        zero = scales.x_zero if scales else 0
        patch = x[images, groups, channels]
        unfolded = windows(task, patch, (rows, columns), (taps[0], taps[1]), dtype, zero)
        unfolded = np.ascontiguousarray(unfolded).reshape(n, g, -1, height * width)
        weights = w[groups, filters, channels, *taps].astype(dtype, order="C").reshape(g, f, -1)
        if scales:
            weights -= scales.w_zero.reshape(task.groups, -1, 1)[groups, filters]
        total += np.matmul(weights, unfolded)
        del unfolded, weights
    return sums.to_accumulator(total, task.types.accumulator).reshape(n, g * f, height, width)


def _extents(task: ConvTask) -> tuple[int, ...]:
    outputs = task.batch, task.groups, task.filters // task.groups, task.out_height, task.out_width
    return *outputs, *task.w.shape[1:]


def _bytes(task: ConvTask, tile: Sequence[int]) -> int:
    n, groups, filters, rows, columns, channels, kh, kw = tile
    height, width = patch_shape(task, (rows, columns), (kh, kw))
    inputs = channels * (n * (height * width + kh * kw * rows * columns) + filters * kh * kw)
    outputs = n * filters * rows * columns
    return groups * (inputs * sums.working_type(task).itemsize + outputs * sums.bytes_per_sum(task))


@remembered
def _tile(task: ConvTask) -> tuple[int, ...]:
    budget, whole = sums.tile_budget(task.settings), _extents(task)
    # Weights get a third of the budget, so that large ones still leave room for many outputs.
    room = budget // (3 * sums.working_type(task).itemsize)
    some = tile_shape(whole, (5, 2, 6, 7), lambda s: s[2] * math.prod(s[5:]) <= room)
    if some[2] < whole[2]:
        some = (some[0], 1, *some[2:])
    # Images go first, so that each one's arithmetic is the same whatever the batch.
    order = (0, 1, 3, 4, 5, 6, 7, 2)
    return tile_shape(some, order, lambda s: _bytes(task, s) <= budget)
