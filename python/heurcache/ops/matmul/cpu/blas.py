"""NumPy's own matmul, which calls its BLAS for floats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....backends.cpu import blas
from ....model.algorithm import Config, Plan
from ....model.specs import TensorSpec
from ....opkit.algorithm import BuiltinAlgorithm, Kernel
from ....opkit.contraction import sums
from ....opkit.task import compact, dense
from ..task import MatmulTask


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
        multiply = blas.limited(np.matmul, task.settings)
        return Kernel(lambda a, b, out, scales: multiply(a, b, out), ufunc=multiply)


def for_blas(spec: TensorSpec) -> TensorSpec:
    """Return the spec if BLAS can take its matrices, else that of a copy. Left to itself, NumPy
    would make an uncounted copy or run a slow loop, depending on its version."""
    (rows, columns), (row, column), size = spec.shape[-2:], spec.strides[-2:], spec.dtype.itemsize
    if rows == 1 or columns == 1:
        fits = rows * columns == 1 or (column if rows == 1 else row) > 0
    else:
        fits = (column == size and row >= columns * size) or (row == size and column >= rows * size)
    return spec if fits else compact(spec, spec.dtype, 2)
