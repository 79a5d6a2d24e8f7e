"""What a result shares when it does not show its memory, as a PIL image over a buffer does not.

Only a change can tell, so the result is kept while the arguments get other values.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ... import _core
from ...model.interrupts import suppress
from ...tuning import leaves, verify
from .aliases import later_runs, mutable_parts, same


def hides_memory(result: Any) -> bool:
    """Return whether a part of a result converts to an array, but is not seen to hold one."""
    if all(map(_core.is_array, result if type(result) is tuple else (result,))):
        return False
    return any(
        (hasattr(type(part), "__array_interface__") or hasattr(type(part), "__array__"))
        and getattr(part, "readonly", True)  # Else it is an image that owns its pixels.
        and not leaves.is_table(part)
        and not any(_core.is_array(inner) for _, inner in mutable_parts(part, ""))
        for _, part in mutable_parts(result, "")
    )


def probe(runner: Callable[..., Any], fresh: Callable[[], Mapping[str, Any]]) -> str | None:
    """Return what a result shares: "" for nothing, and None if no other result could be had."""
    values, others = fresh(), _parts(fresh())
    result = runner(*values.values())
    first = _digest(result)
    with suppress(Exception):  # The other values may be no valid input.
        _vary(values, others)
        if _digest(result) != first:
            return "shares memory with an argument, and the reference's does not"
        for _ in later_runs():
            _vary(values := fresh(), others)
            if _digest(runner(*values.values())) == first:
                break
            if _digest(result) != first:
                return "is in memory that a later call returns again"
        else:
            return ""
    return None


def _digest(result: Any) -> object:
    return verify.digest(leaves.leaves(result, "result"))


def _parts(values: Mapping[str, Any]) -> list[Any]:
    return [part for value in values.values() for _, part in mutable_parts(value, "")]


def _vary(values: Mapping[str, Any], others: list[Any]) -> None:
    """Rows move down and a vector is halved, so that indices stay in range and in order."""
    for part in _parts(values):
        if any(same(part, other) for other in others):  # Copying left it the caller's own.
            continue
        if leaves.is_instance(part, "PIL.Image", "Image"):
            if not part.readonly:
                part.paste(part.rotate(180))
            continue
        array = leaves.buffer_of(part) if type(part) is bytearray else part
        if hasattr(array, "untyped_storage") and not leaves.is_sparse(array):
            array = leaves.on_host(array)
        if isinstance(array, np.ndarray) and array.flags.writeable and array.dtype.kind in "biuf":
            array = leaves.on_host(array)
            array[...] = np.roll(array, 1, 0) if array.ndim > 1 else array / 2
