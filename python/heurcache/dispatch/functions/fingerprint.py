"""Hashes a function with all that it reads of its author's: values, helpers, modules and classes.

What that code itself writes is state, such as a counter or a cache, and does not count. The walk is
repeated until it finds no more state, since a write may be found after a read of the same thing.
State that is read and already holds something may be a setting, so it leaves the hash incomplete.
"""

from __future__ import annotations

import array
import collections
import enum
import functools
import hashlib
import importlib.util
import inspect
import itertools
import re
import sys
import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from ... import _core
from ...model.interrupts import propagate, suppress
from ...tuning import leaves
from . import format_1, packages
from .places import (
    MISSING,
    Place,
    attribute,
    getter_of,
    is_blank,
    item,
    mutates,
    with_key,
    wrapped_by,
)
from .uses import Import, Step, Use, assigned_in, uses_in

_MAX_VALUES = 200_000
_MAX_BYTES = 1 << 30
_MAX_DEPTH = 64

_ATOMS = frozenset((bool, int, float, complex, str, bytes, range, type(None), type(...)))
# Objects of these modules are machinery or state: they count by their type.
_MACHINERY = re.compile(
    r"(_thread|threading|_?queue|concurrent|multiprocessing|logging|_io|tempfile|itertools|random"
    r"|numpy\.random|weakref|_weakrefset|_contextvars|unittest\.mock|_abc|typing|dataclasses|os"
    r"|heurcache)\b"
)
# These reach values that no name in the code shows.
_REFLECTIVE = frozenset(("eval", "exec", "globals", "locals", "modules", "import_module"))
# Machinery that holds a value.
_HOLDERS = (ContextVar, weakref.ref, itertools.repeat)
_QUANTISED = (_core.QuantTypeBase, _core.QuantizedBase)
_METHODS = (property, staticmethod, classmethod, leaves.CACHED_PROPERTY, functools.partialmethod)

_code_hash = functools.lru_cache(maxsize=1024)(format_1.version_of)


def fingerprint(things: Sequence[Any], home: str) -> tuple[str, bool, bool]:
    """Return a hash, whether it covers everything, and whether a tensor in it requires a gradient.

    `home` is as for `packages.is_own`.
    """
    state: dict[Hashable, Any] = {}
    contents: dict[int, tuple[Any, str]] = {}
    while True:
        known, walk = len(state), _Walk(home, state, contents)
        for thing in things:
            walk.call(thing)
        if len(state) == known:
            text = "\n".join(walk.words).encode(errors="backslashreplace")
            return hashlib.sha256(text).hexdigest(), walk.complete, walk.has_gradients


