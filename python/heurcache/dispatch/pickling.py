"""Lets a user's operator be pickled as its function would be: by reference under `pickle`, and by
value where cloudpickle does that, as for a script or a notebook.

An object cannot ask which pickler has it. So an operator is pickled as two plain functions that are
its attributes, and the pickler decides. The first finds the operator, or makes an empty one; the
second carries its recipe. They are apart since the recipe's functions may refer to the operator.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Registration = tuple[Callable[..., Any], Mapping[str, Any]]


class Recipe(NamedTuple):
    """The functions and options that `operator` and `algorithm` were given."""

    operator: Registration
    algorithms: list[Registration]


_owners: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()
_lock = threading.RLock()


def prepare(operator: Any, recipe: Recipe) -> None:
    """Give an operator the attributes by which it is pickled."""

    def _address() -> None: ...

    def _carrier() -> None: ...

    vars(_carrier)["recipe"] = recipe
    for function in (_address, _carrier):
        function.__module__ = operator.__module__
        function.__qualname__ = f"{getattr(operator, '__qualname__', '')}.{function.__name__}"
        setattr(operator, function.__name__, function)
    _owners[_address] = weakref.ref(operator)


def reduce(operator: Any) -> tuple[Any, ...]:
    return _find, (type(operator), operator._address), operator._carrier


def complete(operator: Any, build: Callable[[Recipe], None]) -> None:
    """Build an operator that came by value, unless that is done. It waits for its first use, since
    its functions may be unfinished while the pickle is being read."""
    with _lock:
        if carrier := vars(operator).pop("_delivered", None):
            build(carrier.recipe)


def _find(kind: Any, address: Callable[[], None]) -> Any:
    return _owners[address]() if address in _owners else kind.__new__(kind)


def deliver(operator: Any, carrier: Callable[[], None]) -> None:
    if "_carrier" not in vars(operator):
        operator._delivered = carrier


def _reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_lock)
