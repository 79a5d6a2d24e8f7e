"""The convolution's kernels for a window of one pixel."""

from ...conv.cpu import implicit_gemm


class ImplicitGemm(implicit_gemm.ImplicitGemm):
    name = "implicit_gemm"
