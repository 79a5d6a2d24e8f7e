"""3×3 convolution of 8-bit integers by Winograd's F(2×2, 3×3), which is exact in integers."""

from ._native import IntegerConv


class Int8Winograd(IntegerConv):
    name = "int8_winograd"
