"""Keeps the threads of PyTorch's OpenMP runtime from harming what runs after them.

They spin for some milliseconds after a call. In the child of a fork they are gone, and GNU's
runtime waits for them for ever.
"""

import os
from collections.abc import Callable
from functools import cache

import threadpoolctl

from ...model import machine

_SOFT_PAUSE = 1
_FORKED_WITHOUT_EXEC = 0x40


@cache
def stopper() -> Callable[[], None] | None:
    """Return a function that ends this thread's idle workers, if the runtime can. The next parallel
    region starts new ones. From now on it also runs before each fork."""
    libraries = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers
    own = [library for library in libraries if "torch" in library.filepath] or libraries
    pause = getattr(own[0].dynlib, "omp_pause_resource_all", None) if own else None
    if pause is None:
        return None

    def stop() -> None:
        pause(_SOFT_PAUSE)

    os.register_at_fork(before=stop)
    return stop


@cache
def in_forked_child() -> bool:
    """Linux knows this even if the package was first imported in the child."""
    fields = machine.read("/proc/self/stat").rpartition(") ")[2].split()
    return len(fields) > 6 and bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


os.register_at_fork(after_in_child=in_forked_child.cache_clear)
