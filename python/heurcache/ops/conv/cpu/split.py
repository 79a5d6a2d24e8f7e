"""Float32 on Intel's matrix unit, as three products of bfloat16 halves.

It declines a call whose operands are not finite, or are all so tiny that the unit would lose them.
"""

from ....opkit.native import NativeAlgorithm
from ....opkit.types import FLOAT32
from ..task import ConvTask


class SplitBFloat16(NativeAlgorithm[ConvTask]):
    name = "split_bf16"
    accumulators = (FLOAT32,)
    # One layer is within the default contract, but a deep network's error grows to twenty times
    # that of float32.
    precision = "fast"
