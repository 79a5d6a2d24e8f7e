"""What a result shares when it does not show its memory, as a PIL image over a buffer does not.

Only a change can tell, so a run's arguments are overwritten for a moment after it has returned.
No algorithm runs on the altered values: they may break a precondition, and make it hang or crash.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ... import _core
from ...tuning import leaves, verify
from .aliases import mutable_parts, same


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


def views_argument(runner: Callable[..., Any], fresh: Callable[[], Mapping[str, Any]]) -> bool:
    values, others = fresh(), _buffers(fresh())
    # What two copies share is the caller's own.
    own = [part for part in _buffers(values) if not any(same(part, other) for other in others)]
    others.clear()
    result = runner(*values.values())
    first, kept = _digest(result), [part.copy() for part in own]
    try:
        for part, before in zip(own, kept, strict=True):
            part[...] = before == 0
        return _digest(result) != first
    finally:  # A cache may have kept an argument.
        for part, before in zip(own, kept, strict=True):
            part[...] = before


def _digest(result: Any) -> object:
    return verify.digest(leaves.leaves(result, "result"))


def _buffers(values: Mapping[str, Any]) -> list[Any]:
    """Return writable views of the numbers that some values hold."""
    found = [part for value in values.values() for _, part in mutable_parts(value, "")]
    dense = (part for part in found if _core.is_array(part) and not leaves.is_sparse(part))
    views = [*map(leaves.on_host, dense), *(np.asarray(p) for p in found if type(p) is bytearray)]
    return [view for view in views if view.flags.writeable and view.dtype.kind in "biuf"]
