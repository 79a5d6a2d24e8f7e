"""Deep copies of a call's arguments, which keep their arrays' strides and what those share."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import _core, arrays
from ...backends import for_device
from ...model.algorithm import Untunable
from ...model.interrupts import propagate
from ...model.report import format_bytes
from ...tuning.leaves import gradient_of, parts

# A pristine copy, the reference's, a candidate's, and room for two results of about their size.
_COPIES = 5

_IMMUTABLE = frozenset((bool, int, float, complex, str, bytes, type(None)))


def arrays_in(values: Mapping[str, Any]) -> list[Any]:
    found = {}
    for name, value in values.items():
        if type(value) is np.ndarray:
            found[id(value)] = value
        elif type(value) not in _IMMUTABLE:
            found.update({id(part): part for _, part in parts(value, name) if _core.is_array(part)})
    return list(found.values())


def sentinels(values: Mapping[str, Any], defaults: Sequence[Any]) -> dict[int, Any]:
    """Return, by id, the objects that mean something only as themselves."""
    found = [
        part
        for name, value in values.items()
        if type(value) is not np.ndarray and type(value) not in _IMMUTABLE
        for _, part in parts(value, name)
        if type(part) is object
    ]
    found += [value for value in defaults if getattr(value, "__dict__", None) == {}]
    return {id(sentinel): sentinel for sentinel in found}


def require_memory(values: Mapping[str, Any], *, above: int = 0) -> None:
    """Raise `Untunable` unless the copies fit. Up to `above` bytes, the system is not asked."""
    for device, members in _by_device(values).items():
        if all(type(a) is np.ndarray and a.flags.forc for a in members) and (
            _COPIES * sum(array.nbytes for array in members) <= above
        ):
            continue
        spans = sum(stop - start for start, stop, _ in arrays.overlapping(members))
        needed = _COPIES * max(spans, *(arrays.spec_of(array).nbytes for array in members))
        if needed > above and needed > (free := for_device(device).free_memory()):
            raise Untunable(
                f"copies of the arguments need {format_bytes(needed)} of memory,"
                f" and {format_bytes(free)} is free"
            )


def copied(values: Mapping[str, Any], kept: Mapping[int, Any]) -> dict[str, Any]:
    memo = dict(kept)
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
