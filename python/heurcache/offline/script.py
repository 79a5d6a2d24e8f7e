"""Gives what a script defines the names that it had when the script ran.

A recorded script is `__main__`, or `__mp_main__` in a spawned child, but `--import app` makes it
`app`. Its operators, their sub-operators and its classes must be filed under the recorded names, or
the deployed script would not find them.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from ..dispatch.operator import Operator, cache_clear
from ..dispatch.registry import operators
from ..store.workload import Entry
from . import modules

_ALIASES = ("__main__", "__mp_main__")
_CLASS = re.compile(rf'"(?:enum|type|class)": "({"|".join(_ALIASES)})\.(\w+)')

# The one module that goes by an alias at present, if any: alias -> its own name.
_renamed: dict[str, str] = {}


def operator_named(name: str) -> Operator[..., Any] | None:
    """Return the one imported operator that a script would have had under this name."""
    alias, _, local = name.partition(".")
    namesakes = [op for key, op in operators.items() if key == f"{op.__module__}.{local}"]
    return namesakes[0] if alias in _ALIASES and len(namesakes) == 1 else None


def find_loaded(name: str) -> Any:
    """Return what a dotted name stands for in the modules already imported, else None."""
    parts = name.split(".")
    for split in reversed(range(len(parts))):
        module = ".".join(parts[:split]) or "builtins"
        found: Any = sys.modules.get(_renamed.get(module, module))
        for part in parts[split:]:
            # Not getattr, which runs code: many packages import their parts through it.
            found = getattr(found, "__dict__", {}).get(part)
        if found is not None:
            return found
    return None


def name_as_in(entry: Entry) -> None:
    """Rename the module that was this entry's script, and give any other its own name back."""
    wanted = dict(_script_of(entry))
    if wanted == _renamed:
        return
    for alias, module in _renamed.items():
        _rename(module, alias, module)
    for alias, module in wanted.items():
        _rename(module, module, alias)
    _renamed.clear()
    _renamed.update(wanted)
    cache_clear()  # Cache entries and rankings hold the old names.


def _script_of(entry: Entry) -> list[tuple[str, str]]:
    if entry.operator not in operators and (operator := operator_named(entry.operator)):
        return [(entry.operator.partition(".")[0], operator.__module__)]
    if mention := _CLASS.search(json.dumps(entry.arguments)):
        alias, local = mention.groups()
        for module in modules.imported:
            if getattr(vars(module).get(local), "__module__", None) in (module.__name__, *_ALIASES):
                return [(alias, module.__name__)]
    return []


def _rename(module: str, old: str, new: str) -> None:
    for key, operator in operators.items():
        if key == f"{module}.{getattr(operator, '__qualname__', '')}":
            operator._definition.name = new + key.removeprefix(module)
    for kind in _classes(sys.modules.get(module), old):
        kind.__module__ = new


def _classes(scope: object, module: str, prefix: str = "") -> Iterator[type]:
    for name, value in list(getattr(scope, "__dict__", {}).items()):
        own = isinstance(value, type) and value.__qualname__ == prefix + name
        if own and value.__module__ == module:
            yield value
            yield from _classes(value, module, f"{prefix}{name}.")
