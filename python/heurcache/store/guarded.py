"""The store as calls use it: a fault is a miss and one warning, and no wait is long.

A local file is used directly. A server, or a file that has proved slow, is asked from another
thread: an answer that comes too late serves the next time that it is asked for, and results are
sent when the store can take them.
"""

import itertools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from ..model import machine
from ..model.errors import warn
from ..model.interrupts import deferred, find, propagate, suppress
from ..model.log import log
from ..model.settings import current
from ..model.weak import listed
from .background import Background, Request
from .base import Store, Unavailable, Verdicts
from .record import Record

_T = TypeVar("_T")

# A store that is out of reach, or slow to fail, is left alone for this many times as long as the
# fault took. So a dead server or a stuck lock costs a bounded share of a program's time.
_REST_FACTOR = 30
_SHORTEST_REST = 1.0
_SLOW = 0.5

# Any answer is awaited for _SHORT_WAIT. Beyond that, waits draw on an allowance.
_SHORT_WAIT = 0.02
_LONG_WAIT = 0.2
_WAIT_AT_EXIT = 5.0

_MAX_LATE = 64
_LATE_ANSWER_LASTS = 60.0
_MAX_UNSENT = 10_000


class _Allowance:
    """An amount that is used up, and grows back with time."""

    def __init__(self, most: float, per_second: float) -> None:
        self._most, self._rate, self._full_at = most, per_second, 0.0

    def left(self) -> float:
        return max(self._most - max(self._full_at - time.monotonic(), 0) * self._rate, 0)

    def use(self, amount: float) -> None:
        self._full_at = max(self._full_at, time.monotonic()) + max(amount, 0) / self._rate


