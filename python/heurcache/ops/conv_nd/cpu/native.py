"""The float32 kernels. `src/kernels/cpu/conv/nd/geometry.h` says how they see a problem."""

from collections.abc import Sequence
from types import MappingProxyType

from ....model.algorithm import Config, Plan
from ....opkit.algorithm import Kernel
from ....opkit.native import NativeAlgorithm
from ....opkit.types import FLOAT32
from ..task import NdTask


class Direct(NativeAlgorithm[NdTask]):
    """Direct sums with filters in the lanes of a vector."""

    name = "direct"
    accumulators = (FLOAT32,)
    batch_invariant = True


class DirectRows(Direct):
    """Direct sums with the positions of a row in the lanes."""

    name = "direct_rows"

    def bind_kernel(self, task: NdTask, config: Config, children: Sequence[Plan]) -> Kernel:
        # It reads the weights where they are, so there is nothing to pack.
        return Kernel(native=self.planned(task, config))


class Winograd(NativeAlgorithm[NdTask]):
    """Winograd along the last one or two axes. It declines a call whose sums are not finite, or
    come near to overflowing."""

    name = "winograd"
    accumulators = (FLOAT32,)
    precision = "default"
    # The length of a transformed tile.
    space = MappingProxyType({"points": (6, 8, 4)})

    def kernel_refusal(self, task: NdTask, config: Config) -> str | None:
        if task.depthwise:
            return "a filter's errors must stay within its window"
        return super().kernel_refusal(task, config)
