"""Cutting an index space into tiles that fit a budget."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

Tile: TypeAlias = tuple[slice, ...]

WHOLE = slice(None)


def tile_shape(
    shape: Sequence[int], order: Sequence[int], fits: Callable[[Sequence[int]], Any]
) -> tuple[int, ...]:
    """Return a tile that `fits`, else the smallest. An axis of `order` is cut only once those
    before it are down to one element; the others stay whole."""
    sizes = [max(size, 1) for size in shape]
    for axis in order:
        if fits(sizes):
            break
        whole, low, high = sizes[axis], 1, sizes[axis] - 1
        sizes[axis] = 1
        if not fits(sizes):
            continue
        while low < high:
            sizes[axis] = (low + high + 1) // 2
            low, high = (sizes[axis], high) if fits(sizes) else (low, sizes[axis] - 1)
        sizes[axis] = ceil_div(whole, ceil_div(whole, low))  # As many tiles, but even ones.
    return tuple(sizes)


def spans(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def tiles(shape: Sequence[int], sizes: Sequence[int]) -> Iterator[Tile]:
    return itertools.product(*map(spans, shape, sizes))


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
