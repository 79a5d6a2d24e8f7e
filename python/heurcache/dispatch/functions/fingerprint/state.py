"""What the fingerprinted code writes, and whether a hash is complete without it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from .... import _core
from .places import is_blank


class State:
    """A key is a slot, as in `Place`, or the id of an object that is changed in place."""

    def __init__(self) -> None:
        self._written: dict[Hashable, Any] = {}  # Keeps the objects alive, and so their ids.
        self._counters: set[Hashable] = set()
        self._settings: set[Hashable] = set()
        # Names that are written on objects which the walk cannot tell: as attributes, and as texts.
        self.attributes: set[str] = set()
        self.texts: set[str] = set()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._written

    def size(self) -> int:
        found = self._written, self._counters, self._settings, self.attributes, self.texts
        return sum(map(len, found))

    def write(self, key: Hashable, value: Any, how: object = None) -> None:
        """`how` is the `detail` of a `Use`."""
        self._written[key] = value
        if how == "update" and not _core.is_array(value):
            self._counters.add(key)
        elif how != "empty" and type(key) is tuple:
            self._settings.add(key)

    def is_harmless(self, key: Hashable, value: Any) -> bool:
        """Return whether code may read this state and still be the same in every process.

        A counter may, and a cache or a buffer that holds nothing yet. A variable that the code
        fills in may not: another process may have set it first.
        """
        return key in self._counters or (key not in self._settings and is_blank(value))
