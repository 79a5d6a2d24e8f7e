"""Computes the 1×1 layer a few rows and channels at a time, into the depthwise one's window."""

from .....opkit.formula import DirectFormula


class Ring(DirectFormula):
    name = "ring"
