"""Runs a PyTorch model's convolutions on heurcache.

`accelerate` copies the model, changes the class of its convolutions (`_layers`), and gives each
module above them a `forward` (`_forward`) that traces the original one (`_tracing`) and fuses what
follows each convolution (`_fusion`). The copy keeps its modules and parameters. All that is derived
from them is built on first use, and again when they change (`_watch`).
"""

from __future__ import annotations

import copy
from typing import Any, TypeVar

import torch
from torch import nn

from ..model.errors import bad_argument
from ._forward import Forward
from ._layers import HeurcacheConv2d

__all__ = ["accelerate"]

_Model = TypeVar("_Model", bound=nn.Module)


def accelerate(model: _Model) -> _Model:
    """Return a copy of `model` for inference, whose convolutions run on heurcache.

    Batch norm, a residual add and an activation are folded into each convolution where `forward`
    can be traced. What heurcache cannot take stays PyTorch's. The original is unchanged.
    """
    if not isinstance(model, nn.Module):
        raise bad_argument("accelerate", "model", model, "a torch.nn.Module", wrong_type=True)
    # Tensors made in inference mode do not count their changes.
    with torch.inference_mode(False), torch.no_grad():
        result = copy.deepcopy(model, _computed_tensors(model))
    if getattr(result, "training", False):
        result.eval()
    for parameter in result.parameters():
        parameter.requires_grad, parameter.grad = False, None
    for module in result.modules():
        if type(module) is nn.Conv2d:
            module.__class__ = HeurcacheConv2d
    for module in result.modules():
        if _is_worth_tracing(module):
            module.forward = Forward(module)
    return result


def _computed_tensors(model: nn.Module) -> dict[int, Any]:
    """Copy the tensors that `deepcopy` refuses, such as the weights that pruning leaves."""
    return {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in (*vars(module).values(), *module.buffers(recurse=False))
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }


def _is_worth_tracing(module: nn.Module) -> bool:
    return (
        "forward" not in vars(module)
        and not isinstance(module, (HeurcacheConv2d, torch.fx.GraphModule, torch.jit.ScriptModule))
        and type(module).forward is not nn.Module.forward
        and any(type(inner) is HeurcacheConv2d for inner in module.modules())
    )
