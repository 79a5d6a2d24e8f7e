"""A matrix times a vector, or a vector times a matrix, read in place."""

from ._compiled import CompiledMatmul


class Gemv(CompiledMatmul):
    name = "gemv"
