"""Views, allocations and faithful copies of arrays in host memory."""

import sys
from collections.abc import Sequence
from itertools import combinations
from types import SimpleNamespace
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from ..model.specs import MAX_ALIGNMENT, TensorSpec, dtype_name
from .layout import locate, overlapping

_LINE = 64


def view(array: Any) -> npt.NDArray[Any]:
    """Return a plain NumPy array on the same memory."""
    if isinstance(array, np.ndarray):
        return array if type(array) is np.ndarray else array.view(np.ndarray)
    if _is_torch(array):
        array = array.detach().resolve_conj().resolve_neg()
    return _core.numpy_view(array)


def aligned_bytes(count: int, remainder: int = 0) -> npt.NDArray[np.uint8]:
    """Return `count` bytes that start `remainder` past the start of a cache line."""
    block = np.empty(count + _LINE, np.uint8)
    start = (remainder - block.ctypes.data) % _LINE
    return block[start : start + count]


def empty(spec: TensorSpec) -> Any:
    """Allocate an array as the spec says. Kinds other than PyTorch's come as NumPy arrays."""
    low, high = spec.extent
    memory = aligned_bytes(high - low, spec.alignment % MAX_ALIGNMENT + low)
    array = np.ndarray(spec.shape, spec.dtype, memory, -low, spec.strides)
    return as_torch(array) if spec.kind.startswith("torch.") else array


def clone(arrays: Sequence[Any]) -> list[Any]:
    """Copy each block of memory that the arrays share, and lay the same views over the copy."""
    simple = len(arrays) <= 8 and all(map(_is_simple, arrays))
    if simple and not any(np.may_share_memory(*pair) for pair in combinations(arrays, 2)):
        return [_clone_simple(array) for array in arrays]
    views = [view(array) for array in arrays]
    copies = list(views)
    for start, stop, members in overlapping(views):
        if any(views[i].dtype.hasobject for i in members):
            raise TypeError("an array of Python objects or strings cannot be copied faithfully")
        block = aligned_bytes(stop - start, start)
        block[:] = _bytes_at(start, stop - start)
        for i in members:
            spec, address = locate(views[i])
            copies[i] = np.ndarray(spec.shape, spec.dtype, block, address - start, spec.strides)
    return [_like(*pair) for pair in zip(arrays, copies, strict=True)]


def overlay(arrays: Sequence[Any], offsets: Sequence[int]) -> list[Any]:
    """Copy arrays, in order, into one block, in which each starts at its offset in bytes."""
    placed = [(locate(array)[0], offset) for array, offset in zip(arrays, offsets, strict=True)]
    low = min(offset + spec.extent[0] for spec, offset in placed)
    high = max(offset + spec.extent[1] for spec, offset in placed)
    anchor, start = max(placed, key=lambda pair: pair[0].alignment)
    block = aligned_bytes(high - low, anchor.alignment % MAX_ALIGNMENT + low - start)
    copies = [np.ndarray(s.shape, s.dtype, block, offset - low, s.strides) for s, offset in placed]
    for array, copy in zip(arrays, copies, strict=True):
        copy[...] = view(array)
    return [_like(*pair) for pair in zip(arrays, copies, strict=True)]


def share(first: Any, second: Any) -> bool:
    """Return whether two arrays of any kind have an element's memory in common, or may have."""
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        devices = {locate(array)[0].device for array in (first, second)}
        if devices != {"cpu"}:
            return len(devices) == 1 and len(overlapping([first, second])) == 1
    try:
        return bool(np.shares_memory(view(first), view(second), max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _is_simple(array: Any) -> bool:
    plain = type(array) is np.ndarray and array.flags.forc
    return plain and array.itemsize > 0 and not array.dtype.hasobject


def _clone_simple(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    # SciPy copies a view of under half its base's elements where it would share the original.
    line = _LINE if array.nbytes >= 2 * _LINE else MAX_ALIGNMENT
    block = np.empty(array.size + line // array.itemsize + 1, array.dtype)
    offset = (array.ctypes.data - block.ctypes.data) % line
    copy = np.ndarray(array.shape, array.dtype, block.view(np.uint8), offset, array.strides)
    copy[...] = array
    if not array.flags.writeable:
        copy.flags.writeable = False
    return copy


def _like(original: Any, copy: npt.NDArray[Any]) -> Any:
    """Give a copy the Python type of its original."""
    if isinstance(original, np.ma.MaskedArray):
        return np.ma.MaskedArray(
            copy, np.ma.getmask(original).copy(), fill_value=original.fill_value
        )
    if isinstance(original, np.ndarray):
        copy.flags.writeable = original.flags.writeable
        if type(original) is not np.ndarray:
            copy = copy.view(type(original))
            if not isinstance(original, np.memmap):
                _copy_attributes(original, copy)
        return copy
    if _is_torch(original):
        tensor = as_torch(copy)
        if type(original) is not type(tensor):
            tensor = tensor.as_subclass(type(original))
            _copy_attributes(original, tensor)
        return tensor.requires_grad_(original.requires_grad)
    if hasattr(original, "__array_namespace__"):
        return original.__array_namespace__().from_dlpack(copy)
    from copy import deepcopy

    return deepcopy(original)


def _copy_attributes(original: Any, copy: Any) -> None:
    """Give a copy what a subclass adds, such as a unit. What a trial could write to is copied."""
    held = dict(getattr(original, "__dict__", {}))
    for kind in type(original).__mro__:
        slots = vars(kind).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            if not name.startswith("__") and hasattr(original, name):
                setattr(copy, name, getattr(original, name))
    mutable = np.ndarray, list, dict, set
    copies = {name: v.copy() if isinstance(v, mutable) else v for name, v in held.items()}
    getattr(copy, "__dict__", {}).update(copies)


def _bytes_at(address: int, count: int) -> npt.NDArray[np.uint8]:
    interface = {"version": 3, "data": (address, True), "shape": (count,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _is_torch(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def as_torch(array: npt.NDArray[Any]) -> Any:
    import torch

    if array.dtype.kind in "biufc" and array.dtype.isbuiltin != 2:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    names = array.dtype.names
    return bits.view(getattr(torch, names[0] if names else dtype_name(array.dtype)))
