"""Compares a candidate's results with the reference's, element by element, through containers."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from ..model.errors import brief
from .closeness import Array, is_float, outside, same_bits
from .leaves import NUMBERS, Entries, Leaves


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
        same = type(value) is type(wanted) and (
            value == wanted or (_is_nan(value) and _is_nan(wanted))
        )
        return None if same else f" is {brief(value)}, not {brief(wanted)}"

    def _number(self, value: Any, wanted: Any) -> str | None:
        if value != wanted:
            return self._elements(np.asarray(value), np.asarray(wanted))
        # NumPy rounds an integer to compare it with a float.
        rounded = np.asarray(wanted).dtype.kind in "iu" and np.asarray(value).item() != int(wanted)
        return f" is {value}, not {wanted}" if rounded and not self.rtol else None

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
