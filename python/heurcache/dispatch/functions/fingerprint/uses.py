"""What a piece of bytecode does with each variable: which parts it reads, writes or hands on."""

from __future__ import annotations

import dis
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from types import CodeType
from typing import Any, Literal, NamedTuple

_SILENT = ("NOP", "EXTENDED_ARG", "RESUME", "NOT_TAKEN")
_SIMPLE = ("constant", "local", "global")
_NO_FALL_THROUGH = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RERAISE")

# One name for what the versions of Python spell differently.
_SYNONYMS = {
    **dict.fromkeys(("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF"), "local"),
    **dict.fromkeys(("LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"), "local"),
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"), "global"),
    **dict.fromkeys(("STORE_FAST", "STORE_DEREF"), "set local"),
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), "set global"),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), "constant"),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD"), "attribute"),
    **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), "set attribute"),
    **dict.fromkeys(("STORE_SUBSCR", "DELETE_SUBSCR"), "set item"),
    **dict.fromkeys(("PRECALL", "CALL", "CALL_KW"), "call"),
    "BINARY_SUBSCR": "item",
}


class Step(NamedTuple):
    """`.key`; or `[key]` with a "constant" key, the value of a variable, or an "unknown".

    For `.get(...)` and `.setdefault(...)`, `item` is the step to that item if the owner is a dict.
    """

    kind: str
    key: Any = None
    item: Step | None = None


class Use(NamedTuple):
    """One mention of a variable, and the attributes and items that follow it.

    `detail` is the alias's name; for an argument its position or keyword; for a write "update", if
    the new value comes from the old by arithmetic, or "empty", if it is `{}` or `[]`. The function
    of a call and its arguments have the same `call`.
    """

    scope: str  # "local" or "global"
    name: str
    path: tuple[Step, ...] = ()
    action: Literal["read", "write", "alias", "call", "argument"] = "read"
    detail: int | str | None = None
    call: int | None = None


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]


class _Operation(NamedTuple):
    name: str
    value: Any
    depth: int  # Of the stack, afterwards.
    keywords: tuple[str, ...] = ()
    above: int = 0  # Entries of the stack above a call's last argument.


@functools.lru_cache(maxsize=1024)
def uses_in(code: CodeType) -> tuple[Use | Import, ...]:
    """Whatever is not recognised counts as a read of the whole value."""
    operations = list(_operations(code))
    stores = Counter(o.value for o in operations if o.name == "set local")
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    aliases = {name for name, count in stores.items() if count == 1}
    aliases -= {*parameters, *code.co_freevars}
    found: list[Use | Import] = []
    statement = 0  # Where in `found` the uses of this statement start.
    operands: list[Use | Import] = []  # Those of them that come before some arithmetic.
    for place, (name, value, *_) in enumerate(operations):
        if operations[place - 1].depth <= 0:
            statement, operands = len(found), []
        if name == "BINARY_OP":
            operands = found[statement:]
        elif name in ("local", "global"):
            use = _by_name(operations, place) or _follow(operations, place, aliases)
            found.append(_updating(use, operands, _follows_empty(operations, place)))
        elif name == "set global" or (name == "set local" and value in code.co_freevars):
            use = Use(name.removeprefix("set "), value, (), "write")
            found.append(_updating(use, operands, _follows_empty(operations, place)))
        elif name == "IMPORT_NAME":
            level, names = (operation.value for operation in operations[place - 2 : place])
            found.append(Import(value, level, names or ()))
    return tuple(found)


@functools.lru_cache(maxsize=1024)
def assigned_in(code: CodeType) -> frozenset[str]:
    return frozenset(o.value for o in _operations(code) if o.name == "set local")


@functools.lru_cache(maxsize=1024)
def texts_written_in(code: CodeType) -> frozenset[str]:
    """Return the keys that code may write in an object's `__dict__`."""
    if {"__dict__", "vars"}.isdisjoint(code.co_names):
        return frozenset()
    operations = list(_operations(code))
    return frozenset(
        key.value
        for before, key, after in zip(operations, operations[1:], operations[2:], strict=False)
        if key.name == "constant" and type(key.value) is str
        if after.name == "set item" or before[:2] == ("attribute", "setdefault")
    )


def _follows_empty(operations: Sequence[_Operation], place: int) -> bool:
    earlier = (operations[i] for i in range(place - 1, -1, -1))
    last = next((o for o in earlier if o.name != "COPY" and o.name != "set local"), None)
    built = last is not None and last.name in ("BUILD_MAP", "BUILD_LIST") and not last.value
    return built and operations[place - 1].depth > 0


def _updating(use: Use, operands: Sequence[Use | Import], empty: bool) -> Use:
    """Tell `self.n = self.n + 1` and `self.cache = {}` from other writes."""
    if use.action != "write":
        return use
    if empty:
        return use._replace(detail="empty")
    read = (u for u in operands if isinstance(u, Use) and u[:2] == use[:2])
    paths = (tuple(step.item or step for step in u.path) for u in read)  # `.get(k)` is `[k]`.
    return use._replace(detail="update") if use.path in paths else use


