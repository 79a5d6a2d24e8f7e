"""Integer products through floating-point BLAS, where every sum is small enough to be exact."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....backends.cpu import blas
from ....model.algorithm import Config, Plan
from ....model.errors import Decline
from ....opkit.algorithm import BuiltinAlgorithm, Kernel
from ....opkit.contraction import sums
from ....opkit.memory import distinct
from ....opkit.task import compact, footprint
from ....opkit.types import FLOAT32, FLOAT64, Array, DType
from ..task import MatmulTask
from .blas import multiplier

# A float holds every integer up to these.
_EXACT = {FLOAT32: 2**24, FLOAT64: 2**53}


class ExactBlas(BuiltinAlgorithm[MatmulTask]):
    name = "exact_blas"
    batch_invariant = True

    def stage(self, task: MatmulTask, config: Config) -> MatmulTask:
        if self.kernel_refusal(task, config):
            return task
        dtype = _float_for(task)
        staged = task.plain()
        return staged.replace(a=compact(task.a, dtype, 2), b=compact(task.b, dtype, 2))

    def kernel_refusal(self, task: MatmulTask, config: Config) -> str | None:
        return None if task.types.accumulator.kind in "iu" else "needs integers"

    def kernel_workspace(self, task: MatmulTask, config: Config) -> int:
        return task.out.size * (task.a.dtype.itemsize + 8)

    def kernel_estimate(self, task: MatmulTask, config: Config) -> float:
        dtype, threads = task.a.dtype, task.settings.threads
        product = sums.product_seconds(task.count, task.m, task.k, task.n, dtype, threads)
        scans = 0 if _bounded(task) else 1e-5 + (footprint(task.a) + footprint(task.b)) * 0.05e-9
        return 1e-5 + product + scans + task.out.size * 1.5e-9

    def bind_kernel(self, task: MatmulTask, config: Config, children: Sequence[Plan]) -> Kernel:
        bounded, once = _bounded(task), (distinct(task.a), distinct(task.b))
        multiply = multiplier(task)

        def run(a: Array, b: Array, out: Array, scales: Any) -> None:
            if not bounded and _size(a[once[0]]) * _size(b[once[1]]) * task.k >= _EXACT[FLOAT64]:
                raise Decline("the sums might not be exact in float64")
            products = multiply(a, b, np.empty(out.shape, a.dtype))
            # Going through int64 makes an overflow wrap.
            np.copyto(out, products.astype(np.int64), casting="unsafe")

        return Kernel(blas.limited(run, task.settings))


def _largest_sum(task: MatmulTask) -> int:
    """Return the most that a sum of factors of the caller's types can come to."""
    largest = task.k
    for name in "ab":
        dtype = task.sources[name].given.dtype
        largest *= 1 if dtype.kind == "b" else max(np.iinfo(dtype).max, -np.iinfo(dtype).min)
    return largest


def _bounded(task: MatmulTask) -> bool:
    return _largest_sum(task) <= _EXACT[FLOAT64]


def _float_for(task: MatmulTask) -> DType:
    return FLOAT32 if _largest_sum(task) <= _EXACT[FLOAT32] else FLOAT64


def _size(array: Array) -> int:
    return max(int(array.max()), -int(array.min()))
