"""An image filter by Fourier transforms of overlapping tiles.

NaNs, infinities and the rounding errors of large pixels reach only the results whose windows hold
them. It declines a kernel that is not finite.
"""

from types import MappingProxyType

from ._native import PlaneFilter


class Fft(PlaneFilter):
    name = "fft"
    precision = "default"
    # A cap on the side of a tile, which a kernel of over half that size overrides. A model chooses
    # the tile below it; the smaller caps suit small caches and tight workspace limits.
    space = MappingProxyType({"tile": (1 << 14, 192, 64)})
