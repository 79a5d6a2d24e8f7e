"""A thread for the requests to a store that may be slow. It exists only while there are some."""

import _thread
import queue
import time
from collections.abc import Callable
from typing import Any

from ..model import machine

_IDLE_SECONDS = 0.5
_SLICE = 0.01
_LONGEST_WORK = 2.0


class Request:
    """It uses only plain locks, so an exception may interrupt the waiting thread anywhere."""

    result: Any = None
    finished_at: float | None = None

    def __init__(self, action: Callable[[], Any]) -> None:
        self._action = action
        self._unfinished = _thread.allocate_lock()
        self._unfinished.acquire()

    def run(self) -> None:
        try:
            self.result = self._action()
        finally:
            self.finished_at = time.monotonic()
            self._unfinished.release()

    def wait(self, seconds: float) -> bool:
        """Return whether it has finished within this time."""
        if self.finished_at is None and self._unfinished.acquire(timeout=seconds):
            self._unfinished.release()
        return self.finished_at is not None


class Background:
    """Runs requests in order."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._serving = _thread.allocate_lock()
        self._thread: int | None = None

    def __len__(self) -> int:
        return self._queue.qsize()

    def submit(self, action: Callable[[], Any]) -> Request:
        request = Request(action)
        self._queue.put(request)
        if not self._serving.locked():
            try:
                _thread.start_new_thread(self._serve, (_IDLE_SECONDS,))
            except RuntimeError:  # The system allows no more threads.
                self._serve(0)
        return request

    def wait(self, request: Request, patience: float) -> float:
        """Wait until a request ends or the store has taken `patience` seconds; return those taken.

        While this thread works or wants a processor, as on a busy machine, the store is not slow.
        """
        taken = worked = 0.0
        while taken < patience and not request.wait(_SLICE):
            if worked < _LONGEST_WORK and (not self._thread or machine.is_running(self._thread)):
                worked += _SLICE
            else:
                taken += _SLICE
        return taken

    def _serve(self, idle: float) -> None:
        while not self._queue.empty() and self._serving.acquire(blocking=False):
            try:
                self._thread = _thread.get_native_id()
                while True:
                    self._queue.get(timeout=idle).run()
            except queue.Empty:
                self._thread = None
            finally:
                self._serving.release()
