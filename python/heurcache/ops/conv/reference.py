"""The reference convolution: direct sums in NumPy, one bounded tile at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...backends.cpu import blas
from ...model.algorithm import Config, Plan
from ...opkit.algorithm import Kernel, Reference
from ...opkit.contraction import epilogue, sums
from ...opkit.scales import Scales
from ...opkit.tiling import Tile, ceil_div, tile_shape, tiles
from ...opkit.types import Array
from .task import ConvTask
from .windows import patch_shape, windows


class ConvReference(Reference[ConvTask]):
    """A tile has axes of outputs (images, groups, a group's filters, then the result's other axes)
    and axes of terms (a group's channels, then the kernel's axes)."""

    def kernel_workspace(self, task: ConvTask, config: Config) -> int:
        return sums.within_limit(self._bytes(task, self._tile(task)), task.settings)

    def kernel_estimate(self, task: ConvTask, config: Config) -> float:
        whole, tile, split = _extents(task), self._tile(task), task.out.ndim + 1
        n, groups, filters, *lines, columns = tile[:split]
        k, rows, dtype = math.prod(tile[split:]), math.prod(lines), sums.working_type(task)
        product = sums.product_seconds(
            n * groups, filters, k, rows * columns, dtype, task.settings.threads
        )
        unfolding = n * groups * k * rows * (8e-9 + columns * dtype.itemsize * 0.08e-9)
        count = math.prod(map(ceil_div, whole, tile))
        return count * (7e-5 + unfolding + product) + task.out.size * 2e-9 + epilogue.estimate(task)

    def bind_kernel(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Kernel:
        whole, sizes, split = _extents(task), self._tile(task), task.out.ndim + 1

        def run(x: Array, w: Array, bias: Any, z: Any, out: Array, scales: Scales | None) -> None:
            if not out.size:
                return
            x = x.reshape(task.batch, task.groups, whole[split], *x.shape[2:])
            w = w.reshape(task.groups, len(w) // task.groups, *w.shape[1:])
            for outputs in tiles(whole[:split], sizes[:split]):
                shape = [span.stop - span.start for span in outputs]
                total = np.zeros(shape, sums.working_type(task))
                self._add(task, x, w, scales, total, outputs, tiles(whole[split:], sizes[split:]))
                total = sums.to_accumulator(total, task.types.accumulator)
                total = total.reshape(shape[0], -1, *shape[3:])
                images, groups, filters, *places = outputs
                # Filters are cut only within one group, so a tile's channels are consecutive.
                first = groups.start * whole[2] + filters.start
                tile = images, slice(first, first + total.shape[1]), *places
                epilogue.finish(task, total, bias, z, out, scales, tile)
                del total

        return Kernel(blas.limited(run, task.settings))

    def _add(
        self,
        task: ConvTask,
        x: Array,
        w: Array,
        scales: Scales | None,
        total: Array,
        outputs: Tile,
        terms: Iterable[Tile],
    ) -> None:
        """Add the terms to one tile's `total`. The factors have an axis for the groups."""
        images, groups, filters, *places = outputs
        n, g, f = total.shape[:3]
        total = total.reshape(n, g, f, -1)
        for channels, *taps in terms:
            zero = scales.x_zero if scales else 0
            unfolded = windows(task, x[images, groups, channels], places, taps, total.dtype, zero)
            unfolded = np.ascontiguousarray(unfolded).reshape(n, g, -1, total.shape[-1])
            weights = w[groups, filters, channels, *taps].astype(total.dtype, order="C")
            weights = weights.reshape(g, f, -1)
            if scales:
                weights -= scales.w_zero.reshape(task.groups, -1, 1)[groups, filters]
            total += np.matmul(weights, unfolded)
            del unfolded, weights

    def _inputs(self, task: ConvTask, places: Sequence[int], taps: Sequence[int]) -> int:
        """Return the elements that `_add` holds for one channel of one image."""
        return math.prod(patch_shape(task, places, taps)) + math.prod(taps) * math.prod(places)

    def _bytes(self, task: ConvTask, tile: Sequence[int]) -> int:
        n, groups, filters, *places = tile[: task.out.ndim + 1]
        channels, *taps = tile[task.out.ndim + 1 :]
        inputs = channels * (n * self._inputs(task, places, taps) + filters * math.prod(taps))
        outputs = n * filters * math.prod(places) * sums.bytes_per_sum(task)
        return groups * (inputs * sums.working_type(task).itemsize + outputs)

    def _tile(self, task: ConvTask) -> tuple[int, ...]:
        return task.once(self, lambda: self._choose_tile(task))

    def _choose_tile(self, task: ConvTask) -> tuple[int, ...]:
        budget, whole, split = sums.tile_budget(task.settings), _extents(task), task.out.ndim + 1
        # Weights get a third of the budget, so that large ones still leave room for many outputs.
        room = budget // (3 * sums.working_type(task).itemsize)
        order = split, 2, *range(split + 1, len(whole))
        some = tile_shape(whole, order, lambda s: s[2] * math.prod(s[split:]) <= room)
        if some[2] < whole[2]:
            some = (some[0], 1, *some[2:])
        # Images go first, so that each one's arithmetic is the same whatever the batch.
        order = 0, 1, *range(3, len(whole)), 2
        return tile_shape(some, order, lambda s: self._bytes(task, s) <= budget)


def _extents(task: ConvTask) -> tuple[int, ...]:
    outputs = task.batch, task.groups, task.filters // task.groups, *task.out.shape[2:]
    return *outputs, task.channels // task.groups, *task.kernel
