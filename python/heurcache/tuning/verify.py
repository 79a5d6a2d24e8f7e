"""Compares a candidate's results with the reference's, element by element, through containers."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from ..model.errors import brief
from ..model.specs import type_name
from .closeness import Array, is_float, outside, same_bits
from .leaves import NUMBERS, Entries, Leaves

_PLAIN_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex, "U": str, "S": bytes}


def proves_nothing(expected: Leaves) -> bool:
    """Return whether there are numbers and all are zero or NaN, which wrong code gives too."""
    # Beside an array, a scalar such as its length is no evidence.
    values = [
        value.values if type(value) is Entries else value
        for where, value in expected
        if _is_content(where)
    ]
    numbers = [value for value in values if isinstance(value, np.ndarray)] or [
        np.asarray(value) for value in values if isinstance(value, NUMBERS)
    ]
    return bool(numbers) and not any(
        array.dtype.kind in "SUMmO"
        or array.dtype.names
        or any((part.astype(bool) & (part == part)).any() for part in (array.flat[:64], array))
        for array in numbers
    )


def _is_content(where: str) -> bool:
    return ".axes[" not in where and not where.endswith(".fill_value")


def _is_nan(value: Any) -> bool:
    return bool(value != value)


def _plain_type(value: Any) -> type:
    """Return the Python type of which a NumPy scalar is another form, else the value's own."""
    kind = type(value)
    plain = isinstance(value, np.generic) and kind.__module__ == "numpy"
    return _PLAIN_TYPES.get(value.dtype.kind, kind) if plain else kind


def _stands_for(value: Any, wanted: Any) -> bool:
    """Return whether a number of another type behaves as the wanted one does.

    Python's numbers have no width, so they stand for any of NumPy's of their kind.
    """
    if (kind := _plain_type(wanted)) is not _plain_type(value):
        return False
    return type(value) is kind or value.dtype == np.dtype(type(wanted))


def _are_empty_sums(value: Any, wanted: Any) -> bool:
    """Python's sum of no floats is the int 0."""
    kinds = {_plain_type(value), _plain_type(wanted)}
    return kinds == {int, float} and int in (type(value), type(wanted)) and value == wanted == 0


def _typed(value: Any) -> Any:
    """Return an item of a set in a form in which 1, 1.0 and True differ."""
    if isinstance(value, tuple):
        return tuple(map(_typed, value))
    if isinstance(value, set | frozenset):
        return frozenset(map(_typed, value))
    return _plain_type(value), value


def digest(found: Leaves) -> tuple[Any, ...]:
    """Return a checksum of every bit."""
    sums = []
    for _, part in found:
        value = part.values if type(part) is Entries else part
        if isinstance(value, np.ndarray):
            sums.append(zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data))
        elif isinstance(value, (*NUMBERS, str, bytes, bytearray)):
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
        if len(found) == len(expected) == 1 and _are_empty_sums(found[0][1], expected[0][1]):
            return None
        for (where, value), (place, wanted) in zip(found, expected, strict=False):
            if where != place:
                return f"there is {where} where {place} is expected"
            if value is not wanted and (fault := self._difference(value, wanted)):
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
        if type(wanted) is Entries and type(value) is Entries:
            return self._entries(value, wanted)
        if isinstance(wanted, NUMBERS) and isinstance(value, NUMBERS):
            return self._number(value, wanted)
        if isinstance(wanted, MethodType) and isinstance(value, MethodType):
            value, wanted = value.__func__, wanted.__func__
        same = _plain_type(value) is _plain_type(wanted) and (
            value == wanted or (_is_nan(value) and _is_nan(wanted))
        )
        if same and isinstance(wanted, set | frozenset):
            same = _typed(value) == _typed(wanted)
        return None if same else f" is {brief(value)}, not {brief(wanted)}"

    def _number(self, value: Any, wanted: Any) -> str | None:
        if type(value) is not type(wanted) and not _stands_for(value, wanted):
            found, right = (f"{type_name(type(n))} {n}" for n in (value, wanted))
            return f" is the {found}, not the {right}"
        # NumPy would round a Python number to the other's type, or fail to.
        if type(value) is type(wanted) and value == wanted:
            return None
        return self._elements(np.asarray(value), np.asarray(wanted))

    def _entries(self, value: Entries, wanted: Entries) -> str | None:
        if value.shape != wanted.shape:
            return f" has shape {value.shape}, not {wanted.shape}"
        if value.values.dtype != wanted.values.dtype:
            return f" has dtype {value.values.dtype}, not {wanted.values.dtype}"
        if np.array_equal(value.places, wanted.places):
            return self._elements(value.values, wanted.values, wanted.shape, wanted.places)
        places = np.union1d(value.places, wanted.places)
        both = np.zeros((2, len(places)), wanted.values.dtype)
        for row, entries in zip(both, (value, wanted), strict=True):
            row[places.searchsorted(entries.places)] = entries.values
        return self._elements(both[0], both[1], wanted.shape, places)

    def _elements(
        self, value: Array, wanted: Array, shape: tuple[int, ...] = (), at: Array | None = None
    ) -> str | None:
        """The entries of a sparse array lie `at` these flat indices of its `shape`."""
        if wanted.dtype.names:
            faults = (self._elements(value[name], wanted[name]) for name in wanted.dtype.names)
            return next(filter(None, faults), None)
        for places, bounds in outside(value, wanted, self.rtol, self.atol):
            index = np.unravel_index(places[0], wanted.shape)
            where = [*map(int, index if at is None else np.unravel_index(at[index], shape))] or ""
            return f"{where} is {value[index]}, not {wanted[index]} (allowed error {bounds[0]:.3g})"
        return None


EXACT = Tolerance(rtol=0.0)
