"""`torch.matmul`, so that no shape is much slower than it is in PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ....backends.cuda.pycuda_backend import CudaBackend
from ....model.algorithm import Config, Plan
from ....model.errors import Decline
from ....model.specs import dtype_name
from ....opkit.cuda.algorithm import TorchAlgorithm, vendor_seconds
from ....opkit.cuda.calls import ArrayKernel
from ....opkit.cuda.operands import result_allocator, viewer
from ....opkit.task import dense
from ..task import MatmulTask


class Pytorch(TorchAlgorithm[MatmulTask]):
    name = "torch"

    def refusal(self, task: MatmulTask, config: Config) -> str | None:
        if refusal := super().refusal(task, config):
            return refusal
        # Where there is no `blas` and no kernel of ours, widening is better than the reference.
        if isinstance(task.backend, CudaBackend) and _sums_narrowly(dtype_name(task.out.dtype)):
            return "PyTorch is set to sum this type in reduced precision"
        return None

    def workspace(self, task: MatmulTask, config: Config) -> int:
        """Count the copies that PyTorch may make, of whatever is broadcast or has gaps."""
        if _sums_narrowly(dtype_name(task.out.dtype)):
            return 2 * (task.a.nbytes + task.b.nbytes + task.out.nbytes)
        *batch, rows, cols = range(task.out.ndim)
        return sum(
            spec.nbytes
            for spec in (task.a, task.b, task.out)
            if not spec.contiguous
            and dense(spec, (*batch, cols, rows)) is not spec
            and (len(batch) != 1 or spec.strides[0])
        )

    def estimate(self, task: MatmulTask, config: Config) -> float:
        return vendor_seconds(task)

    def bind(self, task: MatmulTask, config: Config, children: Sequence[Plan]) -> ArrayKernel:
        torch = sys.modules["torch"]
        multiply = torch.bmm if len(task.batch) == 1 else torch.matmul
        view_a, view_b, view_out = (viewer(task, name) for name in task.operands)
        allocate, flags = result_allocator(task), torch.backends.cuda.matmul
        forbids_tf32 = task.out.dtype == "float32" and task.settings.precision != "fast"
        dtype = dtype_name(task.out.dtype)

        def run(a: Any, b: Any, out: Any, scales: None) -> Any:
            # The switch holds for the whole process, so it is not ours to change.
            if forbids_tf32 and _uses_tf32(flags):
                raise Decline("PyTorch is set to use TF32, which needs precision='fast'")
            out = allocate() if out is None else out
            try:
                # With `out`, autocast leaves the types alone.
                if _sums_narrowly(dtype):
                    sums = out.new_empty(task.out.shape, dtype=torch.float32)
                    multiply(view_a(a).float(), view_b(b).float(), out=sums)
                    view_out(out).copy_(sums)
                else:
                    multiply(view_a(a), view_b(b), out=view_out(out))
            except torch.cuda.OutOfMemoryError as error:
                raise MemoryError(str(error)) from None
            return out

        return ArrayKernel(run)


class RocmPytorch(Pytorch):
    name = "torch_rocm"
    backend = "rocm_vendor"


def _sums_narrowly(dtype: str) -> bool:
    """Whether PyTorch lets cuBLAS keep partial sums in a 16-bit type, as it does by default."""
    torch = sys.modules.get("torch")
    if dtype not in ("float16", "bfloat16") or not torch or torch.version.hip:
        return False
    flags = torch.backends.cuda.matmul
    if dtype == "bfloat16":
        return bool(flags.allow_bf16_reduced_precision_reduction)
    return bool(flags.allow_fp16_reduced_precision_reduction or flags.allow_fp16_accumulation)


def _uses_tf32(flags: Any) -> bool:
    # Releases that have the newer switch refuse to read the older once the newer has been set.
    precision = getattr(flags, "fp32_precision", None)
    return bool(flags.allow_tf32 if precision is None else precision == "tf32")
