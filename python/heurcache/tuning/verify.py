"""Compares a candidate's results with the reference's, element by element, through containers."""

from __future__ import annotations

import enum
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import _core, arrays
from ..backends import for_device
from ..model.errors import brief
from ..model.interrupts import propagate
from ..model.specs import type_name
from .closeness import is_float, outside, same_bits

Array: TypeAlias = npt.NDArray[Any]

# (where it lies, an array on the host or a plain value). Containers appear as their type's name.
Leaves: TypeAlias = list[tuple[str, Any]]

_NUMBERS = (bool, int, float, complex, np.number, np.bool_)
_ATOMS = (str, bytes, type, type(None), FunctionType, MethodType, ModuleType, np.generic, np.dtype)
_MAX_PARTS = 2_000_000


def on_host(array: Any) -> Array:
    if isinstance(array, np.ndarray):
        return array.view(np.ndarray)
    return for_device(arrays.spec_of(array).device).to_host(array)


def gradient_of(array: Any) -> Any:
    return array.grad if getattr(array, "is_leaf", False) else None


def parts(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the arrays and plain values within a value, and a marker for each container."""
    for count, part in enumerate(_parts(value, path, {})):
        if count > _MAX_PARTS:
            raise ValueError(f"{path} has more than {_MAX_PARTS} parts")
        yield part


def _parts(value: Any, path: str, seen: dict[int, Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, _NUMBERS + _ATOMS) or type(value) is object:
        yield path, value
    elif _core.is_array(value):
        yield path, value
        if isinstance(value, np.ma.MaskedArray):
            yield f"{path}.mask", np.ma.getmaskarray(value)
        if (gradient := gradient_of(value)) is not None:
            yield f"{path}.grad", gradient
    elif id(value) not in seen:
        seen[id(value)] = value
        children = _children(value)
        yield path, value if children is None else f"a {type_name(type(value))}"
        for suffix, child in children or ():
            yield from _parts(child, path + suffix, seen)
        # Whether two equal lists are one list is no part of a value. Other objects are visited
        # once, since they can form graphs with countless paths.
        if isinstance(value, tuple | list | dict):
            del seen[id(value)]


def _is_plain(value: Any) -> bool:
    """Return whether a value's copy is equal to it and prints alike."""
    if isinstance(value, tuple | frozenset):
        return all(map(_is_plain, value))
    return isinstance(value, (*_NUMBERS, *_ATOMS, enum.Enum))


def _children(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, tuple | list):
        return [(f"[{place}]", item) for place, item in enumerate(value)]
    if isinstance(value, Mapping):
        if not all(map(_is_plain, value)):
            return [(f".items[{place}]", item) for place, item in enumerate(value.items())]
        return sorted(((f"[{key!r}]", item) for key, item in value.items()), key=lambda p: p[0])
    if isinstance(value, set | frozenset):  # Copies of objects lie in another order.
        return None if all(map(_is_plain, value)) else [(".size", len(value))]
    try:  # Any other object is what pickling would keep of it.
        state = value.__reduce_ex__(4)
    except Exception as error:
        propagate(error)
        return None
    if isinstance(state, str):
        return None
    items = [list(item) if isinstance(item, Iterator) else item for item in state[1:5]]
    return [(".state" * (place != 1), item) for place, item in enumerate(items)]


def leaves(value: Any, path: str) -> Leaves:
    """Flatten a value. Each array is preceded by its kind, and becomes a view on the host."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return [(path, "a numpy.ndarray"), (path, value)]
    if type(value) in (int, float, str, bool) or value is None:
        return [(path, value)]
    found: Leaves = []
    for where, part in parts(value, path):
        if not _core.is_array(part):
            found.append((where, part))
            continue
        kind = np.ndarray if isinstance(part, np.memmap) else type(part)
        tracked = " that requires a gradient" if getattr(part, "requires_grad", False) else ""
        found.append((where, f"a {type_name(kind)}{tracked}"))
        array = on_host(part)
        if array.dtype.hasobject:
            found += leaves(array.tolist(), where)
        elif isinstance(part, np.ma.MaskedArray):  # Masked elements are not compared.
            found.append((where, part.filled(0)))
        else:
            found.append((where, array))
    return found


def proves_nothing(expected: Leaves) -> bool:
    """Return whether there are numbers and all are zero or NaN, which wrong code gives too."""
    # Beside an array, a scalar such as its length is no evidence.
    numbers = [value for _, value in expected if isinstance(value, np.ndarray)] or [
        np.asarray(value) for _, value in expected if isinstance(value, _NUMBERS)
    ]
    return bool(numbers) and not any(
        array.dtype.kind in "SUMmO"
        or array.dtype.names
        or any((part.astype(bool) & (part == part)).any() for part in (array.flat[:64], array))
        for array in numbers
    )


def digest(found: Leaves) -> tuple[Any, ...]:
    """Return a checksum of every bit."""
    sums = []
    for _, value in found:
        if isinstance(value, np.ndarray):
            sums.append(zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data))
        elif isinstance(value, (*_NUMBERS, str, bytes, bytearray)):
            sums.append(hash(value if type(value) is int else repr(value)))
        elif isinstance(value, set | frozenset):
            sums.append(hash(frozenset(value)))
    return tuple(sums)


def poison(like: Array) -> Array:
    """Return values that no right algorithm is likely to write. Booleans have no such value."""
    if like.dtype.kind in "iu":
        return np.full(like.shape, np.iinfo(like.dtype).max - 0x15, like.dtype)
    return np.full(like.shape, np.nan, like.dtype) if is_float(like.dtype) else np.zeros_like(like)


@dataclass(frozen=True)
class Tolerance:
    """An element passes within `atol + rtol × its magnitude`, or that of the array's bulk."""

    rtol: float | None = None
    atol: float = 0.0
    check: Callable[[Any, Any], object] | None = None

    def fault(self, found: Leaves, expected: Leaves) -> str | None:
        """Return the first difference that matters, else None."""
        for (where, value), (place, wanted) in zip(found, expected, strict=False):
            if where != place:
                return f"there is {where} where {place} is expected"
            if fault := self._difference(value, wanted):
                return f"{where}{fault}"
        if len(found) != len(expected):
            longer = max(found, expected, key=len)
            where = longer[min(len(found), len(expected))][0]
            return f"{where} is {'missing' if longer is expected else 'not expected'}"
        return None

    def _difference(self, value: Any, wanted: Any) -> str | None:
        if isinstance(wanted, np.ndarray) and isinstance(value, np.ndarray):
            if value.shape != wanted.shape:
                return f" has shape {value.shape}, not {wanted.shape}"
            if value.dtype == wanted.dtype and same_bits(value, wanted):
                return None
            if value.dtype.newbyteorder("=") != wanted.dtype.newbyteorder("="):
                return f" has dtype {value.dtype}, not {wanted.dtype}"
            return self._elements(value, wanted)
        if isinstance(wanted, _NUMBERS) and isinstance(value, _NUMBERS):
            return (
                None if value == wanted else self._elements(np.asarray(value), np.asarray(wanted))
            )
        if isinstance(wanted, MethodType) and isinstance(value, MethodType):
            value, wanted = value.__func__, wanted.__func__
        same = value is wanted or (type(value) is type(wanted) and bool(value == wanted))
        return None if same else f" is {brief(value)}, not {brief(wanted)}"

    def _elements(self, value: Array, wanted: Array) -> str | None:
        if wanted.dtype.names:
            faults = (self._elements(value[name], wanted[name]) for name in wanted.dtype.names)
            return next(filter(None, faults), None)
        for places, bounds in outside(value, wanted, self.rtol, self.atol):
            index = np.unravel_index(places[0], wanted.shape)
            where = [int(i) for i in index] or ""
            return f"{where} is {value[index]}, not {wanted[index]} (allowed error {bounds[0]:.3g})"
        return None


EXACT = Tolerance(rtol=0.0)
