"""The general product by packed panels, threaded across the batch and then within a product."""

from types import MappingProxyType

from ....model.algorithm import Config
from ..task import MatmulTask
from ._native import NativeMatmul


class Packed(NativeMatmul):
    name = "packed"
    # The size of the packed block, which should fill about half of the second-level cache.
    space = MappingProxyType({"cache_kib": (256, 96, 768)})

    def options(self, task: MatmulTask, config: Config) -> Config:
        if task.settings.batch_invariant and task.settings.workspace_limit is not None:
            config = {**config, "steady": 1}  # It then fits the limit for every batch or none.
        return super().options(task, config)
