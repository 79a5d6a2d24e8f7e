"""Follows a function's code to the values that it reads, and notes those that it writes."""

from __future__ import annotations

import collections
import functools
import importlib.util
import sys
from collections.abc import Hashable
from types import CodeType, FunctionType
from typing import Any, Protocol

import numpy as np

from .... import _core
from ....model.interrupts import suppress
from .. import format_1, packages
from .contents import ATOMS
from .places import MISSING, Place, attribute, item, mutates, with_key
from .state import State
from .uses import Import, Step, Use, assigned_in, texts_written_in, uses_in

# These reach values that no name in the code shows.
_REFLECTIVE = frozenset(("eval", "exec", "globals", "locals", "modules", "import_module"))

_code_hash = functools.lru_cache(maxsize=1024)(format_1.version_of)


class _Walk(Protocol):
    words: list[str]
    complete: bool
    aside: bool

    def value(self, value: Any) -> None: ...
    def values(self, *values: Any) -> None: ...
    def call(self, value: Any, /, *args: Any, **kwargs: Any) -> None: ...
    def read_state(self, key: Hashable, value: Any) -> None: ...


class Bodies:
    def __init__(self, walk: _Walk, home: str, state: State) -> None:
        self._walk, self._home, self._state = walk, home, state

    def add(self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        code = function.__code__
        ordered = code.co_varnames[: code.co_argcount]
        defaults = zip(reversed(ordered), reversed(function.__defaults__ or ()), strict=False)
        defaults_by_name = dict(defaults) | (function.__kwdefaults__ or {})
        given = dict(zip(ordered, args, strict=False)) | kwargs
        bound = defaults_by_name | {n: value for n, value in given.items() if value is not MISSING}
        named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._walk.words.append(_code_hash(code))
        self._walk.values(*args[len(ordered) :])
        mentioned = {
            *code.co_cellvars,
            *(use.name for use in uses_in(code) if isinstance(use, Use)),
        }
        # A parameter that is assigned to may hold something else by the time that it is used.
        self._walk.values(
            *(bound.pop(name) for name in named if name in assigned_in(code) & bound.keys())
        )
        for name, value in bound.items():
            if name not in given and name not in mentioned:
                self._walk.value(value)
            # `super()` hands the instance on without naming it.
            if type(value) in ATOMS or name not in named or "super" in code.co_names:
                self._walk.values(name, value)
        variables = {
            name: Place(value, default=given.get(name, MISSING) is MISSING)
            for name, value in bound.items()
        }
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            variables[name] = Place(MISSING, (id(cell), ""))
            with suppress(ValueError):  # It has no value yet.
                variables[name] = Place(cell.cell_contents, (id(cell), ""))
        self._code(code, variables, function.__globals__)

    def _code(self, code: CodeType, variables: dict[str, Place], module: dict[str, Any]) -> None:
        def find(scope: str, name: str) -> Place | None:
            if scope == "local":
                return variables.get(name)
            if name.startswith("__") and name.endswith("__"):  # These say where the code is.
                return None
            value = module.get(name, MISSING)
            if name in sys.stdlib_module_names and value is sys.modules.get(name):
                return None
            return Place(value, (id(module), name))

        def find_key(use: Use, scope: str, name: str) -> Place | None:
            place = find(scope, name)
            varies = place and (
                place.slot in self._state or (place.default and use.action != "write")
            )
            return None if varies else place

        self._walk.complete &= _REFLECTIVE.isdisjoint(code.co_names)
        self._walk.complete &= not texts_written_in(code)
        self._state.texts |= texts_written_in(code)
        unknown = set()
        calls: dict[int | None, tuple[Any, dict[Any, Any]]] = {}
        for use in uses_in(code):
            if isinstance(use, Import):
                self._import(use, module)
            elif (root := find(use.scope, use.name)) is None:
                unknown.add(use.name)
                if use.action == "write" and use.path and use.path[-1].kind == "attribute":
                    self._state.attributes.add(use.path[-1].key)
            else:
                path = [with_key(step, functools.partial(find_key, use)) for step in use.path]
                place = self._follow(root, path, use)
                if place is None:
                    continue
                if use.action == "alias" and use.detail not in unknown:
                    variables[str(use.detail)] = place
                elif use.action == "call":
                    calls[use.call] = place.value, {}
                elif use.detail == "out" and _core.is_array(place.value):
                    self._state.write(id(place.value), place.value)
                elif use.action == "argument" and use.call in calls:
                    calls[use.call][1][use.detail] = place.value
                else:
                    self._walk.value(place.value)
        for function, known in calls.values():
            count = max((key + 1 for key in known if type(key) is int), default=0)
            args = [known.pop(position, MISSING) for position in range(count)]
            self._walk.call(function, *args, **known)
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                visible = {name: variables[name] for name in inner.co_freevars if name in variables}
                self._code(inner, visible, module)

    def _follow(self, place: Place, path: list[Step], use: Use) -> Place | None:
        """Return what a use arrives at, or None if that is written or has been dealt with."""
        writes = use.action == "write"
        for position, step in enumerate(path):
            value = place.value
            if step.item and isinstance(value, dict) and step.key == "get":
                step = step.item
            elif step.item and step.item.kind == "constant":  # `setdefault`, of a setting perhaps.
                self._walk.complete = False
            if step.key == "using" and isinstance(value, _core.Dispatcher):
                self._walk.complete = False  # What it pins is not checked against its reference.
            changes = mutates(value, path[position:])
            key = place.slot if place.slot in self._state else id(value)
            if isinstance(value, collections.defaultdict):
                self._walk.value(value.default_factory)
            if key in self._state or value is MISSING:
                if not writes and (not changes or str(step.key).startswith(("pop", "setdefault"))):
                    wanted = step.item or step  # An item that has a name may be a setting.
                    named = wanted.kind == "constant" and type(wanted.key) is str
                    self._walk.read_state(key, wanted.key if named else value)
                return None
            inner = attribute(value, step.key, self._home) if step.kind == "attribute" else None
            inner = inner or (item(value, step.key) if step.kind == "constant" else None)
            if inner is None:
                if (writes and step.kind != "attribute") or changes:
                    self._state.write(id(value), value, use.detail)
                elif step.kind != "attribute" and type(value) is np.ndarray:
                    continue  # What is done to a part of an array is done to the array.
                else:
                    self._walk.value(value)
                return None
            if inner.computed and not (writes and position == len(path) - 1):
                self._walk.call(inner.value)
                return None
            place = inner
        if writes and place.slot and (use.detail == "update" or not self._walk.aside):
            self._state.write(place.slot, place.value, use.detail)
        elif not writes and place.slot in self._state:
            self._walk.read_state(place.slot, place.value)
        return None if writes or place.slot in self._state else place

    def _import(self, statement: Import, importer: dict[str, Any]) -> None:
        """Count what a body imports. Other packages are not imported for that."""
        name = "." * statement.level + statement.module
        with suppress(ImportError, ValueError):
            name = importlib.util.resolve_name(name, importer.get("__package__"))
            top = name.partition(".")[0]
            spec = importlib.util.find_spec(top)
            file = spec and (spec.origin if spec.has_location else None)
            if not (spec and packages.is_own(top, file, self._home)):
                self._walk.words.append(packages.installed_version(top))
            elif module := __import__(name, fromlist=statement.names or ["__name__"]):
                for member in statement.names:
                    if (id(vars(module)), member) not in self._state:
                        self._walk.value(vars(module).get(member))
                self._walk.value(None if statement.names else module)
