"""Many small products, with the loop over the batch inside the kernel and nothing packed."""

from ....algorithm import Config
from ...types import FLOAT32, FLOAT64
from ..task import MatmulTask
from ._compiled import CompiledMatmul


class Tiny(CompiledMatmul):
    name = "tiny"
    accumulators = (FLOAT32, FLOAT64)

    def stage(self, task: MatmulTask, config: Config) -> MatmulTask:
        return task.plain()
