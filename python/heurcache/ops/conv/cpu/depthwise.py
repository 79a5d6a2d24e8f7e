"""Direct sums with channels in the lanes of a vector, for groups no wider than one."""

from ....opkit.native import NativeAlgorithm
from ....opkit.types import FLOAT32
from ..task import ConvTask


class Depthwise(NativeAlgorithm[ConvTask]):
    name = "depthwise"
    version = "2"
    accumulators = (FLOAT32,)
    batch_invariant = True


class DepthwiseRing(Depthwise):
    """The form for channels-last operands that keeps a few padded rows in the first-level cache."""

    name = "depthwise_ring"


class Grouped(Depthwise):
    """The form for groups of a few inputs and as many outputs."""

    name = "grouped"
