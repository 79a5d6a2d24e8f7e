"""Tells an author's own code from other packages, which count by their versions."""

from __future__ import annotations

import enum
import functools
import os
import sys
from collections.abc import Mapping
from itertools import islice
from typing import Any

from ..._core import LONGEST_SHORT_SEQUENCE
from ...model.interrupts import suppress

# NumPy's minor version is part of a machine's identity, and plans outlast upgrades of heurcache.
_UNVERSIONED = frozenset(("numpy", "heurcache", *sys.stdlib_module_names))


def registering_package() -> str:
    """Return the top-level package of the code that has called into heurcache."""
    frame = sys._getframe()
    while (name := _top(frame.f_globals.get("__name__"))) == "heurcache" and frame.f_back:
        frame = frame.f_back
    return name


def is_own(module: object, file: object, home: str) -> bool:
    """All that is not installed is the author's, and so is `home`, the package that registers."""
    top = _top(module)
    if top == "heurcache":
        return False
    if not isinstance(file, str):
        return top not in _UNVERSIONED and (top in (home, "__main__") or top not in sys.modules)
    return file.endswith((".py", ".pyc")) and (top == home or not _is_installed(top, file))


def is_own_module(members: Mapping[str, Any], home: str) -> bool:
    return is_own(members.get("__name__"), members.get("__file__"), home)


def is_own_class(kind: type, home: str) -> bool:
    module = sys.modules.get(kind.__module__)
    return is_own(kind.__module__, getattr(module, "__dict__", {}).get("__file__"), home)


def brings_own_code(value: Any, home: str, depth: int = 3) -> bool:
    """Return whether a value, or one of its first items, is of one of the author's classes."""
    kind = value if issubclass(type(value), type) else type(value)
    if is_own_class(kind, home) and (not issubclass(kind, enum.Enum | tuple) or _has_methods(kind)):
        return True
    if not depth or type(value) not in (tuple, list, dict):
        return False
    items = tuple(islice(value.values() if type(value) is dict else value, LONGEST_SHORT_SEQUENCE))
    return any(brings_own_code(item, home, depth - 1) for item in items)


def _has_methods(kind: type) -> bool:
    """Leave out those that `enum` and `collections` put in the classes that they make."""
    members = (member for base in kind.__mro__ for member in vars(base).values())
    bodies = (getattr(m, "fget", None) or getattr(m, "__func__", m) for m in members)
    return any(getattr(b, "__globals__", {}).get("__name__") == kind.__module__ for b in bodies)


def version_of(module: object) -> str:
    """Return the release of a module's package, whether that has been imported or not."""
    top = _top(module)
    return "" if top in _UNVERSIONED else _release(top)


def is_own_binary(module: object) -> bool:
    """Return whether a module is compiled, and has no release that stands for its code."""
    file = getattr(sys.modules.get(str(module)), "__dict__", {}).get("__file__")
    built = isinstance(file, str) and file.endswith((".so", ".pyd"))
    return built and _top(module) != "heurcache" and not _is_installed(_top(module), str(file))


def _top(module: object) -> str:
    return str(module).partition(".")[0]


@functools.cache
def _is_installed(top: str, file: str) -> bool:
    parts = file.split(os.sep)
    if not {"site-packages", "dist-packages"}.isdisjoint(parts):
        return True
    folders = (parts[:i] for i, part in enumerate(parts) if part.partition(".")[0] == top)
    return file.startswith(os.path.dirname(functools.__file__) + os.sep) or any(
        top in _installed_in(os.sep.join(folder)) for folder in folders
    )


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """Return the top-level names that an installer put in a folder, as `pip --target` does."""
    names = set()
    with suppress(OSError):
        for entry in os.listdir(folder):
            if entry.endswith(".dist-info"):
                record = os.path.join(folder, entry, "RECORD")
                with suppress(OSError), open(record, errors="replace") as lines:
                    names |= {_top(line.partition("/")[0]) for line in lines}
    return frozenset(names)


def _release(top: str) -> str:
    # Reading the metadata takes milliseconds, so a package that says its version is believed.
    stated = getattr(sys.modules.get(top), "__dict__", {}).get("__version__")
    return (stated if isinstance(stated, str) else installed_version(top)).partition("+")[0]


@functools.cache
def installed_version(top: str) -> str:
    """Return the version of the distribution that is named like a package, if there is one."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError, ValueError):
        return "" if top in _UNVERSIONED else metadata.version(top).partition("+")[0]
    return ""
