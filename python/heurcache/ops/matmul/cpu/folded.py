"""A batch of products that share `b` is one product with more rows, for any other algorithm."""

from __future__ import annotations

from collections.abc import Sequence

from ....model.algorithm import Config, Plan
from ....model.problem import Problem
from ....model.specs import TensorSpec
from ....opkit.algorithm import BuiltinAlgorithm, Kernel
from ....opkit.contraction import sums
from ....opkit.task import dense, view
from ..task import MatmulTask


class Folded(BuiltinAlgorithm[MatmulTask]):
    name = "folded"
    # The native kernels, which take the other types, fold by themselves.
    accumulators = sums.BLAS_TYPES

    def stage(self, task: MatmulTask, config: Config) -> MatmulTask:
        if self.kernel_refusal(task, config):
            return task
        task = task.plain()
        return task.replace(a=dense(task.a), out=dense(task.out))

    def kernel_refusal(self, task: MatmulTask, config: Config) -> str | None:
        strides = task.b.strides[:-2]
        shared = all(size == 1 or not step for size, step in zip(task.batch, strides, strict=True))
        return None if task.count > 1 and shared else "needs a batch that shares one b"

    def kernel_children(self, task: MatmulTask, config: Config) -> Sequence[Problem]:
        matmul = task.problem.owner.operator
        b = view(task.b, task.b.shape[-2:], task.b.strides[-2:])
        return [matmul.problem(_stacked(task.a), b, out=_stacked(task.out))]

    def kernel_estimate(self, task: MatmulTask, config: Config) -> float:
        rows, dtype = task.count * task.m, task.types.accumulator
        return 4e-6 + sums.product_seconds(1, rows, task.k, task.n, dtype, task.settings.threads)

    def bind_kernel(self, task: MatmulTask, config: Config, children: Sequence[Plan]) -> Kernel:
        multiply, first, k, n = children[0].runner, (0,) * len(task.batch), task.k, task.n
        return Kernel(
            lambda a, b, out, scales: multiply(
                a.reshape(-1, k), b[first], False, False, None, out.reshape(-1, n)
            )
        )


def _stacked(spec: TensorSpec) -> TensorSpec:
    columns, size = spec.shape[-1], spec.dtype.itemsize
    return view(spec, (spec.size // columns, columns), (columns * size, size))
