"""PyTorch's convolution, so that no shape is much slower than it is in PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from ....backends.cuda.base import plain_memory_errors
from ....model.algorithm import Config, Plan
from ....opkit.activations import Activation
from ....opkit.cuda.algorithm import TorchAlgorithm, vendor_seconds
from ....opkit.cuda.calls import ArrayKernel
from ....opkit.cuda.operands import result_allocator, viewer
from ....opkit.cuda.work import strides_of
from ..task import ConvTask


class Pytorch(TorchAlgorithm[ConvTask]):
    name = "torch"
    # It cannot write to `out`, so a trial that passed one would time a copy as well.
    allocates = True

    def refusal(self, task: ConvTask, config: Config) -> str | None:
        if task.settings.workspace_limit is not None:
            return "its workspace cannot be known or limited"
        return super().refusal(task, config)

    def estimate(self, task: ConvTask, config: Config) -> float:
        return vendor_seconds(task, 1 + sum(map(bool, (task.bias, task.z, task.activation))))

    def solver(self, task: ConvTask) -> Callable[..., Any]:
        """Return a function of x, w, bias and z, whose result is laid out as PyTorch likes."""
        torch = sys.modules["torch"]
        functional = torch.nn.functional
        view_x, view_w, view_bias, view_z, _ = (viewer(task, name) for name in task.operands)
        activate = _in_place(torch, task.activation)
        before, after = zip(*task.padding, strict=True)
        even, zeros = task.transposed or before == after, (0,) * len(before)
        sides = [side for pair in reversed(task.padding) for side in pair]
        geometry = (
            task.stride,
            before if even else zeros,
            task.dilation,
            task.transposed,
            task.output_padding,
            task.groups,
        )
        per_channel = bool(task.bias and task.bias.ndim == 1)
        tuning, tf32 = task.settings.mode == "tune", task.settings.precision == "fast"

        def convolve(x: Any, w: Any, bias: Any) -> Any:
            cudnn = torch.backends.cudnn
            benchmark = (tuning or cudnn.benchmark) and not torch.cuda.is_current_stream_capturing()
            x = x if even else functional.pad(x, sides)
            with (
                torch.autocast("cuda", enabled=False)
                if torch.is_autocast_enabled()
                else nullcontext()
            ):
                # Only this entry takes the switches as arguments. The public one reads those of the
                # process, where TF32 is on by default.
                switches = benchmark, cudnn.deterministic, cudnn.enabled, tf32
                return torch._convolution(x, w, bias, *geometry, *switches)

        def solve(x: Any, w: Any, bias: Any, z: Any) -> Any:
            bias = view_bias(bias)
            y = convolve(view_x(x), view_w(w), bias.contiguous() if per_channel else None)
            for addend in (None if per_channel else bias, view_z(z)):
                if addend is not None:
                    y.add_(addend)
            if activate:
                activate(y)
            return y

        return solve

    def bind(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> ArrayKernel:
        solve, view_out = self.solver(task), viewer(task, "out")
        allocate, result, size = result_allocator(task), task.result, task.result.dtype.itemsize
        result_strides = tuple(stride // size for stride in result.strides)
        wanted = [(axis, step // size) for axis, step in enumerate(strides_of(task, "out")) if step]

        def run(x: Any, w: Any, bias: Any, z: Any, out: Any, scales: None) -> Any:
            with plain_memory_errors():
                y = solve(x, w, bias, z)
            strides = y.stride()
            if out is None and all(strides[axis] == step for axis, step in wanted):
                return y.as_strided(result.shape, result_strides)
            out = allocate() if out is None else out
            view_out(out).copy_(y)
            return out

        return ArrayKernel(run)


def _in_place(torch: Any, activation: Activation) -> Callable[[Any], Any] | None:
    functional = torch.nn.functional
    if isinstance(activation, tuple):
        return partial(functional.leaky_relu_, negative_slope=activation[1])
    functions = {
        None: None,
        "relu": torch.relu_,
        "sigmoid": torch.sigmoid_,
        "hswish": partial(functional.hardswish, inplace=True),
        "relu6": partial(functional.relu6, inplace=True),
        "silu": partial(functional.silu, inplace=True),
        "gelu": torch.ops.aten.gelu_,
        "gelu_tanh": partial(torch.ops.aten.gelu_, approximate="tanh"),
        "hsigmoid": partial(functional.hardsigmoid, inplace=True),
        "tanh": torch.tanh_,
    }
    return functions[activation]  # type: ignore[no-any-return]


class RocmPytorch(Pytorch):
    name = "torch_rocm"
    backend = "rocm_vendor"
