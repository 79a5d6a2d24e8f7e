"""PyTorch's convolution, so that no convolution of tensors is much slower than it is in PyTorch."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from operator import itemgetter, methodcaller
from typing import Any

from ....backends.cpu import openmp
from ....model.algorithm import Config, Plan
from ....model.errors import Decline
from ....model.specs import TensorSpec, contiguous_strides
from ....opkit.algorithm import Kernel
from ....opkit.task import memory_order
from ....opkit.tiling import ceil_div
from ....opkit.types import FLOAT64
from ....opkit.vendor import TorchOnCpu, as_target, as_tensor
from ..task import ConvTask

_ACTIVATIONS: dict[object, Callable[[Any], Any]] = {
    "relu": methodcaller("relu_"),
    "relu6": methodcaller("clamp_", 0, 6),
}
_MOST_WITNESSES = 64
# PyTorch's methods that spread errors over a tile, and those that sum in the result's own type.
_TRANSFORMS = {"NnpackSpatial", "Winograd3x3Depthwise"}
_SCATTERING = {"SlowTranspose2d", "SlowTranspose3d"}
# What `torch.convolution` arrives at for float64, by rank and by whether it is transposed.
_FLOAT64_KERNELS = {
    (2, False): "thnn_conv2d",
    (3, False): "slow_conv3d",
    (2, True): "slow_conv_transpose2d",
}


class Pytorch(TorchOnCpu[ConvTask]):
    name = "torch_cpu"
    switch = "conv"
    # It cannot write to `out`, so a trial that passed one would time a copy as well.
    allocates = True

    def kernel_refusal(self, task: ConvTask, config: Config) -> str | None:
        if refusal := super().kernel_refusal(task, config):
            return refusal
        if not task.fused or (task.activation and task.activation not in _ACTIVATIONS):
            return "takes a bias for each channel, and relu or relu6"
        if task.z and task.out.dtype.itemsize == 2:
            return "it would round the sums before adding z"
        if not task.transposed and any(axis.before != axis.after for axis in task.axes):
            return "needs the same padding on both sides"
        return None

    def bind_kernel(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Kernel:
        torch, witnesses, warm_path = sys.modules["torch"], _witnesses(task), None
        may_widen = task.transposed and task.out.dtype.itemsize == 2
        plain = not (task.z or may_widen or _pairs_with_a_neighbour(task))
        if (
            plain
            and witnesses is not None
            and all(_viewer(task, name) is _same for name in task.operands)
        ):
            warm_path = self.warm_path(
                task,
                **_warm_call(torch, task),
                conform=_conformer(task),
                witnesses=witnesses,
                activate=_ACTIVATIONS.get(task.activation),
            )
        return Kernel(whole=lambda fixed: self._function(task, fixed), warm_path=warm_path)

    def _function(self, task: ConvTask, fixed: Mapping[str, Any]) -> Callable[..., Any]:
        torch, guard = sys.modules["torch"], self.guard(task)
        view_x, view_w, view_bias, view_z, view_out = (_viewer(task, n) for n in task.operands)
        geometry, conform, switches = _geometry(task), _conformer(task), _switches(torch)
        skips, activate = task.padded or task.transposed, _ACTIVATIONS.get(task.activation)
        spreads = _pairs_with_a_neighbour(task)
        # Native layers usually follow, so ending PyTorch's threads belongs in a layer's time.
        stopper = openmp.stopper() if task.packed and task.settings.threads > 1 else None

        def check_weights(w: Any) -> Any:
            # PyTorch skips the padding, whose product with such a weight is NaN.
            if skips and not math.isfinite(w.sum()):
                raise Decline("a weight may not be finite")
            return w

        own_w = own_bias = None
        if fixed:
            own_w, own_bias = view_w(as_tensor(fixed["w"])), view_bias(as_tensor(fixed["bias"]))
            if len(task.axes) == 2 and memory_order(task.out)[-1] == 1:
                own_w = own_w.contiguous(memory_format=torch.channels_last)
        checked = own_w is not None and math.isfinite(own_w.sum())
        given_w = as_tensor(fixed.get("w"))

        methods: dict[tuple[bool, bool], Callable[..., Any]] = {}

        def convolve(x: Any, w: Any, bias: Any, z: Any, out: Any, scales: None) -> Any:
            if torch.is_autocast_enabled("cpu"):
                with torch.autocast("cpu", enabled=False):
                    return convolve(x, w, bias, z, out, None)
            x, w = as_tensor(x), given_w if fixed else as_tensor(w)
            guard(x, w)
            if spreads and not all(map(math.isfinite, torch.aminmax(x))):
                raise Decline("PyTorch would spread an input that is not finite")
            w, bias = (own_w, own_bias) if fixed else (view_w(w), view_bias(as_tensor(bias)))
            bias = bias if bias is None else bias.contiguous()
            arguments = view_x(x), w if checked else check_weights(w), bias, *geometry
            if (state := (switches[0](), switches[1]())) not in methods:
                methods[state] = _method(torch, arguments)
            y = methods[state](*arguments)
            if z is not None:
                y.add_(view_z(as_tensor(z)))
            if activate:
                activate(y)
            if out is None:
                out = conform(y)
            else:
                view_out(as_target(out)).copy_(y)
            if stopper:
                stopper.now()
            return out

        return convolve


def _warm_call(torch: Any, task: ConvTask) -> dict[str, Any]:
    """Return the function of a warm call, with its constants and switches. Going straight to
    PyTorch's kernel pays for part of our own call."""
    geometry, no_bias = _geometry(task), (None,) * (not task.bias)
    general = {"function": torch.convolution, "constants": no_bias + geometry}
    if task.out.dtype != FLOAT64:
        return {**general, "switches": _switches(torch)}
    name = _FLOAT64_KERNELS.get((len(task.axes), task.transposed), "")
    plain = task.groups == 1 and max(task.dilation) == 1 and not any(task.output_padding)
    specs = filter(None, (task.x, task.w, task.bias))
    dense = all(s.strides == contiguous_strides(s.shape, FLOAT64.itemsize) for s in specs)
    if not (plain and dense and hasattr(torch._C._nn, name)):
        return general
    # PyTorch reads one number sooner than a tuple.
    taps, *rest = (v[0] if len(set(v)) == 1 else v for v in (task.w.shape[2:], *geometry[:2]))
    constants = taps, *no_bias, *rest
    return {"function": getattr(torch._C._nn, name), "constants": constants, "early": 1}


