"""The native kernels of any rank, and those for images where they have something to add."""

from typing import Any

from .....opkit.native import NativeAlgorithm
from ....conv.cpu import depthwise, fft, filter, implicit_gemm, int8
from ...cpu.native import Direct, DirectRows, Winograd

ALGORITHMS = [Direct(), DirectRows(), Winograd()]


class _OnOneRow(NativeAlgorithm[Any]):
    def native_task(self, task: Any) -> Any:
        return task.planar()


class ImplicitGemm(_OnOneRow, implicit_gemm.ImplicitGemm):
    name = "implicit_gemm"


class Depthwise(_OnOneRow, depthwise.Depthwise):
    name = "depthwise"


class Grouped(_OnOneRow, depthwise.Grouped):
    name = "grouped"


class Filter(_OnOneRow, filter.Filter):
    name = "filter"


class Fft(_OnOneRow, fft.Fft):
    name = "fft"


class Int8(_OnOneRow, int8.Int8):
    name = "int8"
