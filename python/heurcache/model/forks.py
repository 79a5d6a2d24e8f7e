"""Keeps a fork from catching one of the package's lazy imports, or BLAS calls, half done.

The child has none of the other threads, so it would wait for ever on a module that one of them was
importing. A fork therefore first lets such imports end, and the child forgets any that had not.
An import may be waiting for the thread that forks, so that wait is bounded. A BLAS call waits for
nobody and would never return after a fork, so that wait is not.
"""

import importlib._bootstrap as bootstrap

# Loaded now: a module that registers its own fork hooks during ours would have only half run.
import logging  # noqa: F401
import os
import sys
import time
from _thread import get_ident
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_PATIENCE = 10.0
# If the forking thread is importing too, the others may be waiting for it.
_PATIENCE_WHILE_IMPORTING = 1.0

_locks: list[tuple[Any, Callable[[], object] | None]] = []
_held: dict[int, list[Any]] = {}  # By the thread that is forking.
_blocks: dict[object, int] = {}  # The thread in each `between_forks` block.
_computing: dict[object, int] = {}  # Likewise, for those of them that `compute`.


def hold_during_forks(lock: Any, then: Callable[[], object] | None = None) -> None:
    """Make each fork take a lock, call `then`, and release the lock in both processes.

    `os.register_at_fork` would miss the first half of a fork that waits for this very import.
    """
    _locks.append((lock, then))


@contextmanager
def between_forks(*, compute: bool = False) -> Iterator[None]:
    """Make forks wait for a block, and the block for a fork that has begun.

    It is for imports that may load an extension module, which a child could not load again, and
    with `compute` for threaded BLAS calls.
    """
    thread, block = get_ident(), object()
    blocks = _computing if compute else _blocks
    deadline = time.monotonic() + _PATIENCE_WHILE_IMPORTING  # The fork may want this thread's lock.
    try:
        blocks[block] = thread
        while _held and time.monotonic() < deadline:
            del blocks[block]
            if thread in (*_held.copy(), *_blocks.copy().values(), *_computing.copy().values()):
                deadline = 0.0
            elif _others_compute():  # Or threads could take turns at keeping the fork waiting.
                deadline = time.monotonic() + _PATIENCE_WHILE_IMPORTING
            time.sleep(0.001)
            blocks[block] = thread
        yield
    finally:
        blocks.pop(block, None)


def _others_compute() -> bool:
    return any(thread not in _held for thread in _computing.copy().values())


def _await_products() -> None:
    """A signal handler's exception cannot stop the fork, so it does not stop the wait."""
    interrupt = None
    while _others_compute():
        try:
            while _others_compute():
                time.sleep(0.001)
        except BaseException as error:
            interrupt = error
    if interrupt is not None:
        raise interrupt


def _importers() -> dict[str, int]:
    """Return the thread that is importing each module."""
    locks = {name: lock() for name, lock in getattr(bootstrap, "_module_locks", {}).copy().items()}
    return {name: owner for name, lock in locks.items() if (owner := getattr(lock, "owner", None))}


def _is_in_package(frame: FrameType | None) -> bool:
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] != "heurcache":
        frame = frame.f_back
    return frame is not None


def _await_others() -> None:
    patience = _PATIENCE_WHILE_IMPORTING if get_ident() in _importers().values() else _PATIENCE
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline and _others_are_busy():
        time.sleep(0.001)


def _others_are_busy() -> bool:
    return any(thread != get_ident() for thread in _blocks.copy().values()) or any(
        name.startswith("heurcache") or _is_in_package(sys._current_frames().get(thread))
        for name, thread in _importers().items()
        if thread != get_ident()
    )


def _forget_imports() -> None:
    """Leave each unfinished import as if it had failed, so that the next one starts again."""
    _held.clear()
    _blocks.clear()
    _computing.clear()
    locks, importers = getattr(bootstrap, "_module_locks", {}), _importers()
    for name in list(locks):
        if importers.get(name) != get_ident():
            locks.pop(name, None)
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if getattr(spec, "_initializing", False):
                del sys.modules[name]


def _before() -> None:
    held = _held[get_ident()] = []
    try:
        _await_products()
        _await_others()
        for lock, then in _locks:
            lock.acquire()
            held.append(lock)
            if then:
                then()
    finally:
        _await_products()  # One may have given up waiting meanwhile.


def _release() -> None:
    for lock in _held.pop(get_ident(), ()):
        lock.release()


os.register_at_fork(before=_before, after_in_parent=_release, after_in_child=_release)
os.register_at_fork(after_in_child=_forget_imports)
