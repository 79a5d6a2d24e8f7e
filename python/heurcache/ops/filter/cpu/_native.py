"""What the native filters share."""

from __future__ import annotations

import numpy as np

from ....model.algorithm import Config
from ....model.specs import TensorSpec
from ....opkit.native import NativeAlgorithm
from ....opkit.task import cast
from ....opkit.types import FLOAT32, FLOAT64, DType, kind_of, native
from ..task import FilterTask


class NativeFilter(NativeAlgorithm[FilterTask]):
    """It converts most types as it goes. It declines integers whose sums outgrow a float64."""

    accumulators = (FLOAT32, FLOAT64)

    def options(self, task: FilterTask, config: Config) -> Config:
        settings = task.settings
        fractions = settings.precision != "strict" and not task.direct
        return {**config, "fractions": fractions, "invariant": settings.batch_invariant}

    def stage(self, task: FilterTask, config: Config) -> FilterTask:
        sums, x, kernel, out = task.types.accumulator, task.x, task.kernel, task.out
        halves = sums == FLOAT32
        out_type = _own(out, halves, sums)
        if "c" in (x.dtype.kind, kernel.dtype.kind):
            out_type = np.promote_types(sums, np.complex64)
        elif task.interpolates or out.dtype.kind == "c":
            out_type = sums
        return task.replace(
            x=cast(x, _own(x, halves, sums)),
            kernel=cast(kernel, _own(kernel, False, FLOAT64)),
            cval=task.cval and cast(task.cval, np.dtype(complex if x.dtype.kind == "c" else float)),
            out=cast(out, out_type),
            fused=not (task.interpolates and out.dtype.kind in "biu"),
        )


def _own(spec: TensorSpec, halves: bool, otherwise: DType) -> DType:
    """Return the spec's type if the kernels take it. `halves` allows 16-bit floats."""
    if spec.dtype.char == "G":
        return np.dtype(complex)
    half = kind_of(spec.dtype) == "f" and spec.dtype.itemsize == 2
    return otherwise if spec.dtype.char == "g" or (half and not halves) else native(spec.dtype)
