"""Makes NumPy's BLAS obey the `threads` setting."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar

import threadpoolctl

from ...model.settings import Settings

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Limit:
    """A BLAS has one thread count for the process, so overlapping calls share one limit."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.earlier: list[tuple[Any, int]] = []

    def enter(self, threads: int) -> None:
        with self.lock:
            self.holders += 1
            for library in _libraries():
                if (count := library.num_threads) > threads:
                    self.earlier.append((library, count))
                    library.set_num_threads(threads)

    def leave(self) -> None:
        with self.lock:
            self.holders -= 1
            while self.holders <= 0 and self.earlier:
                library, count = self.earlier.pop()
                library.set_num_threads(count)

    def after_fork(self) -> None:
        self.lock, self.holders = threading.Lock(), 0


_limit = _Limit()
os.register_at_fork(after_in_child=_limit.after_fork)


@cache
def _libraries() -> list[Any]:
    found = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if "numpy" in library.filepath] or list(found)


def limited(function: Callable[_P, _R], settings: Settings) -> Callable[_P, _R]:
    """Return `function`, wrapped if the BLAS has more threads than the settings allow."""
    threads = settings.threads
    with _limit.lock:
        counts = [library.num_threads for library in _libraries()]
        counts += [count for _, count in _limit.earlier]
    if max(counts, default=1) <= threads:
        return function

    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        _limit.enter(threads)
        try:
            return function(*args, **kwargs)
        finally:
            _limit.leave()

    return call