def _geometry(task: ConvTask) -> tuple[Any, ...]:
    padding = tuple(axis.before for axis in task.axes)
    return task.stride, padding, task.dilation, task.transposed, task.output_padding, task.groups


def _pairs_with_a_neighbour(task: ConvTask) -> bool:
    """oneDNN multiplies 16-bit channels in pairs. It may complete an odd one with the next element
    in memory and a zero weight, so a NaN there would reach windows that do not hold it."""
    depthwise = task.channels == task.filters == task.groups > 1
    return task.out.dtype.itemsize == 2 and task.channels // task.groups % 2 == 1 and not depthwise


def _witnesses(task: ConvTask) -> list[tuple[int, ...]] | None:
    """Return places of outputs in which every tap meets an input: if all their channels are finite,
    so are the weights. It is empty if no tap ever misses, and None if there are no such few."""
    if not (task.padded or task.transposed):
        return []
    spans = []
    for axis in task.axes:
        if task.transposed:
            start = max(axis.reach - 1 - axis.before, 0)
            spans.append(range(start, start + axis.stride))
            inside = ceil_div(start + axis.before, axis.stride) < axis.length
        else:
            start = ceil_div(axis.before, axis.stride)
            spans.append(range(start, start + 1))
            inside = start * axis.stride + axis.reach <= axis.before + axis.length
        if not inside or spans[-1].stop > axis.outputs:
            return None
    return list(product(*spans)) if math.prod(map(len, spans)) <= _MOST_WITNESSES else None


def _conformer(task: ConvTask) -> Callable[[Any], Any]:
    """Return a function that gives PyTorch's result the shape and strides of the operator's."""
    shape, strides, view = task.result.shape, _steps(task.result), _viewer(task, "out")
    wanted = _steps(task.out)
    long_axes = itemgetter(*[axis for axis, size in enumerate(task.out.shape) if size > 1] or [0])

    def conform(y: Any) -> Any:
        found = y.stride()
        if long_axes(found) == long_axes(wanted):
            return y if found == strides and y.shape == shape else y.as_strided(shape, strides)
        out = y.new_empty_strided(shape, strides)
        view(out).copy_(y)
        return out

    return conform


def _switches(torch: Any) -> tuple[Callable[[], bool], Callable[[], bool]]:
    """Return the functions that read what `_method` depends on."""
    return torch._C._get_mkldnn_enabled, getattr(torch._C, "_get_nnpack_enabled", bool)


def _method(torch: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """Return `torch.convolution`, or what must replace it here to meet the contract."""

    def widened(x: Any, w: Any, bias: Any, *geometry: Any) -> Any:
        bias = bias if bias is None else bias.float()
        return torch.convolution(x.float(), w.float(), bias, *geometry).to(x.dtype)

    name = torch._C._select_conv_backend(*arguments).name
    if name in _TRANSFORMS:
        raise Decline(f"PyTorch would use {name}, whose errors may not stay local")
    narrow = arguments[0].element_size() == 2
    return widened if narrow and name in _SCATTERING else torch.convolution


def _steps(spec: TensorSpec) -> tuple[int, ...]:
    return tuple(stride // spec.dtype.itemsize for stride in spec.strides)


def _same(tensor: Any) -> Any:
    return tensor


def _viewer(task: ConvTask, name: str) -> Callable[[Any], Any]:
    """Return a function from a tensor to the task's view of it, which starts where it does."""
    spec = getattr(task, name)
    if not spec or (spec.shape, spec.strides) == (
        task.sources[name].given.shape,
        task.sources[name].given.strides,
    ):
        return _same
    shape, steps = spec.shape, _steps(spec)
    return lambda tensor: tensor.as_strided(shape, steps)
