"""The reference product: `numpy.matmul` on one bounded tile at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...backends.cpu import blas
from ...model.algorithm import Config, Plan
from ...opkit.algorithm import Kernel, Reference
from ...opkit.contraction import epilogue, sums
from ...opkit.scales import Scales
from ...opkit.task import remembered
from ...opkit.tiling import ceil_div, spans, tile_shape, tiles
from ...opkit.types import Array
from .task import MatmulTask


class MatmulReference(Reference[MatmulTask]):
    """A tile's axes are those of the batch, then m, n and k."""

    def kernel_workspace(self, task: MatmulTask, config: Config) -> int:
        return sums.within_limit(_bytes(task, _tile(task)), task.settings)

    def kernel_estimate(self, task: MatmulTask, config: Config) -> float:
        *batch, m, n, k = tile = _tile(task)
        dtype, products = sums.working_type(task), math.prod(batch)
        calls = m if task.settings.batch_invariant else 1
        product = sums.product_seconds(
            products * calls, m // calls, k, n, dtype, task.settings.threads
        )
        half = any(spec.dtype.char == "e" for spec in task.factors)
        copying = products * (m * k + k * n + 2 * m * n) * (2.5e-9 if half else 0.4e-9)
        count = math.prod(map(ceil_div, (*task.out.shape, task.k), tile))
        return count * (2e-5 + product + copying) + epilogue.estimate(task)

    def bind_kernel(self, task: MatmulTask, config: Config, children: Sequence[Plan]) -> Kernel:
        *sizes, depth = _tile(task)
        dtype = sums.working_type(task)
        multiply = sums.by_rows if task.settings.batch_invariant else np.matmul

        def run(a: Array, b: Array, out: Array, scales: Scales | None) -> None:
            if not out.size:
                return
            for tile in tiles(out.shape, sizes):
                *batch, rows, columns = tile
                total = np.zeros(out[tile].shape, dtype)
                for terms in spans(task.k, depth):
                    left = a[*batch, rows, terms].astype(dtype, order="C")
                    right = b[*batch, terms, columns].astype(dtype, order="C")
                    if scales:
                        left -= scales.x_zero
                        right -= scales.w_zero[columns]
                    total += multiply(left, right)
                    del left, right
                total = sums.to_accumulator(total, task.types.accumulator)
                epilogue.finish(task, total, None, None, out, scales, tile)
                del total

        return Kernel(blas.limited(run, task.settings))


def _bytes(task: MatmulTask, tile: Sequence[int]) -> int:
    *batch, m, n, k = tile
    factors = (m + n) * k * sums.working_type(task).itemsize
    return math.prod(batch) * (factors + m * n * sums.bytes_per_sum(task))


@remembered
def _tile(task: MatmulTask) -> tuple[int, ...]:
    budget, rank = sums.tile_budget(task.settings), len(task.batch)
    # Halving the longest side keeps a tile near a cube, which has the most work for its size.
    apart = task.settings.batch_invariant  # Rows are then cut like a batch, and no other side.
    sides = [max(side, 1) for side in (1 if apart else task.m, task.n, task.k)]
    while _bytes(task, sides) > budget:
        longest = sides.index(max(sides))
        sides[longest] = ceil_div(sides[longest], 2)
    whole = (*task.batch, task.m if apart else sides[0], *sides[1:])
    order = range(rank + 1)
    return tile_shape(whole, order, lambda s: _bytes(task, s) <= budget)
