"""Goes through the values that a function reads, and turns each into words for its hash."""

from __future__ import annotations

import array
import collections
import enum
import functools
import inspect
import re
import sys
import threading
from collections.abc import Container, Hashable, Iterator, Mapping
from contextlib import contextmanager
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .... import _core
from ....model.interrupts import propagate
from ....tuning import leaves
from .. import packages
from .bodies import Bodies
from .contents import ATOMS, Digests, text_of
from .decorators import options_of
from .places import MISSING, getter_of, mutates, wrapped_by
from .state import State
from .uses import Step

_MAX_VALUES = 200_000
_MAX_BYTES = 1 << 30
_MAX_DEPTH = 64

# Objects of these modules are machinery or state: they count by their type.
_MACHINERY = re.compile(
    r"(_thread|threading|_?queue|concurrent|multiprocessing|logging|_io|tempfile|itertools|random"
    r"|numpy\.random|weakref|_weakrefset|_contextvars|unittest\.mock|_abc|typing|dataclasses|os"
    r"|heurcache)\b"
)
# Machinery that holds a value.
_HOLDERS = re.compile(
    r"(_contextvars|_?weakref(set)?|itertools(?!\.count$)|_io\.(Bytes|String)IO|os\.\w+_(size|result)"
    r"|concurrent\..*Future|multiprocessing\.(shared\w+|managers)|numpy\..*SeedSequence)\b"
)
_QUANTISED = (_core.QuantTypeBase, _core.QuantizedBase)
_METHODS = (property, staticmethod, classmethod, leaves.CACHED_PROPERTY, functools.partialmethod)


