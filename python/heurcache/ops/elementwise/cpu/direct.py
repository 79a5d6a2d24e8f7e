"""Vectors along the result's fastest axis, with other orders transposed by blocks."""

from ....model.algorithm import Config
from ....opkit.formula import DirectFormula, FormulaTask
from ....opkit.native import with_16_bit_floats


class Direct(DirectFormula):
    name = "direct"

    def stage(self, task: FormulaTask, config: Config) -> FormulaTask:
        return with_16_bit_floats(task, task.operands)
