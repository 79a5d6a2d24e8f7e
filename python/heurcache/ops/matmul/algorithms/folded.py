"""A batch of products that share `b` is one product with more rows, for any other algorithm."""

from __future__ import annotations

from collections.abc import Sequence

from ....algorithm import Choice, Config
from ....problem import Problem, TensorSpec
from ... import sums
from ...algorithm import BuiltinAlgorithm, Kernel
from ...task import dense, view
from ..task import MatmulTask


class Folded(BuiltinAlgorithm[MatmulTask]):
    name = "folded"
    # The native kernels, which take the other types, fold by themselves.
    accumulators = sums.BLAS_TYPES

    def stage(self, task: MatmulTask, config: Config) -> MatmulTask:
        if self.objection(task, config):
            return task
        task = task.plain()
        return task.replace(a=dense(task.a), out=dense(task.out))

    def objection(self, task: MatmulTask, config: Config) -> str | None:
        strides = task.b.strides[:-2]
        shared = all(size == 1 or not step for size, step in zip(task.batch, strides, strict=True))
        return None if task.count > 1 and shared else "needs a batch that shares one b"

    def parts(self, task: MatmulTask, config: Config) -> Sequence[Problem]:
        from ..operator import matmul  # It is what loads this file.

        b = view(task.b, task.b.shape[-2:], task.b.strides[-2:])
        return [matmul.problem(_stacked(task.a), b, out=_stacked(task.out))]

    def seconds(self, task: MatmulTask, config: Config) -> float:
        rows, dtype = task.count * task.m, task.types.accumulator
        return 4e-6 + sums.product_seconds(1, rows, task.k, task.n, dtype, task.settings.threads)

    def make(self, task: MatmulTask, config: Config, children: Sequence[Choice]) -> Kernel:
        multiply, first, k, n = children[0].runner, (0,) * len(task.batch), task.k, task.n
        return Kernel(
            lambda a, b, out, scales: multiply(
                a.reshape(-1, k), b[first], False, False, None, out.reshape(-1, n)
            )
        )


def _stacked(spec: TensorSpec) -> TensorSpec:
    columns, size = spec.shape[-1], spec.dtype.itemsize
    return view(spec, (spec.size // columns, columns), (columns * size, size))
