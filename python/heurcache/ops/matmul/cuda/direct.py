"""Each sum as it is defined: any types, strides and zero points, with no workspace."""

from __future__ import annotations

from ....model.algorithm import Config
from ....opkit.cuda import direct
from ....opkit.cuda.algorithm import ProgramAlgorithm
from ....opkit.cuda.program import Program
from ..task import MatmulTask
from ._products import products


class Direct(ProgramAlgorithm[MatmulTask]):
    name = "cuda_direct"

    def build(self, task: MatmulTask, config: Config, program: Program) -> None:
        for product in products(task):
            direct.add(program, product)
