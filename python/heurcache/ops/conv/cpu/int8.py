"""Convolution of 8-bit integers by direct sums, with any groups, strides and dilation."""

from ._native import IntegerConv


class Int8(IntegerConv):
    name = "int8"
    version = "3"
