"""Reads a weak set that other threads may be adding to."""

from typing import TypeVar
from weakref import WeakSet

_T = TypeVar("_T")


def listed(members: WeakSet[_T]) -> list[_T]:
    while True:
        try:
            return list(members)
        except RuntimeError:  # Another thread added one meanwhile.
            continue
