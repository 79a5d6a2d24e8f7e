"""Lets a weight be resized while `_watch` has its memory marked as copy-on-write.

PyTorch 2.13 gives such a storage new memory without ending that state, and then fails an assertion
at every write. Asking for a pointer to write through ends it, so that is done when one of these
methods is looked up on marked memory. They are not wrapped: `__torch_function__`, `torch.overrides`
and pickle know a method by its identity.
"""

from __future__ import annotations

from functools import cache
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
            setattr(owner, name, _Unmarking(getattr(owner, name)))


class _Unmarking:
    """A descriptor that gives PyTorch's own method."""

    def __init__(self, method: Any) -> None:
        self._method = method

    # Dynamo would otherwise compile this frame when a model resizes something.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __get__(self, x: Any, owner: type | None = None) -> Any:
        with torch._C.DisableTorchFunction():
            if _may_be_marked(x):
                x.data_ptr()
        return self._method.__get__(x, owner)


def _may_be_marked(x: Any) -> bool:
    if type(x) is torch.UntypedStorage:
        return bool(x.device.type == "cpu")
    plain = type(x) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(x)
    return bool(plain and not torch._is_functional_tensor(x) and torch._C._is_cow_tensor(x))
