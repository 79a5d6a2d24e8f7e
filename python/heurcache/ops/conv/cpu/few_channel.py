"""Direct sums with pixels in the lanes of a vector, for groups of few filters."""

from collections.abc import Sequence

from ....model.algorithm import Config, Plan
from ....opkit.algorithm import Kernel
from ....opkit.native import NativeAlgorithm
from ....opkit.types import FLOAT32
from ..task import ConvTask


class FewChannel(NativeAlgorithm[ConvTask]):
    name = "few_channel"
    accumulators = (FLOAT32,)
    batch_invariant = True

    def bind_kernel(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Kernel:
        # It reads the weights where they are, so there is nothing to pack.
        return Kernel(native=self.planned(task, config))
