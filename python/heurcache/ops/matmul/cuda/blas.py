"""cuBLAS, on the operands in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....backends.cuda import cublas
from ....backends.cuda.pycuda_backend import CudaBackend
from ....model.algorithm import Config, Plan
from ....model.specs import TensorSpec, dtype_name
from ....opkit.cuda.algorithm import (
    VENDOR_PRIORITY,
    CublasAlgorithm,
    layout_refusal,
)
from ....opkit.cuda.program import INDEX_LIMIT, DeviceKernel
from ....opkit.cuda.work import WORKSPACE
from ..task import MatmulTask

_Matrices = tuple[bool, cublas.Matrix, cublas.Matrix, cublas.Matrix]


class Blas(CublasAlgorithm):
    name = "blas"
    priority = VENDOR_PRIORITY

    def refusal(self, task: MatmulTask, config: Config) -> str | None:
        if not isinstance(task.backend, CudaBackend):
            return "needs PyCUDA and an NVIDIA GPU"
        a, b, out = (dtype_name(spec.dtype) for spec in (task.a, task.b, task.out))
        if a != b or a not in cublas.TYPES or out not in (a, dtype_name(task.types.accumulator)):
            return "needs operands of one floating-point type, and a result of that or its sums'"
        if refusal := layout_refusal(task):
            return refusal
        if len(task.batch) > 1 or not _matrices(task):
            return "needs at most one batch axis, and matrices that are contiguous along one side"
        return None if cublas.library() else f"needs cuBLAS: {cublas.ADVICE}"

    def bind(self, task: MatmulTask, config: Config, children: Sequence[Plan]) -> Any:
        matrices = _matrices(task)
        assert matrices and isinstance(task.backend, CudaBackend)
        swapped, a, b, out = matrices
        rows, cols = (task.n, task.m) if swapped else (task.m, task.n)
        sizes, tf32 = (task.count, rows, cols, task.k), task.settings.precision == "fast"
        multiply = cublas.gemm(task.backend.device, a, b, out, sizes, tf32)
        first, second = (1, 0) if swapped else (0, 1)
        size = self.workspace(task, config)

        def run(at: Sequence[int], stream: int) -> None:
            multiply(at[first], at[second], at[2], at[WORKSPACE], size, stream)

        return DeviceKernel(run, size)


def _matrices(task: MatmulTask) -> _Matrices | None:
    """cuBLAS writes column-major, so a row-major result is computed as bᵀ @ aᵀ: `swapped`."""
    for swapped in (True, False):
        specs = (task.b, task.a, task.out) if swapped else (task.a, task.b, task.out)
        a, b, out = (_matrix(spec, swapped) for spec in specs)
        if a and b and out and not out.transposed:
            return swapped, a, b, out
    return None


def _matrix(spec: TensorSpec, swapped: bool) -> cublas.Matrix | None:
    size = spec.dtype.itemsize
    axes = [(n, stride // size) for n, stride in zip(spec.shape, spec.strides, strict=True)]
    batch_stride = axes[0][1] if len(axes) > 2 and axes[0][0] > 1 else 0
    rows, cols = reversed(axes[-2:]) if swapped else axes[-2:]
    for transposed, (length, step), (lines, leading) in ((False, rows, cols), (True, cols, rows)):
        leading = leading if lines > 1 else length
        fits = max(leading, *spec.shape) <= INDEX_LIMIT and batch_stride >= 0
        if (step == 1 or length == 1) and leading >= length and fits:
            return cublas.Matrix(dtype_name(spec.dtype), transposed, leading, batch_stride)
    return None
