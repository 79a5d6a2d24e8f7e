"""Each sum as it is defined: any types, strides, groups and zero points, with no workspace."""

from __future__ import annotations

from ....model.algorithm import Config
from ....opkit.cuda import direct
from ....opkit.cuda.algorithm import ProgramAlgorithm
from ....opkit.cuda.program import Program
from ..task import ConvTask
from ._products import geometry_refusal, product


class Direct(ProgramAlgorithm[ConvTask]):
    name = "cuda_direct"

    def kernel_refusal(self, task: ConvTask, config: Config) -> str | None:
        return geometry_refusal(task)

    def build(self, task: ConvTask, config: Config, program: Program) -> None:
        direct.add(program, product(task, task.groups))
