"""One line of the result at a time."""

from ....opkit.formula import DirectFormula


class Direct(DirectFormula):
    name = "direct"
