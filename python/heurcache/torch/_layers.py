"""Runs one of PyTorch's convolutions on heurcache, alone or with what has been folded into it."""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad

from ..ops.conv.layer import Conv2d
from ._watch import Watch

_CPU = torch.device("cpu")
_REQUIRES_GRAD = attrgetter("requires_grad")


class HeurcacheConv2d(nn.Conv2d):  # type: ignore[misc]
    """Gives what `nn.Conv2d` would, in the same memory order."""

    _alone: Folded | None = None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if is_eager() and takes(input):
            if self._alone is None or self._alone.conv is not self:
                self._alone = Folded(self)
            batched = input.ndim != 3
            x = input if batched else input.unsqueeze(0)
            result = self._alone(x, None, gives_channels_last(x, self))
            if result is not None:
                return result if batched else result.squeeze(0)
        return super().forward(input)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_alone"}


@dataclass
class _Built:
    """`shapes` holds those of the latest input and of its result."""

    watch: Watch
    tensors: list[torch.Tensor]
    layer: Conv2d | None
    shapes: tuple[Any, tuple[int, ...] | None] = (None, None)


class Folded:
    """A convolution, a batch norm and an activation as one layer, which follows their weights."""

    def __init__(
        self, conv: nn.Conv2d, norm: nn.BatchNorm2d | None = None, activation: str | None = None
    ) -> None:
        self.conv, self._norm, self._activation = conv, norm, activation
        self._built: _Built | None = None

    def __call__(self, x: Any, z: Any, channels_last: bool) -> torch.Tensor | None:
        """Return the result, or None if the call is PyTorch's to run or to refuse."""
        if not takes(x):
            return None
        built, conv = self._built, self.conv
        if built is None or not built.watch.holds():
            built = self._built = self._build()
        if built.layer is None:
            return None
        if torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, built.tensors)):
            return None
        given, shape = built.shapes
        if x.shape != given:
            shape = _result_shape(conv, x.shape)
            built.shapes = x.shape, shape
        if shape is None or not (z is None or (takes(z) and z.shape == shape)):
            return None
        if conv.padding_mode != "zeros":
            x = nn.functional.pad(x, conv._reversed_padding_repeated_twice, conv.padding_mode)
        out = empty(shape, channels_last)
        built.layer(to_numpy(x), None if z is None else to_numpy(z), out.numpy())
        return out

    def _build(self) -> _Built:
        watch, tensors = Watch(), []
        for module in (self.conv, self._norm):
            if module is not None:
                watch.options(module)
                watch.tensors(module)
                tensors += module.parameters()
        return _Built(watch, tensors, self._layer())

    def _layer(self) -> Conv2d | None:
        conv, norm = self.conv, self._norm
        # Pruning and weight norm compute the weight anew for each call.
        if not {"weight", "bias"} <= conv._parameters.keys():
            return None
        w, bias = conv.weight, conv.bias
        operands = [w, bias]
        if norm is not None:
            operands += [norm.running_mean, norm.running_var, norm.weight, norm.bias]
        if not all(tensor is None or _is_float32(tensor) for tensor in operands):
            return None
        if w.ndim != 4 or not w.numel() or w.shape[0] % conv.groups:
            return None
        if any(tensor is not None and tensor.shape != w.shape[:1] for tensor in operands[1:]):
            return None
        if norm is not None:
            w, bias = _fold(w, bias, norm)
            if not (w.isfinite().all() and bias.isfinite().all()):
                return None
        padding = conv.padding if conv.padding_mode == "zeros" else 0
        options = pair(conv.stride), pair(padding), pair(conv.dilation), conv.groups
        return Conv2d(w, bias, *options, activation=self._activation)


def is_eager() -> bool:
    """Return whether nothing is recording or changing PyTorch's operations. Whatever does would
    not see ours: `torch.jit.trace`, for one, would keep their results as constants."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch.is_autocast_enabled("cpu")
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or forward_ad._current_level >= 0
    )


def takes(x: Any) -> bool:
    return _is_float32(x) and not (x.requires_grad and torch.is_grad_enabled())


def to_numpy(x: torch.Tensor) -> Any:
    try:
        return x.numpy()
    except RuntimeError:  # It is lazily negated, say. Forcing costs three more calls.
        return x.numpy(force=True)


def empty(shape: tuple[int, ...], channels_last: bool) -> torch.Tensor:
    order = memory_format(channels_last)
    return torch.empty(shape, dtype=torch.float32, device=_CPU, memory_format=order)


def memory_format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def gives_channels_last(x: Any, *convs: nn.Conv2d) -> bool:
    """Return whether PyTorch would store channels-last what these convolutions make of `x`."""
    return stays_channels_last(_looks_channels_last(x), *convs)


def stays_channels_last(channels_last: bool, *convs: nn.Conv2d) -> bool:
    """Return the same for an input that is known to be stored so, or not."""
    for conv in convs:
        kept = channels_last and conv.padding_mode != "circular"  # That makes a contiguous copy.
        channels_last = kept or _looks_channels_last(conv.weight)
    return channels_last


def _looks_channels_last(x: Any) -> bool:
    """PyTorch goes by the order of the strides, so a crop of a channels-last image counts."""
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided or x.is_nested or x.ndim != 4:
        return False
    strides, shape = x.stride(), x.shape
    least = strides[1]
    for axis in (1, 3, 2, 0):
        if not 0 < least <= strides[axis] or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def _is_float32(x: Any) -> bool:
    return (
        type(x) in (torch.Tensor, nn.Parameter)
        and x.dtype is torch.float32
        and x.is_cpu
        and x.layout is torch.strided
        and not x.is_nested
    )


@torch.no_grad()  # type: ignore[untyped-decorator]
def _fold(w: torch.Tensor, bias: torch.Tensor | None, norm: nn.BatchNorm2d) -> tuple[Any, Any]:
    scale = (norm.running_var.double() + norm.eps).rsqrt()
    if norm.weight is not None:
        scale = scale * norm.weight
    shift = ((0 if bias is None else bias.double()) - norm.running_mean.double()) * scale
    if norm.bias is not None:
        shift = shift + norm.bias
    return w * scale.float().view(-1, 1, 1, 1), shift.float()


def _result_shape(conv: nn.Conv2d, shape: torch.Size) -> tuple[int, ...] | None:
    """Return None for an empty result, and for an input that does not fit."""
    if len(shape) != 4:
        return None
    filters, channels, *kernel = conv._parameters["weight"].shape
    sizes = shape[2:]
    if conv.padding != "same":
        padding = pair(0 if conv.padding == "valid" else conv.padding)
        axes = zip(sizes, kernel, padding, pair(conv.stride), pair(conv.dilation), strict=True)
        sizes = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, p, s, d in axes]
    if shape[1] != channels * conv.groups or min(*shape, *sizes) < 1:
        return None
    return shape[0], filters, *sizes


def pair(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, (tuple, list)):
        return value[0], value[-1]
    return value, value
