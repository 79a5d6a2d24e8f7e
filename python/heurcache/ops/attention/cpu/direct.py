"""A panel of queries by a block of keys at a time, with a running softmax."""

from ....opkit.formula import DirectFormula


class Direct(DirectFormula):
    name = "direct"
