"""Many small products, with the loop over the batch inside the kernel and nothing packed."""

from ....model.algorithm import Config
from ....opkit.types import FLOAT32, FLOAT64
from ..task import MatmulTask
from ._native import NativeMatmul, order_matters, with_dense_rows


class Tiny(NativeMatmul):
    name = "tiny"
    version = "2"
    accumulators = (FLOAT32, FLOAT64)

    def stage(self, task: MatmulTask, config: Config) -> MatmulTask:
        task = task.plain()
        if not order_matters(task):
            return task
        # Transposed, a product of many rows would be refused as too large.
        return task.replace(a=with_dense_rows(task.a), out=with_dense_rows(task.out))
