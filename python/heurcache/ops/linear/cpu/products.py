"""The convolution's kernels for a window of one pixel."""

from ...conv.cpu import implicit_gemm, split


class ImplicitGemm(implicit_gemm.ImplicitGemm):
    name = "implicit_gemm"


class LineGemm(implicit_gemm.LineGemm):
    name = "line_gemm"


class SplitBFloat16(split.SplitBFloat16):
    name = "split_bf16"