class Walk:
    def __init__(self, home: str, state: State, digests: Digests) -> None:
        self.words: list[str] = []
        self.complete = True
        self.has_gradients = False
        self._state, self._digests = state, digests
        self._home = home
        self._is_own = functools.partial(packages.is_own_module, home=home)
        self._is_own_class = functools.partial(packages.is_own_class, home=home)
        self._seen: dict[Hashable, tuple[int, Any]] = {}
        self._depth = 0
        # Inside a function that is only present: it may be a setter that is never called.
        self.aside = False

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
                self._members(vars(value), id(vars(value)), self._state.attributes)
            elif self._has_own_call(type(value)):
                self._object(value)

    def call(self, value: Any, /, *args: Any, **kwargs: Any) -> None:
        """Add what a call of a value reads. The arguments are the known ones, or `MISSING`."""
        if type(value) in ATOMS:
            self.words.append(hex(value) if type(value) is int else repr(value))
        elif id(value) in self._state or value is MISSING:
            self.words.append("state")
            self.read_state(id(value), value)
            self.values(*args, *kwargs.values())  # A built-in function is `MISSING` too.
        elif self._depth >= _MAX_DEPTH or len(self.words) > _MAX_VALUES:
            self.complete = False
        else:
            given = [
                repr(v) if type(v) in (str, float, int) else id(v)
                for v in (*args, *kwargs.values())
            ]
            key = id(value), self.aside and callable(value), *kwargs, *given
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

    def values(self, *values: Any) -> None:
        for value in values:
            self.value(value)

    def read_state(self, key: Hashable, value: Any) -> None:
        self.complete &= self._state.is_harmless(key, value)

    def _has_own_call(self, kind: type) -> bool:
        method = kind.__call__ if self._is_own_class(kind) else None
        return isinstance(method, FunctionType) and self._is_own(method.__globals__)

    def _callable(self, value: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        kind = type(value)
        if kind is FunctionType and self._is_own(value.__globals__):
            Bodies(self, self._home, self._state).add(value, args, kwargs)
        elif kind is MethodType:
            self.call(value.__func__, value.__self__, *args, **kwargs)
        elif isinstance(value, functools.partial):
            self.call(value.func, *value.args, *args, **(value.keywords | kwargs))
        elif isinstance(value, _core.Dispatcher):  # Unless it is pinned, it means its reference.
            definition = value._definition  # type: ignore[attr-defined]
            self.call(getattr(definition, "function", definition.name), *args, **kwargs)
            self.complete &= not (definition.needs_arguments and getattr(value, "_pin", ""))
            if hasattr(layer := getattr(value, "_owner", value), "_weights"):
                self.value(layer.__reduce__()[1])
        elif (wrapped := wrapped_by(value)) is not None and not self._is_own_class(kind):
            self.call(wrapped, *args, **kwargs)
            options, complete = options_of(value, wrapped, self._home)
            self.values(*options)
            self.complete &= complete
        elif self._has_own_call(kind):
            self.call(kind.__call__, value, *args, **kwargs)
        else:
            outputs = args[value.nin :] if kind is np.ufunc else args[: value is np.copyto]
            for output in outputs:
                if isinstance(output, np.ndarray):
                    self._state.write(id(output), output)
            self.values(*args, *kwargs, *kwargs.values())
            self._data(value)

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
            self.values(*(getattr(value, name, None) for name in names))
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
            texts = [text_of(each) for each in value]
            self.words += ["set", *sorted(filter(None, texts))]
            self.complete &= all(texts)
        elif kind is dict:
            self.words.append("dict")
            self._items(value, list(value.items()))
        elif issubclass(kind, np.generic | np.dtype | enum.Enum):
            self.values(kind.__name__, value.value if isinstance(value, enum.Enum) else str(value))
            self.value(kind if self._is_own_class(kind) else None)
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
            self.complete &= not _HOLDERS.match(f"{kind.__module__}.{kind.__name__}")
            self.complete &= not (kind is threading.local and held)
            self.values(held.get("_mock_wraps"), held.get("_mock_side_effect"))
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
            self._state.write(id(owner), owner)
        elif not isinstance(owner, ModuleType):
            self.value(owner)
        if isinstance(routine, FunctionType) and "<locals>" in routine.__code__.co_qualname:
            self.values(*(cell.cell_contents for cell in routine.__closure__ or ()))
        elif isinstance(routine, np.ufunc):  # In one made at run time, nothing can be reached.
            homes = (sys.modules.get(str(each)) for each in (module, "numpy", "scipy.special"))
            self.complete &= any(getattr(each, name, None) is routine for each in homes)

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
        earlier, self.aside = self.aside, True
        try:
            yield
        finally:
            self.aside = earlier

    def _members(
        self, members: Mapping[str, Any], owner: int, doubtful: Container[str] = ()
    ) -> None:
        """The code writes attributes of the `doubtful` names, perhaps of this very object."""
        for name in sorted(members):
            if (owner, name) in self._state or name[:2] == name[-2:] == "__":
                continue
            if name in doubtful or name in self._state.texts:
                self.complete = False
            else:
                self.values(name, members[name])

    def _items(self, owner: Any, items: Any) -> None:
        for key, each in items:
            if len(self.words) > _MAX_VALUES:
                self.complete = False
                break
            if (id(owner), key) not in self._state:
                self.values(key, each)

    def _array(self, value: Any) -> None:
        self.value(leaves.subclass_attributes(value))
        self.has_gradients |= bool(getattr(value, "requires_grad", False))
        host = leaves.on_host(value)
        self.values(str(host.dtype), host.shape)
        if not host.flags.c_contiguous:  # Code may read its memory in order, or take its address.
            self.value(host.strides)
        if host.dtype.hasobject:
            self.value(host.tolist())
        elif host.nbytes > _MAX_BYTES:
            self.complete = False
        else:
            self.words.append(self._digests.of(value, host))


def _is_data(value: Any) -> bool:
    containers = list, dict, set, slice, collections.deque, array.array
    known = isinstance(value, containers) or leaves.is_sparse(value) or leaves.is_table(value)
    return known or leaves.is_value(value)
