"""Direct sums with channels in the lanes of a vector, for groups no wider than one."""

from ....opkit.types import FLOAT32
from ._compiled import CompiledConv


class Depthwise(CompiledConv):
    name = "depthwise"
    accumulators = (FLOAT32,)
    batch_invariant = True


class Grouped(Depthwise):
    """The form for groups of a few inputs and as many outputs."""

    name = "grouped"
