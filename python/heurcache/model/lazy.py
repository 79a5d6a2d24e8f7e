"""An attribute that is computed on first use, without a lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class lazy(Generic[_T]):
    """Like `functools.cached_property`, which in Python 3.11 holds one lock for all instances of a
    class: two such properties that use each other deadlock, and so can a forked child. Here racing
    threads may each compute the value, and all get the first."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute = compute
        self._name = compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: _T = instance.__dict__.setdefault(self._name, self._compute(instance))
        return value
