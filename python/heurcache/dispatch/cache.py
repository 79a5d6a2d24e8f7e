"""The thread-safe table that holds plans, for users' own values."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .. import _core
from ..model.errors import PlanError, bad_argument

_T = TypeVar("_T")
_ABSENT = object()

# (id of the cache, key) -> the thread that is making the value, and the event of its finishing.
_making: dict[tuple[int, Hashable], tuple[int, threading.Event]] = {}
os.register_at_fork(after_in_child=_making.clear)


class Cache(_core.KeyTable):
    """Maps keys from `make_key`, or any hashable values, to values. Once it holds `max_entries`,
    it evicts one that has not been used lately."""

    def __init__(self, max_entries: int = 1024) -> None:
        whole = hasattr(max_entries, "__index__") and not isinstance(max_entries, bool)
        if not whole or not 1 <= max_entries < 2**62:
            allowed = "an integer from 1 up"
            raise bad_argument("Cache", "max_entries", max_entries, allowed, wrong_type=not whole)
        self._resize(max_entries)

    def __contains__(self, key: Hashable) -> bool:
        return self.get(key, _ABSENT) is not _ABSENT

    def get_or_create(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Return the value under `key`, else store and return `make()`.

        Threads that want the same key wait for the first; others are not held up.
        """
        value: Any = self.get(key, _ABSENT)
        while value is _ABSENT:
            slot = id(self), key
            mine = threading.get_ident(), threading.Event()
            try:
                maker = _making.setdefault(slot, mine)
                if maker is not mine:
                    if maker[0] == mine[0]:
                        raise PlanError(f"Cache: making the value of {key!r} asks for that value")
                    maker[1].wait()
                value = self.get(key, _ABSENT)
                if maker is mine and value is _ABSENT:
                    value = make()
                    self.put(key, value)
            finally:
                if _making.get(slot) is mine:
                    del _making[slot]
                mine[1].set()
        return value  # type: ignore[no-any-return]
