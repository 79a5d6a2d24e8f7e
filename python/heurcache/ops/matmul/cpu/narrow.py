"""Products of 8-bit integers and of bfloat16s, by instructions that only some processors have."""

from __future__ import annotations

from ....model.algorithm import Config
from ....opkit.native import is_16_bit_float
from ....opkit.types import FLOAT32, INT32
from ..task import MatmulTask
from ._native import NativeMatmul


class Int8Dot(NativeMatmul):
    name = "int8_dot"
    version = "2"
    accumulators = (INT32,)


class Int8Amx(Int8Dot):
    name = "int8_amx"


class BFloat16Dot(NativeMatmul):
    name = "bfloat16_dot"
    version = "2"
    accumulators = (FLOAT32,)

    def kernel_refusal(self, task: MatmulTask, config: Config) -> str | None:
        if not is_16_bit_float(task.a):
            return "needs bfloat16 factors"
        return super().kernel_refusal(task, config)


class BFloat16Amx(BFloat16Dot):
    name = "bfloat16_amx"
    # A block that holds a tiny value is summed in another order, and blocks depend on the batch.
    batch_invariant = False
