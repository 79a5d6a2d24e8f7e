"""What a result shares with a call's arguments, with itself, and with later results."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ... import _core, arrays
from ...tuning import leaves

_MAX_PARTS = 64

# A result that something still holds is watched for this many more runs, or seconds.
_MIN_RUNS, _MAX_RUNS = 2, 64
_PATIENCE = 0.25


class Sharing(NamedTuple):
    """`arguments` has pairs of a part of the result and the name of an argument."""

    arguments: set[tuple[str, str]]
    within: set[tuple[str, str]]
    read_only: set[str]

    def fault(self, expected: Sharing, copyable: Sequence[str]) -> str | None:
        """Where the reference returns one of the arguments that are `copyable`, a copy will do."""
        for where, name in sorted(self.arguments - expected.arguments):
            return f"{where} shares memory with the argument {name!r}, and the reference's does not"
        for where, name in sorted(expected.arguments - self.arguments):
            if name not in copyable:
                return f"{where} is a copy, and the reference's shares memory with {name!r}"
        for first, second in sorted(self.within - expected.within):
            return f"{first} shares memory with {second}, and the reference's does not"
        for where in sorted(self.read_only - expected.read_only):
            return f"{where} is read-only, and the reference's is not"
        return None


def sharing_of(result: Any, arguments: Mapping[str, Any]) -> Sharing:
    found = Sharing(set(), set(), set())
    if not (own := _mutable_parts(result, "result")):
        return found
    for name, argument in arguments.items():
        for _, theirs in _mutable_parts(argument, name):
            found.arguments.update((where, name) for where, part in own if _same(part, theirs))
    found.within.update((a, b) for (a, x), (b, y) in combinations(own, 2) if _same(x, y))
    for where, part in own:
        if isinstance(part, np.ndarray) and part.size and not part.flags.writeable:
            found.read_only.add(where)
        elif _core.is_array(part) and _repeats_elements(part):
            found.within.add((where, "itself"))
    return found


def is_released(holder: list[Any], arguments: Mapping[str, Any]) -> bool:
    """Take a result out of its one holder. Return True if nothing else can reach its memory."""
    given = [part for name, value in arguments.items() for _, part in _mutable_parts(value, name)]
    own = [p for _, p in _mutable_parts(holder.pop(), "") if not any(_same(p, g) for g in given)]
    owners = [_owner(part) for part in own if _core.is_array(part)]
    if any(owner is None for owner in owners):
        return False
    # Holders come before what they hold, so that each is freed before its parts are counted.
    pending = list({id(part): part for part in (*own, *owners)[::-1]}.values())
    last = {id(owner) for owner in owners}
    pending.sort(key=lambda part: id(part) not in last)
    pending.append(object())
    del own, owners
    alone = sys.getrefcount(pending[-1])
    collected = False
    while pending:
        if sys.getrefcount(pending[-1]) > alone or _shares_storage(pending[-1]):
            if collected:
                return False
            collected = gc.collect(1) >= 0  # An inner function and its variables may form a cycle.
        else:
            pending.pop()
    return True


def reused_part(run: Callable[[], Any]) -> str | None:
    """Return the part of a result that a later run returns again."""
    first = _mutable_parts(run(), "result")
    deadline = time.monotonic() + _PATIENCE
    for count in range(_MAX_RUNS):
        if count >= _MIN_RUNS and time.monotonic() > deadline:
            break
        later = _mutable_parts(run(), "result")
        for where, part in first:
            if not _is_frozen(part) and any(_same(part, other) for _, other in later):
                return where
    return None


def _mutable_parts(value: Any, path: str) -> list[tuple[str, Any]]:
    """Return the first arrays, containers and objects of a value that its holder could change."""
    if type(value) is np.ndarray:
        return [(path, value)]
    if type(value) in leaves.IMMUTABLE or isinstance(value, np.generic):
        return []
    return [part for part, _ in zip(_walk(value, path, 4), range(_MAX_PARTS), strict=False)]


def _walk(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    children: Any = ()
    if type(value) in leaves.IMMUTABLE or isinstance(value, np.generic) or callable(value):
        return
    if leaves.is_table(value):
        yield from [(path, value)] if hasattr(value, "axes") else ()  # An index cannot be written.
        children = [(".values", block) for block in _unguarded_blocks(value)]
    elif leaves.is_sparse(value):
        yield path, value
        children = [] if _core.is_array(value) else [(".data", getattr(value, "data", None))]
    elif _core.is_array(value) or isinstance(value, set | bytearray):
        yield path, value
    elif isinstance(value, tuple | list):
        yield from [(path, value)] if isinstance(value, list) else ()
        children = ((f"[{place}]", item) for place, item in enumerate(value[:_MAX_PARTS]))
    elif isinstance(value, dict):
        yield path, value
        children = leaves.children_of(value) if len(value) <= _MAX_PARTS else ()
    elif held := leaves.attributes_of(value):
        if not leaves.is_value(value):
            yield path, value
        children = (
            (f".{n}", item)
            for n, item in held.items()
            if not hasattr(item, "__dict__") or _core.is_array(item)
        )
    for suffix, child in children if depth else ():
        yield from _walk(child, path + suffix, depth - 1)


def _unguarded_blocks(table: Any) -> Iterator[Any]:
    """Yield a table's arrays, but for the shared ones that pandas copies on writing."""
    for block in getattr(getattr(table, "_mgr", None), "blocks", ()):
        refs = getattr(block, "refs", None)
        if type(block.values) is np.ndarray and refs is not None and not refs.has_reference():
            yield block.values


def _same(first: Any, second: Any) -> bool:
    if _is_dense(first) and _is_dense(second):
        return arrays.share(first, second)
    return first is second


def _is_dense(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (_core.is_array(value) and not leaves.is_sparse(value))


def _is_frozen(part: Any) -> bool:
    return isinstance(part, np.ndarray) and isinstance(_owner(part), bytes)


def _repeats_elements(array: Any) -> bool:
    if not _is_dense(array) or (isinstance(array, np.ndarray) and array.flags.forc):
        return False
    spec = arrays.spec_of(array)
    return spec.extent[1] - spec.extent[0] < spec.nbytes


def _owner(array: Any) -> Any:
    """Return the object whose life is that of an array's memory, or None if that is unknown."""
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    if isinstance(array, np.ndarray):
        return array if array.flags.owndata else None
    if hasattr(array, "untyped_storage") and _is_dense(array):
        storage = array.untyped_storage()
        return storage if storage.resizable() else None
    return array if isinstance(array, bytes | bytearray) else None


def _shares_storage(part: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(part, torch.UntypedStorage):
        return False
    return bool(torch._C._storage_Use_Count(part._cdata) > 1)
