"""The versions in plan files of format 1: hashes of what a body does, wherever it stands.

Plans that users have shipped hold these hashes, so what is computed here must never change.
"""

import contextlib
import dis
import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(...), enum.Enum)

# These vary with the layout, or with whether a name was imported in the same file or notebook cell.
_IGNORED = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_ALIASES = {"LOAD_METHOD": "LOAD_ATTR"}


def version_of(*things: Any) -> str:
    """Hash functions and plain values. Comments, docstrings and line numbers do not count."""
    text = "\n".join(part for thing in things for part in _parts(thing))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:10]


def basis_of(function: Any, *options: Any) -> str:
    return version_of(function, _captured(function), *options)[:6]


def _captured(function: Any) -> tuple[Any, ...]:
    """Return the integers and strings in a closure, by which one factory's functions differ."""
    values = []
    for cell in getattr(inspect.unwrap(function), "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            if isinstance(cell.cell_contents, int | str):
                values.append(cell.cell_contents)
    return tuple(values)


def _parts(thing: Any) -> Iterator[str]:
    if isinstance(thing, _PLAIN):
        yield hex(thing) if type(thing) is int else repr(thing)
    elif isinstance(thing, tuple):
        yield f"tuple {len(thing)}"
        for item in thing:
            yield from _parts(item)
    elif isinstance(thing, frozenset):  # Its order changes with the hash seed.
        yield from sorted(version_of(item) for item in thing)
    elif isinstance(thing, CodeType):
        yield from _instructions(thing)
    elif isinstance(thing, functools.partial):
        yield from _parts((thing.func, thing.args, tuple(sorted(thing.keywords.items()))))
    elif callable(thing):
        yield from _callable(inspect.unwrap(thing))
    else:
        yield type(thing).__qualname__


def _callable(function: Any) -> Iterator[str]:
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if isinstance(code, CodeType):
        yield from _instructions(code)
        keywords = getattr(function, "__kwdefaults__", None) or {}
        defaults = (*(getattr(function, "__defaults__", None) or ()), *keywords.values())
        yield from _parts(tuple(map(_shallow, defaults)))
    if not inspect.isfunction(function):  # Compiled code: its package's release stands for it.
        module = getattr(function, "__module__", None) or ""
        yield f"{module}.{getattr(function, '__name__', type(function).__name__)}"
        yield str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))


def _shallow(default: Any) -> Any:
    """Return a default as plain values: a function by its name, a list or dict by its items."""
    if isinstance(default, list | dict):
        items = default.items() if isinstance(default, dict) else default
        return tuple(item for item in items if not callable(item))
    return getattr(default, "__name__", None) if callable(default) else default


def _instructions(code: CodeType) -> Iterator[str]:
    # Indices, and the no-ops that mark lines, shift with the layout; so take what they refer to.
    listed = list(dis.get_instructions(code))
    kept = [i for i in listed if i.opname not in _IGNORED]
    yield " ".join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for instruction in kept:
        yield _ALIASES.get(instruction.opname, instruction.opname)
        if instruction.opcode in dis.hasjrel:
            yield str(sum(other.offset < instruction.argval for other in kept))
        elif instruction.opcode in dis.hasconst and instruction.arg is not None:
            yield from _parts(code.co_consts[instruction.arg])
        else:
            yield from _parts(instruction.argval)
