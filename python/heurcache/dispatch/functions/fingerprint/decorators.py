"""The options that another package's decorator adds to a function, such as Numba's `fastmath`."""

from __future__ import annotations

import functools
import inspect
from types import FunctionType
from typing import Any

import numpy as np

from ....model.interrupts import suppress
from .. import packages
from .contents import text_of
from .places import mutates
from .uses import Use, uses_in

_CACHED = type(functools.cache(len))


def options_of(wrapper: Any, wrapped: Any, home: str) -> tuple[list[Any], bool]:
    """Return values that stand for a wrapper's options, and whether they are all that it has.

    A wrapper may also hold caches and addresses, which must not give each process its own hash.
    """
    kind = type(wrapper)
    if kind is _CACHED:
        return [], True
    if isinstance(wrapper, np.vectorize):
        return [
            wrapper.otypes,
            wrapper.signature,
            *([wrapper.excluded] * bool(wrapper.excluded)),
        ], True
    if registry := getattr(wrapper, "registry", None):  # Of `functools.singledispatch`.
        return [dict(registry)], True
    if _is_of_a_package(wrapped, home):  # It counts by its version, as `numpy.sum` does.
        return [], True
    if kind is FunctionType and wrapper.__globals__.get("__name__") in ("dataclasses", "reprlib"):
        return [], True
    if kind is FunctionType:
        return _captured(wrapper, wrapped)
    if kind.__module__.startswith("numba."):
        return _of_numba(wrapper)
    return [kind], False


def _is_of_a_package(wrapped: Any, home: str) -> bool:
    body = inspect.unwrap(wrapped)
    if isinstance(body, FunctionType):
        return not packages.is_own_module(body.__globals__, home)
    return inspect.isroutine(body) and not inspect.ismethod(body)


def _captured(wrapper: FunctionType, wrapped: Any) -> tuple[list[Any], bool]:
    code = wrapper.__code__
    held = {"defaults": wrapper.__defaults__, "keywords": wrapper.__kwdefaults__}
    for name, cell in zip(code.co_freevars, wrapper.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            held[name] = cell.cell_contents
    written = {
        use.name
        for use in uses_in(code)
        if isinstance(use, Use) and (use.action == "write" or mutates(held.get(use.name), use.path))
    }
    texts = {
        name: None if name in written else _plain(value)
        for name, value in held.items()
        if value is not wrapped
    }
    module = wrapper.__globals__.get("__name__")
    return [module, packages.version_of(module), code.co_qualname, texts], all(texts.values())


def _plain(value: Any) -> str | None:
    """Return an option, or a dict of options by name, as text."""
    if type(value) is np.errstate:  # An option that was not given may hold a sentinel.
        slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
        value = {n: v for n, v in slots.items() if not type(v).__module__.startswith("numpy.")}
    if type(value) is dict and all(type(name) is str for name in value):
        value = tuple(sorted(value.items()))
    return text_of(value)


def _of_numba(wrapper: Any) -> tuple[list[Any], bool]:
    """Signatures count only if they were given, since others are added by calls."""
    compiler = getattr(wrapper, "_dispatcher", wrapper)
    options = dict(getattr(compiler, "targetoptions", {}))
    options["locals"] = {name: str(kind) for name, kind in getattr(compiler, "locals", {}).items()}
    if getattr(wrapper, "_frozen", False) or not getattr(wrapper, "_can_compile", True):
        options["signatures"] = sorted(map(str, compiler.overloads))
    named = {name: options[name] for name in sorted(options)}
    return [type(wrapper), named], type(wrapper).__name__ == "CPUDispatcher"
