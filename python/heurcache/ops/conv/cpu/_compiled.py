"""How a convolution is put to the native kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .... import _cpu
from ....model.algorithm import Config, Plan
from ....opkit.algorithm import Kernel
from ....opkit.compiled import CompiledAlgorithm, describe, with_16_bit_floats, with_native_epilogue
from ....opkit.types import FLOAT32, FLOAT64, INT32, Array, DType
from ..task import ConvTask


class CompiledConv(CompiledAlgorithm[ConvTask]):
    def plan(self, task: ConvTask, isa: str, options: Config) -> Any:
        operands, attributes = task.once("description", lambda: description_of(task))
        return _cpu.plan(
            "conv", self.name, isa, task.settings.threads, operands, attributes, options
        )


class PlaneFilter(CompiledConv):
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


class IntegerConv(CompiledConv):
    """A kernel for 8-bit integers, quantised or not."""

    accumulators = (INT32,)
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


def description_of(task: ConvTask) -> tuple[list[Any], dict[str, Any]]:
    """Return the operands and the attributes that `_cpu.plan` takes."""
    bias = None
    if task.bias:
        dtype, _, (step,) = describe(task.bias)
        bias = dtype, task.out.shape, (0, step, 0, 0)
    z = describe(task.z) if task.z else None
    before, after = zip(*task.padding, strict=True)
    return [describe(task.x), describe(task.w), bias, z, describe(task.out)], {
        "stride": task.stride,
        "dilation": task.dilation,
        "pad_before": before,
        "pad_after": after,
        "groups": task.groups,
        "activation": _cpu.ACTIVATIONS.index(task.activation),
        "packed": task.packed,
    }
