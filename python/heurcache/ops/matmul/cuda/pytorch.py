"""`torch.matmul`, so that no shape is much slower than it is in PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ....model.algorithm import Config, Plan
from ....model.errors import Decline
from ....opkit.cuda.algorithm import TorchAlgorithm, vendor_seconds
from ....opkit.cuda.calls import ArrayKernel
from ....opkit.cuda.operands import result_allocator, viewer
from ....opkit.task import dense
from ..task import MatmulTask


class Pytorch(TorchAlgorithm[MatmulTask]):
    name = "torch"

    def workspace(self, task: MatmulTask, config: Config) -> int:
        """Count the copies that PyTorch may make, of whatever is broadcast or has gaps."""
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

        def run(a: Any, b: Any, out: Any, scales: None) -> Any:
            # The switch holds for the whole process, so it is not ours to change.
            if forbids_tf32 and _uses_tf32(flags):
                raise Decline("PyTorch is set to use TF32, which needs precision='fast'")
            out = allocate() if out is None else out
            try:
                # With `out`, autocast leaves the types alone.
                multiply(view_a(a), view_b(b), out=view_out(out))
            except torch.cuda.OutOfMemoryError as error:
                raise MemoryError(str(error)) from None
            return out

        return ArrayKernel(run)


class RocmPytorch(Pytorch):
    name = "torch_rocm"
    backend = "rocm_vendor"


def _uses_tf32(flags: Any) -> bool:
    # Releases that have the newer switch refuse to read the older once the newer has been set.
    precision = getattr(flags, "fp32_precision", None)
    return bool(flags.allow_tf32 if precision is None else precision == "tf32")
