"""Direct sums as a product of pixels by filters, with no unfolded copy of the input."""

from ....opkit.native import NativeAlgorithm
from ....opkit.types import FLOAT32
from ..task import ConvTask


class ImplicitGemm(NativeAlgorithm[ConvTask]):
    name = "implicit_gemm"
    version = "3"
    accumulators = (FLOAT32,)
    batch_invariant = True


class LineGemm(ImplicitGemm):
    """The form for 1×1 layers and for channels-first images, whose pixels lie evenly apart."""

    name = "line_gemm"


class FirstLayer(ImplicitGemm):
    """The form for an image of at most four channels."""

    name = "first_layer"
