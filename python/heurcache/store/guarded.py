"""A store whose every fault is a miss, and one warning."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ..model.errors import warn
from ..model.interrupts import propagate
from .base import Store, Unavailable, Verdicts
from .record import Record

_log = logging.getLogger("heurcache")
_T = TypeVar("_T")

# A store that is out of reach, or slow to fail, is left alone for this many times as long as the
# fault took. So a dead server or a stuck lock costs a bounded share of a program's time.
_REST_FACTOR = 30
_SHORTEST_REST = 1.0
_SLOW_FAULT = 1.0


class GuardedStore(Store):
    def __init__(self, label: str, opener: Callable[[], Store]) -> None:
        self._label = label
        self._opener = opener
        self._store: Store | None = None
        self._resting_until = 0.0
        self._faults = itertools.count()

    def get(self, identity: str, operator: str, problem: str) -> Record | None:
        return self._attempt(lambda store: store.get(identity, operator, problem), None)

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        return self._attempt(lambda store: store.near(identity, operator, family, scale, count), [])

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        return self._attempt(lambda store: store.verdicts(identity, operator), {})

    def records(self) -> Iterator[Record]:
        listed: list[Record] = self._attempt(lambda store: list(store.records()), [])
        return iter(listed)

    def put(self, records: Iterable[Record]) -> None:
        self._attempt(lambda store: store.put(records), None)

    def delete(self, records: Iterable[Record]) -> None:
        self._attempt(lambda store: store.delete(records), None)

    def lease(self, identity: str, operator: str, problem: str, seconds: float) -> bool:
        return self._attempt(lambda store: store.lease(identity, operator, problem, seconds), True)

    def release(self, identity: str, operator: str, problem: str) -> None:
        self._attempt(lambda store: store.release(identity, operator, problem), None)

    def _attempt(self, action: Callable[[Store], _T], miss: _T) -> _T:
        start = time.monotonic()
        if start < self._resting_until:
            return miss
        try:
            if self._store is None:
                self._store = self._opener()
                start = time.monotonic()  # Importing a client is slow, and happens only once.
            return action(self._store)
        except Exception as error:
            propagate(error)
            now = time.monotonic()
            if isinstance(error, Unavailable) or now - start > _SLOW_FAULT:
                self._resting_until = now + max(_REST_FACTOR * (now - start), _SHORTEST_REST)
            message = f"the store {self._label} has a fault: {str(error).rstrip('.')}"
        _log.info("%s", message)
        if next(self._faults) == 0:
            warn(f"{message}. Calls go on, but may be measured again")
        return miss
