"""The convolution's kernels that can scale their input as they stage it."""

from .....opkit.formula import DirectFormula


class ImplicitGemm(DirectFormula):
    name = "implicit_gemm"


class LineGemm(ImplicitGemm):
    name = "line_gemm"


class SplitBFloat16(ImplicitGemm):
    name = "split_bf16"
    precision = "fast"
    batch_invariant = False


class WinogradF2(ImplicitGemm):
    name = "winograd_f2"
    precision = "default"
    batch_invariant = False


class WinogradF4(WinogradF2):
    name = "winograd_f4"
