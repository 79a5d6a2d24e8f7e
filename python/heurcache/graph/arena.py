"""Plans one block of memory for a network's intermediate values, and lends such blocks."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from ..opkit.types import Array
from .layout import Buffer, Step

_CACHE_LINE = 64


def plan(steps: Sequence[Step], outside: Container[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Return the offset in bytes of each buffer that is not `outside`, and the bytes for all.
    The largest go first, each to the lowest gap among the buffers that are in use with it."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for time, step in enumerate(steps):
        for place in (*step.operands.values(), step.out):
            if place.buffer not in outside:
                spans[place.buffer] = spans.get(place.buffer, (time,))[0], time
    sizes = {b: -(-b.size * b.dtype.itemsize // _CACHE_LINE) * _CACHE_LINE for b in spans}
    in_use: list[list[tuple[int, int]]] = [[] for _ in steps]
    offsets, total = {}, 0
    for buffer in sorted(spans, key=sizes.__getitem__, reverse=True):
        (first, last), size, offset = spans[buffer], sizes[buffer], 0
        times = in_use[first : last + 1]
        for start, end in sorted({block for blocks in times for block in blocks}):
            if offset + size <= start:
                break
            offset = max(offset, end)
        for blocks in times:
            blocks.append((offset, offset + size))
        offsets[buffer], total = offset, max(total, offset + size)
    return offsets, total


class Arenas:
    """The blocks that no call is using. All networks share them, so there is one for each call in
    progress, and it is warm."""

    def __init__(self) -> None:
        self._spare: list[Array] = []
        self.give_back = self._spare.append

    def take(self, size: int) -> Array:
        try:
            if len(block := self._spare.pop()) >= size:
                return block
        except IndexError:
            pass
        block = np.empty(size + _CACHE_LINE, np.uint8)
        return block[-block.ctypes.data % _CACHE_LINE :][:size]
