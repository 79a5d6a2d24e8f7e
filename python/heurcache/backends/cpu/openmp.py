"""Keeps the threads of PyTorch's OpenMP runtime from harming what runs after them.

They spin for some milliseconds after a call. In the child of a fork they are gone, and GNU's
runtime waits for them for ever.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import threadpoolctl

from ... import _cpu
from ...model import machine

_SOFT_PAUSE = 1
_FORKED_WITHOUT_EXEC = 0x40


class Stopper(NamedTuple):
    """Each ends this thread's idle workers. The next parallel region starts new ones."""

    now: Callable[[], object]
    # Not until a native kernel wants their processors, since PyTorch may need them again first.
    when_needed: Callable[[], object]


@cache
def stopper() -> Stopper | None:
    """Return None if the runtime cannot end its workers. From now on they end before each fork."""
    libraries = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers
    own = [library for library in libraries if "torch" in library.filepath] or libraries
    pause = getattr(own[0].dynlib, "omp_pause_resource_all", None) if own else None
    if pause is None:
        return None
    now, address = partial(pause, _SOFT_PAUSE), ctypes.cast(pause, ctypes.c_void_p).value or 0
    os.register_at_fork(before=now)
    return Stopper(now, partial(_cpu.pause_before_sharing, address, _SOFT_PAUSE))


@cache
def in_forked_child() -> bool:
    """Linux knows this even if the package was first imported in the child."""
    fields = machine.read("/proc/self/stat").rpartition(") ")[2].split()
    return len(fields) > 6 and bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


os.register_at_fork(after_in_child=in_forked_child.cache_clear)
