"""`torch.matmul`, so that no product of tensors is much slower than it is in PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ....model.algorithm import Config, Plan
from ....opkit.algorithm import Kernel
from ....opkit.vendor import TorchOnCpu, as_target, as_tensor
from ..task import MatmulTask


class Pytorch(TorchOnCpu[MatmulTask]):
    name = "torch_cpu"
    switch = "matmul"

    def bind_kernel(self, task: MatmulTask, config: Config, children: Sequence[Plan]) -> Kernel:
        torch, guard, result = sys.modules["torch"], self.guard(task), task.result
        given = [task.sources[name].given for name in "ab"]
        turn_a, turn_b = (
            task.problem.values[f"transpose_{name}"] and spec.ndim > 1
            for name, spec in zip("ab", given, strict=True)
        )
        a_bytes, b_bytes, out_bytes = (spec.extent[1] for spec in (*given, result))
        name = _function_name(given[0].shape, given[1].shape)
        function = getattr(torch, name)
        # With `out`, PyTorch would resize the result of a vector times a matrix, and `matmul` takes
        # it that the batch axes can be folded.
        takes_out = given[0].ndim > 1 and (name != "matmul" or result.contiguous)

        def multiply(a: Any, b: Any, out: Any, scales: None) -> Any:
            a, b, target = as_tensor(a), as_tensor(b), as_target(out)
            guard(a, b)
            if torch.is_autocast_enabled("cpu"):
                with torch.autocast("cpu", enabled=False):
                    return multiply(a, b, out, None)
            factors = a.mT if turn_a else a, b.mT if turn_b else b
            if out is None:
                return function(*factors).contiguous()
            start = target.data_ptr()
            overlaps = -a_bytes < a.data_ptr() - start < out_bytes or (
                -b_bytes < b.data_ptr() - start < out_bytes
            )
            if takes_out and not overlaps:
                function(*factors, out=target)
            else:
                target.copy_(function(*factors))
            return out

        if turn_a or turn_b:
            return Kernel(whole=lambda fixed: multiply)
        options = {"conform": torch.Tensor.contiguous, "takes_out": takes_out}
        warm_path = self.warm_path(task, function, **options)
        return Kernel(whole=lambda fixed: multiply, warm_path=warm_path)


def _function_name(a: tuple[int, ...], b: tuple[int, ...]) -> str:
    """Name what `torch.matmul` would call. Going there directly pays for part of our own call."""
    if len(a) == 2 >= len(b):
        return "mm" if len(b) == 2 else "mv"
    return "bmm" if len(a) == len(b) == 3 and a[0] == b[0] else "matmul"
