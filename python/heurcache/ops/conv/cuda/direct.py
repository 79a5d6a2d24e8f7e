"""Each sum as it is defined: any types, strides, groups and zero points, with no workspace."""

from __future__ import annotations

from ....algorithm import Config
from ...cuda import direct
from ...cuda.algorithm import ProgramAlgorithm
from ...cuda.program import Program
from ..task import ConvTask
from ._products import geometry_objection, product


class Direct(ProgramAlgorithm[ConvTask]):
    name = "cuda_direct"

    def objection(self, task: ConvTask, config: Config) -> str | None:
        return geometry_objection(task)

    def build(self, task: ConvTask, config: Config, program: Program) -> None:
        direct.add(program, product(task, task.groups))
