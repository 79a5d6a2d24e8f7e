"""Runs PyTorch models on heurcache.

Dynamo captures a model and calls `_backend`, either for `torch.compile` or for the `forward` that
`accelerate` gives its copy (`_forward`). `_capture` reads the captured graph once. For each set of
sizes, `_lowering` splits it into networks and calls that stay PyTorch's, which make a `_program`.
`_operators`, `_views` and `_attention` say what each of PyTorch's functions is in a network, and
`_watch` notices when weights change.
"""

from __future__ import annotations

import copy
from typing import Any, TypeVar

import torch
from torch import nn

from ..model.errors import bad_argument
from ._explain import explain
from ._forward import Call, Forward, may_drop_padding

__all__ = ["accelerate", "explain"]

_Model = TypeVar("_Model", bound=nn.Module)


def accelerate(model: _Model) -> _Model:
    """Return a copy of `model` for inference, which runs on heurcache.

    What heurcache cannot take stays PyTorch's. The original is unchanged.
    """
    if not isinstance(model, nn.Module):
        raise bad_argument("accelerate", "model", model, "a torch.nn.Module", wrong_type=True)
    # Tensors made in inference mode could not be changed outside it.
    with torch.inference_mode(False), torch.no_grad():
        result = copy.deepcopy(model, _computed_tensors(model))
    if getattr(result, "training", False):
        result.eval()
    for parameter in result.parameters():
        parameter.requires_grad, parameter.grad = False, None
    for module in filter(_can_be_captured, result.modules()):
        if module is result or may_drop_padding(module):
            vars(module).setdefault("forward", Forward(module))
        elif next(module.parameters(), None) is not None:
            Call(module)
    return result


def _computed_tensors(model: nn.Module) -> dict[int, Any]:
    """Copy the tensors that `deepcopy` refuses, such as the weights that pruning leaves."""
    return {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in (*vars(module).values(), *module.buffers(recurse=False))
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }


def _can_be_captured(module: nn.Module) -> bool:
    return (
        not isinstance(module, (torch.fx.GraphModule, torch.jit.ScriptModule))
        and type(module).forward is not nn.Module.forward
    )
