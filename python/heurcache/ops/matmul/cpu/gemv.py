"""A matrix times a vector, or a vector times a matrix, read in place."""

from ....model.algorithm import Config
from ....opkit.task import compact
from ..task import MatmulTask
from ._native import NativeMatmul, order_matters, with_dense_rows


class Gemv(NativeMatmul):
    name = "gemv"

    def stage(self, task: MatmulTask, config: Config) -> MatmulTask:
        task = super().stage(task, config)
        if not order_matters(task):
            return task
        b = task.b
        dense = task.k == 1 or b.strides[-2] == b.dtype.itemsize
        return task.replace(a=with_dense_rows(task.a), b=b if dense else compact(b, b.dtype, 2))

    def kernel_refusal(self, task: MatmulTask, config: Config) -> str | None:
        if order_matters(task) and task.n > 1:
            return "under batch_invariant, b must be a vector"
        return super().kernel_refusal(task, config)
