"""Device memory for callers whose arrays bring no allocator: PyCUDA's and NumPy's."""

from __future__ import annotations

import threading
from ctypes import c_uint64

from .driver import Driver

# The pool's idle memory when no workspace limit is set.
_IDLE_BYTES = 1 << 30


class Memory:
    """One allocation. Unlike PyCUDA's, it may be dropped on any thread."""

    address = 0

    def __init__(self, driver: Driver, ordinal: int, size: int) -> None:
        self.size = size
        self._driver = driver
        self._context = driver.primary_context(ordinal)
        driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            self.address = driver.get(c_uint64, "cuMemAlloc_v2", max(size, 1))
        finally:
            driver.call("cuCtxPopCurrent_v2", None)

    def __del__(self) -> None:
        # Freeing waits for the kernels that are running. At exit the driver may be gone, so
        # failures are ignored.
        functions = self._driver.functions
        if not self.address or self._driver.forked:
            return
        if not functions["cuCtxPushCurrent_v2"](self._context):
            functions["cuMemFree_v2"](self.address)
            functions["cuCtxPopCurrent_v2"](None)


class Pool:
    """Workspace for work that is ordered on the default stream.

    That order is what lets a block be handed out again before its last user has run. Blocks are
    reused only at their exact size, so a call never holds more than it asked for.
    """

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self._driver, self._ordinal = driver, ordinal
        self._idle: list[Memory] = []  # From the least recently used.
        self._lock = threading.Lock()

    @property
    def idle_bytes(self) -> int:
        with self._lock:
            return sum(block.size for block in self._idle)

    def allocate(self, size: int) -> Memory:
        """Return new memory, giving up the idle blocks if it is short. Raises MemoryError."""
        try:
            return Memory(self._driver, self._ordinal, size)
        except MemoryError:
            self.trim(0)
            return Memory(self._driver, self._ordinal, size)

    def take(self, size: int) -> Memory:
        with self._lock:
            for position in reversed(range(len(self._idle))):
                if self._idle[position].size == size:
                    return self._idle.pop(position)
        return self.allocate(size)

    def give_back(self, block: Memory, limit: int | None) -> None:
        """Keep a block for later calls, and no more than `limit` idle bytes in all."""
        with self._lock:
            self._idle.append(block)
        self.trim(_IDLE_BYTES if limit is None else limit)

    def trim(self, limit: int, blocks: int = 64) -> None:
        with self._lock:
            del self._idle[:-blocks]
            idle = sum(block.size for block in self._idle)
            while idle > limit:
                idle -= self._idle.pop(0).size
