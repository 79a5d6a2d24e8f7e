"""Finds what a variable's attributes and items hold, without running any of the author's code."""

from __future__ import annotations

import array
import collections
import inspect
from collections.abc import Hashable, Sequence
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .... import _core
from ....tuning.leaves import CACHED_PROPERTY
from .. import packages
from .uses import Step

_CONTAINERS = (list, dict, set, bytearray, collections.deque, array.array)
_MUTATORS = frozenset(
    ("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "subtract")
) | {"setdefault", "pop", "popleft", "popitem", "remove", "discard", "clear", "move_to_end"}

MISSING: Any = object()


class Place(NamedTuple):
    """A value, and the variable, attribute or item that holds it."""

    value: Any
    slot: Hashable = None
    computed: bool = False  # It is a property, and `value` is the method that gives it.
    default: bool = False  # It is a parameter's default, so a call may bring another.


def attribute(owner: Any, name: str, home: str) -> Place | None:
    """Look into the author's modules, classes and objects without running their code."""
    kind = type(owner)
    if issubclass(kind, ModuleType | FunctionType):
        members = vars(owner)
        if packages.is_own_module(getattr(owner, "__globals__", members), home):
            return Place(members.get(name, MISSING), (id(members), name))
    if _is_put_on_wrapper(owner, name, home):
        return Place(vars(owner).get(name, MISSING), (id(vars(owner)), name))
    is_class = issubclass(kind, type)
    if not (packages.is_own_class(owner if is_class else kind, home) or kind.__module__ == "types"):
        return None
    declared = inspect.getattr_static(owner if is_class else kind, name, MISSING)
    found = inspect.getattr_static(owner, name, MISSING)
    if not is_class and (getter := getter_of(declared)):
        return Place(MethodType(getter, owner), (id(owner), name), computed=True)
    if found is MISSING and hasattr(kind, "__getattr__"):
        return None
    if found is declared and isinstance(found, classmethod):
        found = MethodType(found.__func__, owner if is_class else kind)
    elif found is declared and isinstance(found, staticmethod):
        found = found.__func__
    elif found is declared and isinstance(found, MemberDescriptorType):
        found = getattr(owner, name, MISSING)
    elif found is declared and hasattr(type(found), "__get__") and not is_class:
        if not (isinstance(found, FunctionType) or wrapped_by(found)):
            return None
        found = MethodType(found, owner)
    return Place(found, (id(owner), name))


def _is_put_on_wrapper(owner: Any, name: str, home: str) -> bool:
    """Return whether an attribute is one that an author may set on a decorated function."""
    kind = type(owner)
    if hasattr(kind, name) or packages.is_own_class(kind, home) or not wrapped_by(owner):
        return False
    return isinstance(owner, _core.Dispatcher) or not hasattr(kind, "__getattr__")


def getter_of(member: Any) -> Any:
    """Return the function behind a property, or None for anything else."""
    if isinstance(member, property):
        return member.fget
    return member.func if isinstance(member, CACHED_PROPERTY) else None


def wrapped_by(wrapper: Any) -> Any:
    """Return the function inside a decorator's result, such as `functools.cache`'s."""
    held = {} if isinstance(wrapper, type | ModuleType) else getattr(wrapper, "__dict__", {})
    return held.get("__wrapped__") or held.get("pyfunc")


def with_key(step: Step, find: Any) -> Step:
    """Make the key of an item a constant, if it is a variable with a known, plain value."""
    if step.item:
        return step._replace(item=with_key(step.item, find))
    place = find(step.kind, step.key) if step.kind in ("local", "global") else None
    return Step("constant", place.value) if place and type(place.value) in (str, int) else step


def item(container: Any, key: Any) -> Place | None:
    if isinstance(container, dict) and type(key) in (str, int):
        plain = type(container).__module__ in ("builtins", "collections")
        return Place(dict.get(container, key, MISSING), (id(container), key)) if plain else None
    if type(container) in (list, tuple) and type(key) is int and 0 <= key < len(container):
        return Place(container[key], (id(container), key))
    return None


def is_blank(value: Any) -> bool:
    """Return whether a value is what a cache, a flag or a buffer holds before its first use."""
    if type(value) is np.ndarray:
        return not value.dtype.hasobject and not np.count_nonzero(value)
    if isinstance(value, (*_CONTAINERS, tuple)):
        return not len(value)
    return value is None or value is False or value is MISSING


def mutates(value: Any, path: Sequence[Step]) -> bool:
    """Return whether a path leads to a method that changes the value, or one of its items."""
    if path and path[0].kind != "attribute" and isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return mutates(next(iter(items), []), path[1:])
    name = path[0].key if path and path[0].kind == "attribute" else ""
    if isinstance(value, _CONTAINERS):
        return name in _MUTATORS
    return name in ("fill", "fill_", "zero_", "copy_") and _core.is_array(value)
