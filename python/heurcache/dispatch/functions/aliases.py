"""What a result shares with a call's arguments, with itself, and with later results."""

from __future__ import annotations

import gc
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import combinations, islice
from logging import Logger
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ... import _core, arrays
from ...tuning import leaves

_MAX_PARTS, _MAX_OBJECTS, _MAX_DEPTH = 96, 256, 8
_END = 24  # Items that are looked at, at each end of a container.
_INERT = type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, np.dtype, Enum, Logger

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
    if not (own := mutable_parts(result, "result")):
        return found
    for name, argument in arguments.items():
        for _, theirs in mutable_parts(argument, name):
            found.arguments.update((where, name) for where, part in own if same(part, theirs))
    found.within.update((a, b) for (a, x), (b, y) in combinations(own, 2) if same(x, y))
    for where, part in own:
        if isinstance(part, np.ndarray) and part.size and not part.flags.writeable:
            found.read_only.add(where)
        elif _core.is_array(part) and _repeats_elements(part):
            found.within.add((where, "itself"))
    return found


def is_released(holder: list[Any], arguments: Mapping[str, Any]) -> bool:
    """Take a result out of its one holder. Return True if nothing else can reach its memory."""
    given = [part for name, value in arguments.items() for _, part in mutable_parts(value, name)]
    own = [p for _, p in mutable_parts(holder.pop(), "") if not any(same(p, g) for g in given)]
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


def reused_parts(runner: Callable[..., Any], fresh: Callable[[], Mapping[str, Any]]) -> set[str]:
    """Return the parts of a result that a later run returns again."""
    result = runner(*fresh().values())  # Kept whole, so that a pool cannot take its memory back.
    first = [
        (where, part) for where, part in mutable_parts(result, "result") if not _is_frozen(part)
    ]
    deadline, reused = time.monotonic() + _PATIENCE, set[str]()
    for count in range(_MAX_RUNS):
        if len(reused) == len(first) or (count >= _MIN_RUNS and time.monotonic() > deadline):
            break
        later = mutable_parts(runner(*fresh().values()), "result")
        reused.update(w for w, part in first if any(same(part, other) for _, other in later))
    return reused


def mutable_parts(value: Any, path: str) -> list[tuple[str, Any]]:
    """Return the first arrays, containers and objects of a value that its holder could change."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return [(path, value)]
    if type(value) in leaves.IMMUTABLE:
        return []
    return list(islice(_walk(value, path, _MAX_DEPTH, {}), _MAX_PARTS))


def _walk(
    value: Any, path: str, depth: int, seen: dict[int, Any], *, within: bool = False
) -> Iterator[tuple[str, Any]]:
    """An object `within` another may well be shared, as settings are. Only its memory counts."""
    if type(value) in leaves.IMMUTABLE or isinstance(value, _INERT) or len(seen) > _MAX_OBJECTS:
        return
    children: Any = ()
    if leaves.is_table(value):
        yield from [(path, value)] if hasattr(value, "axes") else ()  # An index cannot be written.
        children = [(".values", block) for block in _unguarded_blocks(value)]
    elif leaves.is_sparse(value):
        yield path, value
        children = [(".data", _stored_values(value))]
    elif isinstance(value, np.ndarray):
        yield path, value
        if isinstance(value, np.ma.MaskedArray):
            children = [(".mask", np.ma.getmask(value))]
        elif value.dtype == object:
            children = _items(value.flat, value.size)
    elif _is_dense(value) or isinstance(value, set | bytearray):
        yield path, value
    elif isinstance(value, np.generic | bytes):
        if isinstance(value, np.void) and value.base is not None:  # A record is a view.
            yield path, np.asarray(value)
    elif isinstance(value, tuple | list | deque):
        yield from () if isinstance(value, tuple) else [(path, value)]
        children = _items(value, len(value))
    elif isinstance(value, dict):
        yield path, value
        few = len(value) <= 2 * _END
        children = leaves.children_of(value) if few else _items(list(value.values()), len(value))
    elif (memory := leaves.buffer_of(value)) is not None:
        yield path, memory
    elif id(value) not in seen:
        seen[id(value)] = value
        children = _held_by(value)
        if not (within or leaves.is_value(value) or callable(value)) and children:
            yield path, value
        within = True
    for suffix, child in children if depth else ():
        yield from _walk(child, path + suffix, depth - 1, seen, within=within)


def _items(items: Any, count: int) -> list[tuple[str, Any]]:
    """Return those at both ends."""
    places = (*range(min(count, _END)), *range(max(count - _END, _END), count))
    return [(f"[{place}]", items[place]) for place in places]


def _held_by(value: Any) -> list[tuple[str, Any]]:
    """Return an object's attributes, else what pickling would keep, else all that it refers to."""
    if (named := leaves.attributes_of(value)) and not hasattr(type(value), "__slots__"):
        return [(f".{name}", item) for name, item in named.items()]
    held = gc.get_referents(value)
    return leaves.children_of(value) or _items(held, len(held))


def _unguarded_blocks(table: Any) -> Iterator[Any]:
    """Yield a table's arrays, but for the shared ones that pandas copies on writing."""
    blocks = getattr(getattr(table, "_mgr", None), "blocks", ())
    held = [(block.values, getattr(block, "refs", None)) for block in blocks]
    if not hasattr(table, "axes") and (refs := getattr(table, "_references", None)):
        held = [(table._data, refs)]
    for values, refs in held:
        values = getattr(values, "_ndarray", getattr(values, "_data", values))
        if type(values) is np.ndarray and refs is not None and not refs.has_reference():
            yield values


def _stored_values(sparse: Any) -> Any:
    if not _core.is_array(sparse):
        return getattr(sparse, "data", None)
    return sparse._values() if sparse.is_sparse else sparse.values()


def same(first: Any, second: Any) -> bool:
    first, second = (
        leaves.buffer_of(p) if type(p) is bytearray and p else p for p in (first, second)
    )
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
    if isinstance(array, memoryview):  # Others may hold its exporter.
        return array.obj if isinstance(array.obj, bytes) else None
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