class _Walk:
    def __init__(
        self, home: str, state: dict[Hashable, Any], contents: dict[int, tuple[Any, str]]
    ) -> None:
        """`state` has written slots, and the ids of written objects, which it keeps alive.

        For a counter it also has `("counter", slot or id)`.
        """
        self.words: list[str] = []
        self.complete = True
        self.has_gradients = False
        self._home, self._state, self._contents = home, state, contents
        self._is_own = functools.partial(packages.is_own_module, home=home)
        self._is_own_class = functools.partial(packages.is_own_class, home=home)
        self._seen: dict[Hashable, tuple[int, Any]] = {}
        self._depth = 0
        # Inside a function that is only present: it may be a setter that is never called.
        self._aside = False

    def value(self, value: Any) -> None:
        """Add a value with which anything may be done."""
        self.call(value)
        if (
            callable(value)
            and id(value) not in self._state
            and ("held", id(value)) not in self._seen
        ):
            self._seen["held", id(value)] = len(self._seen), value
            if type(value) is FunctionType and self._is_own(value.__globals__):
                self._members(vars(value), id(vars(value)))
            elif self._has_own_call(type(value)):
                self._object(value)

    def call(self, value: Any, /, *args: Any, **kwargs: Any) -> None:
        """Add what a call of a value reads. The arguments are the known ones, or `MISSING`."""
        if type(value) in _ATOMS:
            self.words.append(hex(value) if type(value) is int else repr(value))
        elif id(value) in self._state or value is MISSING:
            self.words.append("state")
            self._read_state(id(value), value)
            self._values(*args, *kwargs.values())  # A built-in function is `MISSING` too.
        elif self._depth >= _MAX_DEPTH or len(self.words) > _MAX_VALUES:
            self.complete = False
        else:
            given = [
                repr(v) if type(v) in (str, float, int) else id(v)
                for v in (*args, *kwargs.values())
            ]
            key = id(value), self._aside and callable(value), *kwargs, *given
            if key in self._seen:
                self.words.append(f"as {self._seen[key][0]}")
                return
            # Whether two equal tuples are one object is up to the compiler.
            if type(value) not in (tuple, frozenset):
                self._seen[key] = len(self._seen), (value, args, kwargs)
            self._depth += 1
            try:
                self._callable(value, args, kwargs)
            except Exception as error:  # Any object may raise when it is looked at.
                propagate(error)
                self.complete = False
            finally:
                self._depth -= 1

    def _values(self, *values: Any) -> None:
        for value in values:
            self.value(value)

    def _write(self, key: Hashable, value: Any, use: Use) -> None:
        self._state[key] = value
        if use.detail == "update" and not _core.is_array(value):
            self._state["counter", key] = value

    def _read_state(self, key: Hashable, value: Any) -> None:
        self.complete &= ("counter", key) in self._state or is_blank(value)

    def _has_own_call(self, kind: type) -> bool:
        method = kind.__call__ if self._is_own_class(kind) else None
        return isinstance(method, FunctionType) and self._is_own(method.__globals__)

    def _callable(self, value: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        kind = type(value)
        if kind is FunctionType and self._is_own(value.__globals__):
            self._function(value, args, kwargs)
        elif kind is MethodType:
            self.call(value.__func__, value.__self__, *args, **kwargs)
        elif isinstance(value, functools.partial):
            self.call(value.func, *value.args, *args, **(value.keywords | kwargs))
        elif isinstance(value, _core.Dispatcher):  # Its meaning is its reference's.
            definition = value._definition  # type: ignore[attr-defined]
            self.call(getattr(definition, "function", definition.name), *args, **kwargs)
            if hasattr(layer := getattr(value, "_owner", value), "_weights"):
                self.value(layer.__reduce__()[1])
        elif (wrapped := wrapped_by(value)) is not None and not self._is_own_class(kind):
            self.call(wrapped, *args, **kwargs)
            if isinstance(value, np.vectorize):
                self._values(value.otypes, value.signature)
            if registry := getattr(value, "registry", None):  # Of `functools.singledispatch`.
                self.value(dict(registry))
        elif self._has_own_call(kind):
            self.call(kind.__call__, value, *args, **kwargs)
        else:
            outputs = args[value.nin :] if kind is np.ufunc else args[: value is np.copyto]
            self._state.update({id(a): a for a in outputs if isinstance(a, np.ndarray)})
            self._values(*args, *kwargs, *kwargs.values())
            self._data(value)

    def _function(
        self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        code = function.__code__
        ordered = code.co_varnames[: code.co_argcount]
        defaults = zip(reversed(ordered), reversed(function.__defaults__ or ()), strict=False)
        defaults_by_name = dict(defaults) | (function.__kwdefaults__ or {})
        given = dict(zip(ordered, args, strict=False)) | kwargs
        bound = defaults_by_name | {n: value for n, value in given.items() if value is not MISSING}
        named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self.words.append(_code_hash(code))
        self._values(*args[len(ordered) :])
        mentioned = {
            *code.co_cellvars,
            *(use.name for use in uses_in(code) if isinstance(use, Use)),
        }
        # A parameter that is assigned to may hold something else by the time that it is used.
        self._values(
            *(bound.pop(name) for name in named if name in assigned_in(code) & bound.keys())
        )
        for name, value in bound.items():
            if name not in given and name not in mentioned:
                self.value(value)
            # `super()` hands the instance on without naming it.
            if type(value) in _ATOMS or name not in named or "super" in code.co_names:
                self._values(name, value)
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

        self.complete &= _REFLECTIVE.isdisjoint(code.co_names)
        unknown = set()
        calls: dict[int | None, tuple[Any, dict[Any, Any]]] = {}
        for use in uses_in(code):
            if isinstance(use, Import):
                self._import(use, module)
            elif (root := find(use.scope, use.name)) is None:
                unknown.add(use.name)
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
                    self._state[id(place.value)] = place.value
                elif use.action == "argument" and use.call in calls:
                    calls[use.call][1][use.detail] = place.value
                else:
                    self.value(place.value)
        for function, known in calls.values():
            count = max((key + 1 for key in known if type(key) is int), default=0)
            args = [known.pop(position, MISSING) for position in range(count)]
            self.call(function, *args, **known)
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                visible = {name: variables[name] for name in inner.co_freevars if name in variables}
                self._code(inner, visible, module)

    def _follow(self, place: Place, path: list[Step], use: Use) -> Place | None:
        """Return what a use arrives at, or None if that is written or has been dealt with."""
        writes = use.action == "write"
        for position, step in enumerate(path):
            value = place.value
            step = step.item if step.item and isinstance(value, dict) else step
            changes = mutates(value, path[position:])
            key = place.slot if place.slot in self._state else id(value)
            if isinstance(value, collections.defaultdict):
                self.value(value.default_factory)
            if key in self._state or value is MISSING:
                if not writes and (not changes or str(step.key).startswith(("pop", "setdefault"))):
                    self._read_state(key, value)
                return None
            inner = attribute(value, step.key, self._home) if step.kind == "attribute" else None
            inner = inner or (item(value, step.key) if step.kind == "constant" else None)
            if inner is None:
                if (writes and step.kind != "attribute") or changes:
                    self._write(id(value), value, use)
                elif step.kind != "attribute" and type(value) is np.ndarray:
                    continue  # What is done to a part of an array is done to the array.
                else:
                    self.value(value)
                return None
            if inner.computed and not (writes and position == len(path) - 1):
                self.call(inner.value)
                return None
            place = inner
        if writes and place.slot and (use.detail == "update" or not self._aside):
            self._write(place.slot, place.value, use)
        elif not writes and place.slot in self._state:
            self._read_state(place.slot, place.value)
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
                self.words.append(packages.installed_version(top))
            elif module := __import__(name, fromlist=statement.names or ["__name__"]):
                for member in statement.names:
                    if (id(vars(module)), member) not in self._state:
                        self.value(vars(module).get(member))
                self.value(None if statement.names else module)

    def _data(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, ModuleType) and self._is_own(vars(value)):
            with self._setting_aside():
                self._members(vars(value), id(vars(value)))
        elif issubclass(kind, ModuleType):
            self.words.append(value.__name__)
            self._package(value.__name__)
        elif issubclass(kind, type) and self._is_own_class(value):
            self._class(value, MISSING)
        elif kind in _METHODS:
            names = "fget", "fset", "__func__", "func", "args", "keywords"
            self._values(*(getattr(value, name, None) for name in names))
        elif kind in (leaves.Entries, leaves.Label):
            self._members(vars(value), id(value))
        elif issubclass(kind, type | FunctionType | BuiltinFunctionType | np.ufunc) or (
            (inspect.isroutine(value) or inspect.isdatadescriptor(value))
            and not self._is_own_class(kind)
        ):
            self._routine(value)
        elif kind in (tuple, list):
            self.words.append(kind.__name__)
            self._items(value, enumerate(value))
        elif kind in (set, frozenset):  # Their order changes with the hash seed.
            texts = [_text(each) for each in value]
            self.words += ["set", *sorted(filter(None, texts))]
            self.complete &= all(texts)
        elif kind is dict:
            self.words.append("dict")
            self._items(value, list(value.items()))
        elif issubclass(kind, np.generic | np.dtype | enum.Enum):
            self._values(kind.__name__, value.value if isinstance(value, enum.Enum) else str(value))
        else:
            self._object(value)

    def _object(self, value: Any) -> None:
        kind = type(value)
        own = self._is_own_class(kind)
        if own:
            self._class(kind, value)
        else:
            self.words.append(kind.__name__)
            self._package(kind.__module__)
        if _core.is_array(value) and not leaves.is_sparse(value):
            self._array(value)
        elif own and all(map(self._is_transparent, kind.__mro__)):
            slots = [n for n, _ in inspect.getmembers_static(kind, inspect.ismemberdescriptor)]
            held = {name: getattr(value, name, None) for name in slots if name != "__dict__"}
            self._members(held | leaves.attributes_of(value), id(value))
        elif isinstance(value, Mapping) and kind.__module__ in ("builtins", "collections"):
            self.value(getattr(value, "default_factory", None))
            self._items(value, list(value.items()))
        elif kind.__module__ == "types" and hasattr(value, "__dict__"):
            self._members(vars(value), id(value))
        elif kind is object or _MACHINERY.match(kind.__module__):
            held = getattr(value, "__dict__", {})  # A mock may pass its calls on.
            self.complete &= kind not in _HOLDERS and kind.__name__ != "SeedSequence"
            self.complete &= not (kind is threading.local and held)
            self._values(held.get("_mock_wraps"), held.get("_mock_side_effect"))
            self.value(value.__reduce__() if isinstance(value, _QUANTISED) else None)
        elif kind is bytearray:
            self._array(np.frombuffer(value, np.uint8))
        elif not _is_data(value) or (children := leaves.children_of(value)) is None:
            # Its state may hold addresses or caches, which would give each process its own hash.
            self.complete = False
            self.has_gradients |= hasattr(kind, "parameters")
        else:
            for _, child in children:
                self.value(child)

    def _is_transparent(self, kind: type) -> bool:
        """Return whether a class keeps all that it adds to an instance in attributes."""
        return kind is object or kind.__module__ in ("abc", "typing") or self._is_own_class(kind)

    def _routine(self, routine: Any) -> None:
        """Add a function or class of another package, or one that is compiled."""
        owner, module = getattr(routine, "__self__", None), getattr(routine, "__module__", None)
        self.words.append(name := getattr(routine, "__name__", type(routine).__name__))
        self._package(module)
        if not str(module).startswith("heurcache"):  # Plans outlast the moves of its functions.
            self.words.append(str(module))
        if mutates(owner, [Step("attribute", name)]):
            self._state[id(owner)] = owner
        elif not isinstance(owner, ModuleType):
            self.value(owner)
        if isinstance(routine, FunctionType) and "<locals>" in routine.__qualname__:
            self._values(*(cell.cell_contents for cell in routine.__closure__ or ()))
        elif isinstance(routine, np.ufunc) and "vectorized" in routine.__name__:
            self.complete = False  # The function inside cannot be reached.

    def _package(self, module: object) -> None:
        self.complete &= not packages.is_own_binary(module)
        self.words.append(packages.version_of(module or "builtins"))

    def _class(self, kind: type, instance: Any) -> None:
        for base in kind.__mro__[:-1]:
            if not self._is_own_class(base):
                self._routine(base)
                continue
            for name, member in list(vars(base).items()):
                member = getter_of(member) or member
                if isinstance(member, FunctionType):
                    self.words.append(name)
                    # What a constructor writes is no state: it has run already.
                    builds = name in ("__init__", "__post_init__", "__setstate__")
                    with self._setting_aside():
                        self.call(member, MISSING if builds else instance)
                elif not issubclass(kind, enum.Enum) or isinstance(member, enum.Enum):
                    self._members({name: member}, id(base))

    @contextmanager
    def _setting_aside(self) -> Iterator[None]:
        earlier, self._aside = self._aside, True
        try:
            yield
        finally:
            self._aside = earlier

    def _members(self, members: Mapping[str, Any], owner: int) -> None:
        for name in sorted(members):
            if (owner, name) not in self._state and not (name[:2] == name[-2:] == "__"):
                self._values(name, members[name])

    def _items(self, owner: Any, items: Any) -> None:
        for key, each in items:
            if len(self.words) > _MAX_VALUES:
                self.complete = False
                break
            if (id(owner), key) not in self._state:
                self._values(key, each)

    def _array(self, value: Any) -> None:
        self.value(leaves.subclass_attributes(value))
        self.has_gradients |= bool(getattr(value, "requires_grad", False))
        host = leaves.on_host(value)
        self._values(str(host.dtype), host.shape)
        if host.dtype.hasobject:
            self.value(host.tolist())
        elif host.nbytes > _MAX_BYTES:
            self.complete = False
        else:
            if id(value) not in self._contents:
                digest = hashlib.sha256()
                for start in range(0, host.size, 1 << 18):
                    digest.update(_piece(host, start, 1 << 18).view(np.uint8).data)
                self._contents[id(value)] = value, digest.hexdigest()
            self.words.append(self._contents[id(value)][1])


def _is_data(value: Any) -> bool:
    containers = list, dict, set, slice, collections.deque, array.array
    known = isinstance(value, containers) or leaves.is_sparse(value) or leaves.is_table(value)
    return known or leaves.is_value(value)


def _text(value: Any) -> str | None:
    """Return an item of a set as text that is the same in every process, if it has such."""
    if type(value) is tuple:
        texts = list(map(_text, value))
        return str(texts) if all(texts) else None
    if type(value) in _ATOMS or isinstance(value, np.generic | np.dtype | enum.Enum):
        return repr(value)
    return value.__name__ if isinstance(value, type) else None


def _piece(values: Any, start: int, count: int) -> Any:
    flat = values.reshape(-1) if values.flags.c_contiguous else values.flat
    return flat[start : start + count]
