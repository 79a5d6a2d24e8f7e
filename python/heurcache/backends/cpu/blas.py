"""Makes NumPy's BLAS obey the `threads` setting, and keeps forks away from its threads."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar

import threadpoolctl

from ...model import machine
from ...model.forks import between_forks
from ...model.interrupts import deferred
from ...model.settings import Settings

_P = ParamSpec("_P")
_R = TypeVar("_R")
_cpu_count = cache(machine.cpu_count)

# A BLAS has one thread count for the process, so overlapping calls share the lowest limit. A signal
# handler may call in at any line, or raise there: so the lock is reentrant, and `_apply` works out
# what is due from these two tables alone, however far its last run got.
_lock = threading.RLock()
_limits: dict[tuple[int, object], int] = {}  # By thread and call.
_earlier: dict[Any, int] = {}  # By library.


@cache
def _libraries() -> list[Any]:
    with deferred():  # The search drops exceptions, and would then miss a library for good.
        found = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if "numpy" in library.filepath] or list(found)


def _apply() -> None:
    with _lock:
        limit = min(_limits.copy().values(), default=None)
        for library in _libraries():
            if limit is None:
                if count := _earlier.get(library):
                    library.set_num_threads(count)
                    _earlier.pop(library, None)
            elif (count := library.num_threads) > limit:
                _earlier.setdefault(library, count)
                library.set_num_threads(limit)


def limited(
    function: Callable[_P, _R], settings: Settings, *, tiny: bool = False
) -> Callable[_P, _R]:
    """Return `function`, wrapped if the BLAS may use several threads or more than are allowed.

    No BLAS shares a `tiny` product among threads.
    """
    threads = settings.threads
    if threads > 1 and not tiny:
        # At a fork OpenBLAS ends its threads, and a product that is under way then never returns.
        function = between_forks(compute=True)(function)
    counts = [library.num_threads for library in _libraries()]
    if max([_cpu_count(), *counts, *_earlier.copy().values()]) <= threads:
        return function

    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        holder = threading.get_ident(), object()
        try:
            _limits[holder] = threads
            _apply()
            return function(*args, **kwargs)
        finally:
            try:
                del _limits[holder]
                _apply()
            except BaseException:
                _apply()
                raise

    return call


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for holder in [holder for holder in _limits if holder[0] != threading.get_ident()]:
        del _limits[holder]
    if _earlier:
        _apply()


os.register_at_fork(after_in_child=_after_fork)
