"""What the native filters share, and what the native 8-bit convolutions share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....model.algorithm import Config, Plan
from ....opkit.algorithm import Kernel
from ....opkit.native import NativeAlgorithm, with_16_bit_floats, with_native_epilogue
from ....opkit.types import FLOAT32, FLOAT64, INT32, Array, DType
from ..task import ConvTask


class PlaneFilter(NativeAlgorithm[ConvTask]):
    """A kernel that makes each plane of the result from one plane of the input."""

    accumulators: Sequence[DType] = (FLOAT32, FLOAT64)
    batch_invariant = True

    def stage(self, task: ConvTask, config: Config) -> ConvTask:
        return with_16_bit_floats(task, task.operands)

    def kernel_refusal(self, task: ConvTask, config: Config) -> str | None:
        if not task.depthwise:
            return "needs one input channel in each group"
        return super().kernel_refusal(task, config)

    def bind_kernel(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Kernel:
        return Kernel(native=self.planned(task, config))


class IntegerConv(NativeAlgorithm[ConvTask]):
    """A kernel for 8-bit integers, quantised or not."""

    accumulators: Sequence[DType] = (INT32,)
    batch_invariant = True
    subtracts_zero_points = True
    requantises = True

    def stage(self, task: ConvTask, config: Config) -> ConvTask:
        return with_native_epilogue(task)

    def bind_kernel(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Kernel:
        kernel = super().bind_kernel(task, config, children)

        def pack(w: Array, zero_points: Array | None) -> Any:
            # Packing reads the head of a `Scales.block`, and of that only the zero points of `w`.
            table = None if zero_points is None else np.pad(zero_points, (4, 0))
            return kernel.native.pack(w, table)

        return replace(kernel, pack=pack) if task.packed else kernel
