"""The general product by packed panels, threaded across the batch and then within a product."""

from types import MappingProxyType
from typing import Any

from ....model.algorithm import Config
from ..task import MatmulTask
from ._compiled import CompiledMatmul


class Packed(CompiledMatmul):
    name = "packed"
    # The size of the packed block, which should fill about half of the second-level cache.
    space = MappingProxyType({"cache_kib": (256, 96, 768)})

    def plan(self, task: MatmulTask, isa: str, options: Config) -> Any:
        if task.settings.batch_invariant and task.settings.workspace_limit is not None:
            options = {**options, "steady": 1}  # It then fits the limit for every batch or none.
        return super().plan(task, isa, options)