class GuardedStore(Store):
    """One that is `patient` is for commands: it waits as long as the store takes."""

    def __init__(
        self, label: str, opener: Callable[[], Store], *, remote: bool, patient: bool
    ) -> None:
        self._label = label
        self._opener = opener
        self._remote, self._patient = remote, patient
        self._store: Store | None = None
        self._resting_until = 0.0
        self._faults = itertools.count()
        self._waits = _Allowance(_LONG_WAIT, 0.05)
        self._commits = _Allowance(16, 0.5)
        self._start_afresh()
        _everyone.add(self)

    def get(self, identity: str, operator: str, problem: str) -> Record | None:
        return self._read(None, "get", identity, operator, problem)

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        return self._read([], "near", identity, operator, family, scale, count)

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        return self._read({}, "verdicts", identity, operator)

    def records(self) -> Iterator[Record]:
        listed: list[Record] = self._ask(lambda store: list(store.records()), [])
        return iter(listed)

    def put(self, records: Iterable[Record]) -> None:
        """A commit takes milliseconds, so of many puts in a short time most are deferred."""
        self._unsent.extend(records)
        commit = self._patient or current().mode == "tune" or self._commits.left() >= 1
        if commit and self._commits.left() >= 1:
            self._commits.use(1)
        send = partial(self._send, commit=commit or self._threaded)
        self._ask(send, None, wait=commit)

    def defer(self, records: Iterable[Record]) -> None:
        self._unsent.extend(records)
        self._ask(partial(self._send, commit=self._threaded), None, wait=False)

    def delete(self, records: Iterable[Record]) -> None:
        self._ask(lambda store: store.delete(records), None)

    def lease(self, identity: str, operator: str, problem: str, seconds: float) -> bool:
        if self._is_behind() or machine.is_cramped():
            return True
        return self._ask(lambda store: store.lease(identity, operator, problem, seconds), True)

    def release(self, identity: str, operator: str, problem: str) -> None:
        if self._store is not None:
            self._ask(lambda store: store.release(identity, operator, problem), None)

    def flush(self) -> None:
        if self._store is None:
            return
        self._late.clear()
        self._resting_until = 0.0
        if self._threaded:
            self._background.submit(partial(self._attempt, self._flush, None)).wait(_WAIT_AT_EXIT)
        else:
            self._attempt(self._flush, None)

    def _start_afresh(self) -> None:
        """In a forked child too: what is under way is the parent's to finish."""
        self._threaded = self._remote and not self._patient
        self._background = Background()
        self._unsent: deque[Record] = deque(maxlen=_MAX_UNSENT)
        self._unreported: deque[str] = deque(maxlen=16)
        self._late: dict[tuple[Any, ...], Request | None] = {}
        self._overdue: Request | None = None

    def _flush(self, store: Store) -> None:
        self._send(store, commit=True)
        store.flush()

    def _send(self, store: Store, *, commit: bool) -> None:
        batch: list[Record] = []
        try:
            with suppress(IndexError):
                while self._unsent:
                    batch.append(self._unsent.popleft())
            if batch:
                (store.put if commit else store.defer)(batch)
        except BaseException as error:
            if isinstance(error, Unavailable | KeyboardInterrupt | SystemExit) or find(error):
                self._unsent.extendleft(reversed(batch))
            raise

    def _read(self, miss: _T, method: str, *arguments: Any) -> _T:
        def action(store: Store) -> Any:
            return getattr(store, method)(*arguments)

        # Then there is no room for a client, or for a winner that needs more than the heuristic's.
        unaffordable = self._store is None or method != "verdicts"
        if unaffordable and machine.is_cramped() and current().mode != "frozen":
            return miss
        if not self._threaded or not self._open():
            return self._ask(action, miss)
        late, key = self._late, (method, *arguments)
        request = late.get(key)
        if request is None or _is_old(request):
            if len(self._background) >= _MAX_LATE:
                return miss
            if self._unsent:
                self._background.submit(partial(self._attempt, self._flush, None))
            late[key] = None
            request = late[key] = self._background.submit(
                lambda: self._attempt(action, miss) if key in late else miss
            )
            for oldest in list(late)[:-_MAX_LATE]:
                late.pop(oldest, None)
        answer = self._answer(request, miss)
        if answer is request.result and request.finished_at is not None:
            late.pop(key, None)
        return answer

    def _ask(self, action: Callable[[Store], _T], miss: _T, *, wait: bool = True) -> _T:
        if not self._open():
            answer = miss
        elif self._threaded:
            request = self._background.submit(partial(self._attempt, action, miss))
            answer = self._answer(request, miss) if wait else miss
        else:
            start = time.monotonic()
            answer = self._attempt(action, miss)
            self._threaded = not self._patient and time.monotonic() - start > _SLOW
        self._report()
        return answer

    def _answer(self, request: Request, miss: _T) -> _T:
        patience = 0.0 if self._is_behind() else _SHORT_WAIT + self._waits.left()
        settings = current()
        if settings.mode == "frozen" and settings.on_miss == "error":  # A miss would fail the call.
            patience = threading.TIMEOUT_MAX
        self._waits.use(min(self._background.wait(request, patience) - _SHORT_WAIT, _LONG_WAIT))
        answered = request.finished_at is not None
        if not answered and patience:
            self._overdue = request
            if patience >= _LONG_WAIT:
                self._unreported.append(f"Timeout: no answer within {_LONG_WAIT} s")
        self._report()
        return request.result if answered else miss

    def _is_behind(self) -> bool:
        return self._overdue is not None and self._overdue.finished_at is None

    def _open(self) -> bool:
        """Importing a client is slow, but it happens once and asks nothing of the store."""
        if self._store is None and time.monotonic() >= self._resting_until:
            try:
                with deferred():
                    self._store = self._opener()
            except Exception as error:
                self._note(error, 0.0)
        return self._store is not None

    def _attempt(self, action: Callable[[Store], _T], miss: _T) -> _T:
        start = time.monotonic()
        if self._store is None or start < self._resting_until:
            return miss
        try:
            return action(self._store)
        except Exception as error:
            self._note(error, time.monotonic() - start)
        return miss

    def _note(self, error: Exception, seconds: float) -> None:
        propagate(error)
        if isinstance(error, Unavailable) or seconds > _SLOW:
            self._resting_until = time.monotonic() + max(_REST_FACTOR * seconds, _SHORTEST_REST)
        self._unreported.append(str(error).rstrip("."))

    def _report(self) -> None:
        """Warn in a caller's thread, where the warning can point at the call."""
        while self._unreported:
            try:
                message = f"the store {self._label} has a fault: {self._unreported.popleft()}"
            except IndexError:  # Another thread took it.
                return
            log.info("%s", message)
            if next(self._faults) == 0:
                warn(f"{message}. Calls go on, but may be measured again")


def _is_old(request: Request) -> bool:
    finished = request.finished_at
    return finished is not None and time.monotonic() - finished > _LATE_ANSWER_LASTS


def _for_each(method: Callable[[GuardedStore], None]) -> None:
    for store in listed(_everyone):
        method(store)


_everyone: weakref.WeakSet[GuardedStore] = weakref.WeakSet()
os.register_at_fork(after_in_child=partial(_for_each, GuardedStore._start_afresh))
# Unlike `atexit`, this also runs in multiprocessing's children, and while threads can still start.
with suppress(RuntimeError):
    threading._register_atexit(_for_each, GuardedStore.flush)  # type: ignore[attr-defined]
