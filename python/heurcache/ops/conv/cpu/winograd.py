"""Winograd's minimal filtering, which trades multiplications for additions.

Larger tiles multiply less, but have more transformed weights to read and waste more at the edge of
a small map. Each declines a call whose sums are not finite, or come near to overflowing.
"""

from types import MappingProxyType

from ....opkit.native import NativeAlgorithm
from ....opkit.types import FLOAT32
from ..task import ConvTask


class Winograd(NativeAlgorithm[ConvTask]):
    version = "2"
    accumulators = (FLOAT32,)
    precision = "default"


class WinogradF2(Winograd):
    """Tiles of 2×2 outputs, for 3×3, 5×5 and 7×7 kernels."""

    name = "winograd_f2"


class WinogradF4x2(Winograd):
    """Tiles of 4×2 outputs, for 3×3 kernels."""

    name = "winograd_f4x2"


class WinogradF4(Winograd):
    """Tiles of 4×4 outputs, for 3×3 and 5×5 kernels."""

    name = "winograd_f4"
    # Tiles in a block; 0 leaves it to a model of the cache.
    space = MappingProxyType({"tiles": (0, 12)})


class WinogradF6(WinogradF4):
    """Tiles of 6×6 outputs, for 3×3 kernels."""

    name = "winograd_f6"


class WinogradStrided(Winograd):
    """A strided convolution, as one of stride 1 on the phases of the input."""

    name = "winograd_strided"
    # The side of a transformed tile.
    space = MappingProxyType({"points": (6, 8)})
