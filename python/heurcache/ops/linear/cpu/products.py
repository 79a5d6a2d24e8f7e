"""The convolution's kernels for a window of one pixel."""

from ...conv.cpu import implicit_gemm, narrow, split


class ImplicitGemm(implicit_gemm.ImplicitGemm):
    name = "implicit_gemm"


class LineGemm(implicit_gemm.LineGemm):
    name = "line_gemm"


class SplitBFloat16(split.SplitBFloat16):
    name = "split_bf16"


class Widened(narrow.Widened):
    name = "widened"


class BFloat16Pairs(narrow.BFloat16Pairs):
    name = "bfloat16_pairs"


class BFloat16Dot(narrow.BFloat16Dot):
    name = "bfloat16_dot"


class BFloat16Amx(narrow.BFloat16Amx):
    name = "bfloat16_amx"
