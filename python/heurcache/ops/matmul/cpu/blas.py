"""NumPy's own matmul, which calls its BLAS for floats."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....backends.cpu import blas
from ....model.algorithm import Config, Plan
from ....model.specs import TensorSpec
from ....opkit.algorithm import BuiltinAlgorithm, Kernel
from ....opkit.contraction import sums
from ....opkit.task import compact, dense
from ....opkit.tiling import tile_shape, tiles
from ....opkit.types import Array
from ..task import MatmulTask

# Products times their bytes that one thread does in about 0.2 s. A piece is never so narrow that
# packing its factors again would cost much, and a shallow product is bound by writing its result.
_PIECE = 1 << 35
_LEAST_SIDE = 256
_LEAST_DEPTH = 64


class Blas(BuiltinAlgorithm[MatmulTask]):
    name = "blas"
    accumulators = sums.BLAS_TYPES
    # Under that setting it goes row by row.
    batch_invariant = True

    def stage(self, task: MatmulTask, config: Config) -> MatmulTask:
        task = task.plain()
        if task.settings.batch_invariant:
            task = task.replace(a=dense(task.a), out=dense(task.out))
        return task.replace(a=for_blas(task.a), b=for_blas(task.b), out=for_blas(task.out))

    def kernel_estimate(self, task: MatmulTask, config: Config) -> float:
        dtype, threads = task.types.accumulator, task.settings.threads
        if task.settings.batch_invariant:
            return sums.product_seconds(task.count * task.m, 1, task.k, task.n, dtype, threads)
        return sums.product_seconds(task.count, task.m, task.k, task.n, dtype, threads)

    def bind_kernel(self, task: MatmulTask, config: Config, children: Sequence[Plan]) -> Kernel:
        if task.settings.batch_invariant:
            rows = blas.limited(sums.by_rows, task.settings)
            return Kernel(lambda a, b, out, scales: rows(a, b, out))
        product = multiplier(task)
        multiply = blas.limited(product, task.settings, tiny=task.m * task.k * task.n <= 8192)
        ufunc = multiply if product is np.matmul else None
        return Kernel(lambda a, b, out, scales: multiply(a, b, out), ufunc=ufunc)


def multiplier(task: MatmulTask) -> Callable[..., Any]:
    """Return `np.matmul`, or for a long product one in pieces, between which Ctrl-C is noticed."""
    dtype = task.a.dtype
    cost = max(task.k, _LEAST_DEPTH) * dtype.itemsize * (2 if dtype.kind == "c" else 1)
    outputs = _PIECE * task.settings.threads // cost
    if task.out.size <= outputs:
        return np.matmul
    side, shape = max(math.isqrt(outputs), _LEAST_SIDE), task.out.shape
    rows = min(task.m, max(side, outputs // task.n))
    columns = min(task.n, max(side, outputs // rows))
    batch = tile_shape(
        shape[:-2], range(len(shape) - 2), lambda s: math.prod(s) * rows * columns <= outputs
    )

    def in_pieces(a: Array, b: Array, out: Array) -> Array:
        a, b = (np.broadcast_to(each, (*shape[:-2], *each.shape[-2:])) for each in (a, b))
        for *some, top, left in tiles(shape, (*batch, rows, columns)):
            np.matmul(a[*some, top], b[*some, :, left], out[*some, top, left])
        return out

    return in_pieces


def for_blas(spec: TensorSpec) -> TensorSpec:
    """Return the spec if BLAS can take its matrices, else that of a copy. Left to itself, NumPy
    would make an uncounted copy or run a slow loop, depending on its version."""
    (rows, columns), (row, column), size = spec.shape[-2:], spec.strides[-2:], spec.dtype.itemsize
    if rows == 1 or columns == 1:
        fits = rows * columns == 1 or (column if rows == 1 else row) > 0
    else:
        fits = (column == size and row >= columns * size) or (row == size and column >= rows * size)
    return spec if fits else compact(spec, spec.dtype, 2)
