"""The algorithms of any rank, and the kernels for images where they have something to add."""

from typing import Any

from ....conv.cpu import depthwise, fft, implicit_gemm, int8, narrow, pytorch, split
from ....conv.cpu.filter import Filter
from ....conv.task import ConvTask
from ...cpu.native import Direct, DirectRows, Winograd
from ...task import NdTask

_FOR_IMAGES = (
    *(implicit_gemm.ImplicitGemm, depthwise.Depthwise, depthwise.Grouped, Filter, fft.Fft),
    *(int8.Int8, narrow.Int8Dot, narrow.Int8Amx, narrow.NarrowDepthwise),
    *(narrow.Widened, narrow.BFloat16Dot, narrow.BFloat16Amx, split.SplitBFloat16),
)


class _OnOneRow:
    def native_task(self, task: NdTask) -> ConvTask:
        return task.planar()


ALGORITHMS: list[Any] = [Direct(), DirectRows(), Winograd(), pytorch.Pytorch()]
ALGORITHMS += [type(kind.__name__, (_OnOneRow, kind), {})() for kind in _FOR_IMAGES]
