"""Vectors along the result's fastest axis, with other orders transposed by blocks."""

from ....opkit.formula import DirectFormula


class Direct(DirectFormula):
    name = "direct"
