"""A few passes over each line or group while it is in cache."""

from ....opkit.formula import DirectFormula


class Direct(DirectFormula):
    name = "direct"
