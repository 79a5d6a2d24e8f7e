"""Lets a weight be resized while `_watch` has its memory marked as copy-on-write.

PyTorch 2.13 gives such a storage new memory without ending that state, and then fails an assertion
at every write. Asking for a pointer to write through ends it, so the methods here do that first.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

_METHODS = (
    (torch.Tensor, "resize_"),
    (torch.Tensor, "resize_as_"),
    (torch.UntypedStorage, "resize_"),
)


@cache
def allow_resizing() -> None:
    """It changes nothing if this PyTorch does not have the fault."""
    probe = torch.zeros(1, device="cpu")
    torch._lazy_clone(probe)
    probe.untyped_storage().resize_(16)
    try:
        probe.data_ptr()
    except RuntimeError:
        for owner, name in _METHODS:
            setattr(owner, name, _unmarking(getattr(owner, name)))


def _unmarking(resize: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(resize)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and _may_be_marked(self):
            self.data_ptr()
        return resize(self, *args, **kwargs)

    return method


def _may_be_marked(x: Any) -> bool:
    if type(x) is torch.UntypedStorage:
        return bool(x.device.type == "cpu")
    plain = type(x) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(x)
    return bool(plain and not torch._is_functional_tensor(x) and torch._C._is_cow_tensor(x))
