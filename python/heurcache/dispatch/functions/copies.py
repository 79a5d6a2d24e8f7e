"""Deep copies of a call's arguments, which keep their arrays' strides and what those share."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from inspect import Signature
from itertools import chain
from operator import is_
from typing import Any

import numpy as np

from ... import _core, arrays
from ...backends import for_device
from ...model.algorithm import Untunable
from ...model.interrupts import propagate
from ...tuning import memory
from ...tuning.leaves import IMMUTABLE, gradient_of, is_flat, parts

# A pristine copy, and the one that a run gets.
_COPIES = 2

_DEAR_TO_COPY = 1 << 17  # Bytes.


def _has_flat_rows(value: Any) -> bool:
    """Return whether a value is a list of points or of records, which needs no walk either."""
    return (
        type(value) in (list, tuple)
        and {list, tuple}.issuperset(map(type, value))
        and IMMUTABLE.issuperset(map(type, chain.from_iterable(value)))
    )


def _is_plain(value: Any) -> bool:
    return type(value) in IMMUTABLE or is_flat(value) or _has_flat_rows(value)


def holds_same_items(value: Any, before: Any) -> bool:
    """Return True if a copy of a plain list has the very items that it had. False says nothing."""
    if type(before) not in (list, tuple) or len(value) != len(before):
        return False
    if _has_flat_rows(before):
        if any(list(map(f, value)) != list(map(f, before)) for f in (type, len)):
            return False
        return all(map(is_, chain.from_iterable(value), chain.from_iterable(before)))
    return is_flat(before) and all(map(is_, value, before))


def arrays_in(values: Mapping[str, Any]) -> list[Any]:
    found = {}
    for name, value in values.items():
        if type(value) is np.ndarray and not value.dtype.hasobject:
            found[id(value)] = value
        elif not _is_plain(value):
            found.update({id(part): part for _, part in parts(value, name) if _core.is_array(part)})
    return list(found.values())


def sentinels(values: Mapping[str, Any], signature: Signature) -> dict[int, Any]:
    """Return, by id, the objects that mean something only as themselves."""
    found = [
        part
        for name, value in values.items()
        if type(value) is not np.ndarray and not _is_plain(value)
        for _, part in parts(value, name)
        if type(part) is object
    ]
    defaults = (parameter.default for parameter in signature.parameters.values())
    found += [value for value in defaults if getattr(value, "__dict__", None) == {}]
    return {id(sentinel): sentinel for sentinel in found}


def require_memory(values: Mapping[str, Any], *, above: int = 0) -> None:
    """Raise `Untunable` unless the copies fit. Up to `above` bytes, the system is not asked."""
    for device, size in (_bytes(values) or {"cpu": 0}).items():
        needed = _COPIES * size
        memory.require(for_device(device), needed if needed > above else 0)


def require_results(values: Mapping[str, Any], result: Any, *, private: bool, kept: int) -> None:
    """Likewise once the reference has returned, on `private` copies or on the call's arguments.

    Trials go on to hold `kept` copies of its result, beside a candidate's.
    """
    arguments = _bytes(values)
    for device, size in _bytes({"result": result}).items():
        copy = arguments.get(device, 0)
        if private:  # A candidate's arguments and result take the place of the reference's.
            memory.require(for_device(device), kept * size, held=2 * copy + size, result=size)
        else:
            memory.require(for_device(device), copy + (kept + 1) * size, held=copy)


def _bytes(values: Mapping[str, Any]) -> dict[str, int]:
    """Return the size of one copy, by device."""
    sizes = {}
    for device, members in _by_device(values).items():
        if all(type(array) is np.ndarray and array.flags.forc for array in members):
            sizes[device] = sum(array.nbytes for array in members)
        else:
            spans = sum(stop - start for start, stop, _ in arrays.overlapping(members))
            sizes[device] = max(spans, *(arrays.spec_of(array).nbytes for array in members))
    return sizes


def checksums(values: Mapping[str, Any]) -> list[object] | None:
    """Return what shows a write to any of the values, if they are plain and dear to copy."""
    found = [value for value in values.values() if type(value) not in IMMUTABLE]
    plain = all(type(v) is np.ndarray and v.flags.forc and not v.dtype.hasobject for v in found)
    if not plain or sum(array.nbytes for array in found) < _DEAR_TO_COPY:
        return None
    return [(a.shape, a.dtype, a.flags.writeable, _core.checksum(a)) for a in found]


def copied(values: Mapping[str, Any], kept: Mapping[int, Any]) -> dict[str, Any]:
    rows = (row for value in values.values() if _has_flat_rows(value) for row in value)
    memo = {id(flat): copy.copy(flat) for flat in chain(filter(is_flat, values.values()), rows)}
    memo |= kept
    copies = {}
    parameter = None
    try:
        groups = _by_device(values)  # Holds the arrays, so that no id in the memo is reused.
        for device, members in groups.items():
            memo.update(zip(map(id, members), for_device(device).clone(members), strict=True))
            for array in members:
                if (gradient := gradient_of(array)) is not None:
                    memo[id(array)].grad = memo[id(gradient)]
        for parameter, value in values.items():
            copies[parameter] = copy.deepcopy(value, memo)
    except Exception as error:
        propagate(error)
        name = "an array" if parameter is None else f"the argument {parameter!r}"
        raise Untunable(f"{name} cannot be copied: {type(error).__name__}: {error}") from error
    return copies


def _by_device(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for array in arrays_in(values):
        if not isinstance(array, np.ndarray):
            found.setdefault(arrays.spec_of(array).device, []).append(array)
        elif not array.dtype.hasobject:  # Those are deep-copied.
            found.setdefault("cpu", []).append(array)
    return found
