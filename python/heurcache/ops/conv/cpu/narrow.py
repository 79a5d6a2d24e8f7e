"""Direct sums that read and write 8-bit integers or 16-bit floats as they are. Those named after
`dot` or `amx` need a processor feature."""

from __future__ import annotations

from ....model.algorithm import Config
from ....opkit.native import NativeAlgorithm, is_16_bit_float, with_16_bit_floats
from ....opkit.types import FLOAT32, INT32
from ..task import ConvTask
from ._native import IntegerConv


class Int8Dot(IntegerConv):
    name = "int8_dot"
    version = "2"


class Int8Amx(IntegerConv):
    name = "int8_amx"


class Widened(NativeAlgorithm[ConvTask]):
    """Widens a band of the input at a time to float32."""

    name = "widened"
    version = "2"
    accumulators = (FLOAT32,)
    batch_invariant = True

    def stage(self, task: ConvTask, config: Config) -> ConvTask:
        return with_16_bit_floats(task, task.operands) if is_16_bit_float(task.x) else task

    def kernel_refusal(self, task: ConvTask, config: Config) -> str | None:
        if not is_16_bit_float(task.x):
            return "needs an input of 16-bit floats"
        return super().kernel_refusal(task, config)


class BFloat16Pairs(Widened):
    """Widens in registers instead. That is more work, but the weights take half the memory."""

    name = "bfloat16_pairs"


class BFloat16Dot(Widened):
    name = "bfloat16_dot"


class BFloat16Amx(Widened):
    name = "bfloat16_amx"
    # A block that holds a tiny value is summed in another order, and blocks depend on the batch.
    batch_invariant = False


class NarrowDepthwise(IntegerConv):
    name = "narrow_depthwise"
    accumulators = (INT32, FLOAT32)

    def stage(self, task: ConvTask, config: Config) -> ConvTask:
        if task.types.accumulator == INT32:
            return super().stage(task, config)
        return with_16_bit_floats(task, task.operands)
