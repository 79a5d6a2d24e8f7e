"""A few rows times a matrix, or a matrix times a few columns, with the matrix read in place."""

from ....model.algorithm import Config
from ....opkit.types import FLOAT32, FLOAT64
from ..task import MatmulTask
from ._native import NativeMatmul


class FewRows(NativeMatmul):
    name = "few_rows"
    accumulators = (FLOAT32, FLOAT64)
    # Its blocks depend on the number of rows.
    batch_invariant = False

    def stage(self, task: MatmulTask, config: Config) -> MatmulTask:
        return task.plain()
