"""What the native matrix products share."""

from __future__ import annotations

from collections.abc import Sequence

from ....model.algorithm import Config
from ....model.specs import TensorSpec
from ....opkit.native import NativeAlgorithm, with_16_bit_floats, with_native_epilogue
from ....opkit.task import compact
from ....opkit.types import FLOAT32, FLOAT64, INT32, DType
from ..task import MatmulTask


class NativeMatmul(NativeAlgorithm[MatmulTask]):
    """By default, a kernel that reads 8-bit integers and 16-bit floats as they are."""

    accumulators: Sequence[DType] = (FLOAT32, FLOAT64, INT32)
    batch_invariant = True
    subtracts_zero_points = True
    requantises = True

    def stage(self, task: MatmulTask, config: Config) -> MatmulTask:
        if task.types.quantised:
            return with_native_epilogue(task)
        return with_16_bit_floats(task, task.operands)


def order_matters(task: MatmulTask) -> bool:
    """Whether a row's terms must be summed in one order whatever the number of rows."""
    return task.settings.batch_invariant and task.types.accumulator.kind == "f"


def with_dense_rows(spec: TensorSpec) -> TensorSpec:
    """Return the spec if only its rows are dense, else that of a copy. A kernel transposes a
    product with dense columns, but not one that has a single row."""
    (rows, columns), (row, column), size = spec.shape[-2:], spec.strides[-2:], spec.dtype.itemsize
    fits = columns == 1 or (column == size and (rows == 1 or row != size))
    return spec if fits else compact(spec, spec.dtype, 2)
