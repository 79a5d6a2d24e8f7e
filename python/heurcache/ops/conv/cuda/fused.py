"""The vendors' calls that add the bias and z, and apply a ReLU, without another pass."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ....backends.cuda import cublas, cublaslt
from ....backends.cuda.pycuda_backend import CudaBackend
from ....model.algorithm import Config, Plan
from ....model.errors import Decline
from ....model.specs import dtype_name
from ....opkit.checking import poison
from ....opkit.cuda.algorithm import (
    VENDOR_PRIORITY,
    CublasAlgorithm,
    layout_refusal,
    vendor_seconds,
)
from ....opkit.cuda.calls import ArrayKernel, Call, by_address
from ....opkit.cuda.operands import gpu, viewer
from ....opkit.cuda.program import INDEX_LIMIT, DeviceKernel
from ....opkit.cuda.work import WORKSPACE, Operand, merged_stride
from ..task import ConvTask
from . import pytorch
from ._products import is_pointwise, product

_TYPES = "float16", "bfloat16", "float32"

# They may decline, so they serve only where they have been measured.
_PRIORITY = -VENDOR_PRIORITY


def _guarded(task: ConvTask, run: Call, trial: Call) -> Call:
    """Return `run`, which now declines if `trial`, the same call on arrays, turns NaN into 0.

    Neither vendor says what its ReLU makes of a NaN, and that may depend on the kernel it picks.
    """
    backend = gpu(task)

    @cache
    def keeps_nans() -> bool:
        if obstacle := backend.busy(()):
            raise Decline(f"its ReLU cannot be checked while {obstacle}")
        given = {name: source.given for name, source in task.sources.items() if name != "out"}
        arrays = {name: backend.empty(spec) for name, spec in given.items()}
        backend.assign(arrays["w"], np.broadcast_to(poison(given["w"]), given["w"].shape))
        result = trial(*map(arrays.get, task.operands), None)
        return bool(np.isnan(backend.read_at(result, [0]).astype(np.float32)).all())

    def guarded(*arguments: Any) -> Any:
        if not keeps_nans():
            raise Decline("its ReLU turns NaN into 0")
        return run(*arguments)

    return guarded if task.activation else run


class BlasFused(CublasAlgorithm):
    name = "blas_fused"
    priority = _PRIORITY

    def refusal(self, task: ConvTask, config: Config) -> str | None:
        if not isinstance(task.backend, CudaBackend):
            return "needs PyCUDA and an NVIDIA GPU"
        if not is_pointwise(task) or task.groups > 1:
            return "needs a 1×1 kernel with stride 1, no padding and one group"
        if task.activation not in (None, "relu"):
            return "needs a ReLU or no activation"
        specs = [spec for name in task.operands if (spec := getattr(task, name))]
        if len({spec.dtype for spec in specs}) > 1 or dtype_name(task.x.dtype) not in _TYPES:
            return "needs operands and a result that are all " + " or ".join(_TYPES)
        if refusal := layout_refusal(task):
            return refusal
        if min(spec.alignment for spec in specs) < cublaslt.ALIGNMENT or not _matrices(task):
            return "needs aligned channels-last operands, and a bias that is a dense vector"
        return None if cublaslt.library() else f"needs cuBLASLt: {cublas.ADVICE}"

    def bind(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Any:
        matrices, whole, size = _matrices(task), product(task, 1), self.workspace(task, config)
        assert matrices and isinstance(task.backend, CudaBackend)
        multiply = cublaslt.FusedProduct(
            task.backend.device,
            matrices,
            (whole.cols, whole.row_count, whole.depth),
            size,
            bias=bool(task.bias),
            relu=bool(task.activation),
            tf32=task.settings.precision == "fast",
        )
        operands = whole.b, whole.a, whole.epilogue.z, whole.out, whole.epilogue.bias

        def run(at: Sequence[int], stream: int) -> None:
            *starts, bias = (at[each.slot] + each.offset if each else 0 for each in operands)
            multiply(starts, bias, at[WORKSPACE], stream)

        return DeviceKernel(_guarded(task, run, by_address(task, DeviceKernel(run, size))), size)


def _matrices(
    task: ConvTask,
) -> tuple[cublas.Matrix, cublas.Matrix, cublas.Matrix | None, cublas.Matrix] | None:
    """Return w, x, z and out as column-major matrices, with a column for each pixel."""
    whole, name, size = product(task, 1), dtype_name(task.x.dtype), task.x.dtype.itemsize
    (x, w), bias, z = whole.factors, whole.epilogue.bias, whole.epilogue.z

    def matrix(length: int, step: int, count: int, leading: int | None) -> cublas.Matrix | None:
        leading = leading if count > 1 else length * size
        if leading is None or step != size or not length <= leading // size <= INDEX_LIMIT:
            return None
        return cublas.Matrix(name, False, leading // size, 0)

    def pixels(operand: Operand, length: int) -> cublas.Matrix | None:
        return matrix(length, operand.col, whole.row_count, merged_stride(whole.rows, operand.row))

    a, b = matrix(whole.depth, w.row[0], whole.cols, w.col), pixels(x, whole.depth)
    c, d = z and pixels(z, whole.cols), pixels(whole.out, whole.cols)
    if not (a and b and d) or (z and not c) or whole.row_count > INDEX_LIMIT:
        return None
    if bias and (bias.col != size or any(bias.row)):
        return None
    return a._replace(transposed=True), b, c, d


class PytorchFused(pytorch.Pytorch):
    """cuDNN's fused convolution. PyTorch gives it the process's switches, and takes none."""

    name = "torch_fused"
    priority = _PRIORITY

    def refusal(self, task: ConvTask, config: Config) -> str | None:
        if task.activation != "relu" or (task.bias and task.bias.ndim > 1):
            return "needs a ReLU, and at most one bias for each channel"
        if any(before != after for before, after in task.padding):
            return "needs the same padding on both sides"
        fast = task.settings.precision == "fast"
        if dtype_name(task.x.dtype) not in (_TYPES if fast else _TYPES[:2]):
            return "needs 16-bit floats, or float32 with precision='fast', as it may use TF32"
        return super().refusal(task, config)

    def estimate(self, task: ConvTask, config: Config) -> float:
        return vendor_seconds(task)

    def solver(self, task: ConvTask) -> Callable[..., Any]:
        torch, cudnn = sys.modules["torch"], sys.modules["torch"].backends.cudnn
        view_x, view_w, view_bias, view_z, _ = (viewer(task, name) for name in task.operands)
        geometry = task.stride, [before for before, _ in task.padding], task.dilation, task.groups
        reads_absent_z = None

        def solve(x: Any, w: Any, bias: Any, z: Any) -> Any:
            nonlocal reads_absent_z
            if cudnn.deterministic or not cudnn.enabled:
                raise Decline("cuDNN is turned off, or set to be deterministic")
            factors, bias = (view_x(x), view_w(w)), view_bias(bias)
            bias = None if bias is None else bias.contiguous()
            if z is not None:
                return torch.cudnn_convolution_add_relu(*factors, view_z(z), 1, bias, *geometry)
            if reads_absent_z is None:
                # In its place, PyTorch gives cuDNN the uninitialised result and a factor of 0.
                probe = *map(torch.zeros_like, factors), x.new_full(task.out.shape, np.nan), 0, None
                found = torch.cudnn_convolution_add_relu(*probe, *geometry)
                reads_absent_z = bool(found.isnan().any())
            if reads_absent_z:
                raise Decline("it reads uninitialised memory where there is no z")
            return torch.cudnn_convolution_relu(*factors, bias, *geometry)

        return solve

    def bind(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> ArrayKernel:
        run = super().bind(task, config, children).run
        return ArrayKernel(_guarded(task, run, run))