def _by_name(operations: Sequence[_Operation], start: int) -> Use | None:
    """Read `getattr(a, "b")` as `a.b`, and likewise for `hasattr` and `setattr`."""
    function, name = operations[start - 1], operations[start + 1]
    if function.name != "global" or function.value not in ("getattr", "hasattr", "setattr"):
        return None
    if (
        name.name != "constant"
        or not isinstance(name.value, str)
        or not _is_whole(operations, start + 1)
    ):
        return None
    use = Use(*operations[start][:2], (Step("attribute", name.value),))
    if function.value != "setattr":
        return use
    value = takewhile(lambda o: o.depth >= operations[start].depth, operations[start:])
    update = "update" if list(value)[-1].name == "BINARY_OP" else None
    return use._replace(action="write", detail=update)


def _is_whole(operations: Sequence[_Operation], place: int) -> bool:
    """Return whether what one operation loads is a whole argument of a call."""
    depth = operations[place].depth
    taker = next((i for i in range(place + 1, len(operations)) if operations[i].depth <= depth), 0)
    return operations[taker].name == "call" and operations[taker].depth < depth


def _follow(operations: Sequence[_Operation], start: int, aliases: set[str]) -> Use:
    use, last = Use(*operations[start][:2]), start
    while True:
        depth = operations[last].depth
        if operations[last + 1].name == "attribute":
            last += 1
            step, key = Step("attribute", operations[last].value), operations[last + 1]
            looks_up = step.key in ("get", "setdefault") and key.name in _SIMPLE
            if looks_up and _is_whole(operations, last + 1):
                step = step._replace(item=Step(key.name, key.value))
            use = use._replace(path=(*use.path, step))
            continue
        # The operation that takes the value is the first to leave nothing above it on the stack.
        later = range(last + 1, len(operations))
        place = next((i for i in later if operations[i].depth <= depth), last + 1)
        taker, previous, first = operations[place], operations[place - 1], operations[last + 1]
        augmented = previous.name == "SWAP"  # As in `a[i] += b`, whose result lies on top.
        above = previous.depth - depth - augmented
        simple = first.depth == depth + 1 and first.name in _SIMPLE
        alone = place == last + 2 or (augmented and operations[last + 2].name == "COPY")
        item = Step(first.name, first.value) if simple and alone else Step("unknown")
        if (taker.name, above) in (("item", 1), ("BINARY_SLICE", 2)):
            use, last = use._replace(path=(*use.path, item)), place
        elif (taker.name, above) in (("set item", 1), ("STORE_SLICE", 2)):
            return use._replace(
                path=(*use.path, item), action="write", detail="update" if augmented else None
            )
        elif taker.name == "set attribute" and above == 0:
            path = (*use.path, Step("attribute", taker.value))
            return use._replace(path=path, action="write", detail="update" if augmented else None)
        elif taker.name == "set local" and place == last + 1 and taker.value in aliases:
            return use._replace(action="alias", detail=taker.value)
        elif taker.name == "call":
            above -= taker.above
            if above >= taker.value:
                return use._replace(action="call", call=place)
            named = above < len(taker.keywords)
            detail = taker.keywords[-1 - above] if named else taker.value - 1 - above
            return use._replace(action="argument", detail=detail, call=place)
        else:
            return use


def _operations(code: CodeType) -> Iterator[_Operation]:
    depth, falls, constant = 0, True, None
    at_target: dict[int, int] = {}
    keywords: Any = ()
    for instruction in dis.get_instructions(code):
        name, value, opcode = instruction.opname, instruction.argval, instruction.opcode
        depth = depth if falls else at_target.get(instruction.offset, 0)
        if opcode in dis.hasjrel:
            at_target[value] = depth + dis.stack_effect(opcode, instruction.arg, jump=True)
        depth += dis.stack_effect(opcode, instruction.arg, jump=False)
        falls = name not in _NO_FALL_THROUGH
        if name == "KW_NAMES":
            keywords = code.co_consts[instruction.arg or 0]
        elif name.count("_FAST") == 2:  # Two operations in one.
            yield _Operation(
                "local" if name.startswith("LOAD") else "set local", value[0], depth - 1
            )
            yield _Operation(
                "set local" if name.endswith("STORE_FAST") else "local", value[1], depth
            )
        elif name == "CALL_KW":
            yield _Operation("call", value, depth, constant or (), 1)
        elif _SYNONYMS.get(name) == "call":
            yield _Operation("call", value, depth, keywords)
            keywords = ()
        elif name == "BINARY_OP" and instruction.argrepr == "[]":
            yield _Operation("item", None, depth)
        elif name not in _SILENT:
            yield _Operation(_SYNONYMS.get(name, name), value, depth)
        constant = value if name == "LOAD_CONST" else constant
