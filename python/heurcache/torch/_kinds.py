"""What is known of PyTorch's operations. Any other may change its operands, or read their strides.

The kinds are "conv", "norm", "add", "max_pool", "global_pool", "flatten", those in `ACTIVATIONS`,
and two general ones: "follows" accepts any memory order and may hand it on; "ends" gives a result
that does not show it.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ._layers import HeurcacheConv2d

ACTIVATIONS = ("relu", "sigmoid", "hswish")

_MODULES: dict[type, str] = {
    HeurcacheConv2d: "conv",
    nn.ReLU: "relu",
    nn.Sigmoid: "sigmoid",
    nn.Hardswish: "hswish",
    nn.MaxPool2d: "max_pool",
    nn.Flatten: "flatten",
    nn.Linear: "ends",
    **dict.fromkeys(
        (
            *(nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d, nn.AvgPool2d, nn.BatchNorm2d),
            *(nn.ConvTranspose2d, nn.ELU, nn.GELU, nn.GroupNorm, nn.Hardsigmoid),
            *(nn.Hardtanh, nn.LeakyReLU, nn.Mish, nn.PReLU, nn.ReLU6, nn.SiLU, nn.Tanh),
            *(nn.Upsample, nn.ZeroPad2d),
        ),
        "follows",
    ),
}

# By their names in `torch`, `torch.nn.functional` and `operator`, and as a tensor's attributes.
_NAMES = {
    **dict.fromkeys(("add", "add_", "iadd"), "add"),
    **dict.fromkeys(("relu", "relu_"), "relu"),
    **dict.fromkeys(("sigmoid", "sigmoid_"), "sigmoid"),
    "hardswish": "hswish",
    "flatten": "flatten",
    **dict.fromkeys(("device", "dim", "dtype", "linear", "ndim", "shape", "size"), "ends"),
    **dict.fromkeys(
        (
            *("adaptive_avg_pool2d", "avg_pool2d", "batch_norm", "cat", "gelu"),
            *("hardsigmoid", "interpolate", "leaky_relu", "max_pool2d", "mean", "mul", "relu6"),
            *("silu", "sub", "tanh", "truediv"),
        ),
        "follows",
    ),
}
_FUNCTIONS = {
    getattr(home, name): name
    for home in (torch, F, operator)
    for name in _NAMES
    if hasattr(home, name)
}


def name_of(function: Any) -> str:
    return _FUNCTIONS.get(function, "")


def of_call(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    kind = _NAMES.get(name, "")
    if not args or "out" in kwargs:
        return ""
    if kind == "add" and (len(args) != 2 or kwargs):  # It has an alpha.
        return "follows"
    if name == "mean" and not kwargs and args[1:] in (((2, 3),), ([2, 3],), ((-2, -1),)):
        return "ends"
    if name == "adaptive_avg_pool2d" and args[1:] in ((1,), ((1, 1),)):
        return "global_pool"
    return kind


def of_module(module: nn.Module) -> str:
    kind = type(module)
    if kind is nn.BatchNorm2d:
        statistics = module._buffers.get("running_mean"), module._buffers.get("running_var")
        fixed = not module.training and all(tensor is not None for tensor in statistics)
        if fixed and {"weight", "bias"} <= module._parameters.keys():
            return "norm"
    if kind is nn.AdaptiveAvgPool2d and module.output_size in (1, (1, 1)):
        return "global_pool"
    return "" if getattr(module, "return_indices", False) else _MODULES.get(kind, "")


def is_identity(module: nn.Module) -> bool:
    kind = type(module)
    return kind is nn.Identity or (kind in (nn.Dropout, nn.Dropout2d) and not module.training)
