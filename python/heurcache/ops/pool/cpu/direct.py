"""Reduces each window, with a vector of channels or of columns at a time."""

from ....opkit.native import NativeAlgorithm
from ....opkit.types import FLOAT32
from ..task import PoolTask


class Direct(NativeAlgorithm[PoolTask]):
    name = "direct"
    accumulators = (FLOAT32,)
    batch_invariant = True
