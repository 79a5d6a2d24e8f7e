"""Device memory for callers whose arrays bring no allocator: PyCUDA's and NumPy's."""

from __future__ import annotations

import threading
from collections import deque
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
        with driver.current(ordinal):
            self.address = driver.get(c_uint64, "cuMemAlloc_v2", max(size, 1))

    def __del__(self) -> None:
        # Freeing waits for the kernels that are running. At exit the driver may be gone, so
        # failures are ignored.
        functions = self._driver.functions
        if not self.address or self._driver.forked:
            return
        if not functions["cuCtxPushCurrent_v2"](self._context):
            functions["cuMemFree_v2"](self.address)
            functions["cuCtxPopCurrent_v2"](None)


class Lease:
    """A block that goes back to its pool when this is dropped."""

    def __init__(self, pool: Pool, block: Memory, limit: int | None) -> None:
        self._pool, self._block, self._limit = pool, block, limit
        self.address = block.address

    def __del__(self) -> None:
        self._pool.give_back(self._block, self._limit)


class Pool:
    """Workspace and results for work that is ordered on the default stream.

    That order is what lets a block be handed out again before its last user has run. Blocks are
    reused only at their exact size, so a call never holds more than it asked for.
    """

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self._driver, self._ordinal = driver, ordinal
        self._idle: list[Memory] = []  # From the least recently used.
        self._returned: deque[Memory] = deque()  # Idle too, but not yet in that list.
        self._lock = threading.Lock()

    @property
    def idle_bytes(self) -> int:
        with self._lock:
            return sum(block.size for block in self._collect())

    def allocate(self, size: int) -> Memory:
        """Return new memory, giving up the idle blocks if it is short. Raises MemoryError."""
        try:
            return Memory(self._driver, self._ordinal, size)
        except MemoryError:
            self.trim(0)
            return Memory(self._driver, self._ordinal, size)

    def take(self, size: int) -> Memory:
        with self._lock:
            for position in reversed(range(len(self._collect()))):
                if self._idle[position].size == size:
                    return self._idle.pop(position)
        return self.allocate(size)

    def lease(self, size: int, limit: int | None) -> Lease:
        return Lease(self, self.take(size), limit)

    def give_back(self, block: Memory, limit: int | None) -> None:
        """Keep a block for later calls, and no more than `limit` idle bytes in all."""
        self._returned.append(block)
        # The garbage collector may drop a lease while this very thread holds the lock.
        if not self._lock.locked():
            self.trim(_IDLE_BYTES if limit is None else limit)

    def trim(self, limit: int, blocks: int = 64) -> None:
        with self._lock:
            del self._collect()[:-blocks]
            idle = sum(block.size for block in self._idle)
            while idle > limit:
                idle -= self._idle.pop(0).size

    def _collect(self) -> list[Memory]:
        while self._returned:
            self._idle.append(self._returned.popleft())
        return self._idle
