"""The reference filter: one pass of NumPy over a tile for each weight."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...model.algorithm import Config, Plan
from ...model.errors import bad_argument
from ...opkit.algorithm import Kernel, Reference
from ...opkit.contraction import sums
from ...opkit.task import memory_order, remembered
from ...opkit.tiling import Tile, tile_shape, tiles
from ...opkit.types import FLOAT64, Array, DType
from .task import FilterTask
from .windows import factors, kernel_for, patch, to_result

# A tile's input and its temporaries take about so many times its own size.
_COPIES = 8


class FilterReference(Reference[FilterTask]):
    def kernel_workspace(self, task: FilterTask, config: Config) -> int:
        return sums.within_limit(_bytes(task, _tile(task)), task.settings)

    def kernel_estimate(self, task: FilterTask, config: Config) -> float:
        passes = task.kernel.size if task.separable else task.terms
        return 1e-4 + (passes + 10) * (1 + task.interpolates) * (4e-6 + task.out.size * 2e-9)

    def bind_kernel(self, task: FilterTask, config: Config, children: Sequence[Plan]) -> Kernel:
        sizes = _tile(task)

        def run(x: Array, kernel: Array, cval: Array | None, out: Array, scales: Any) -> None:
            if not out.size:
                return
            fill = 0 if cval is None else cval.item()
            dtype = _working_type(task, x, kernel, fill)
            if dtype.kind in "iO":
                fill = (int(fill) + 2**63) % 2**64 - 2**63 if task.truncates else int(fill)
            for tile in tiles(out.shape, sizes):
                total = _sums(task, *patch(x, task.windows, tile, fill, dtype), kernel, tile)
                out[tile] = to_result(total, out.dtype, task.truncates)

        return Kernel(run)


def _working_type(task: FilterTask, x: Array, kernel: Array, cval: Any) -> DType:
    """Return a type in which integers sum exactly, or else wrap as the result will."""
    kinds = x.dtype.kind + kernel.dtype.kind + task.out.dtype.kind
    if task.interpolates or kinds.strip("biu") or cval % 1 or abs(cval) >= 2**64:
        real = np.promote_types(task.types.accumulator, FLOAT64)
        return np.promote_types(real, np.complex64) if "c" in kinds[:2] else real
    if task.truncates:
        return np.dtype(np.int64)
    parts = factors(kernel, task.windows) if task.separable else [kernel]
    bound = math.prod(max(np.abs(part.astype(float)).sum(), 1) for part in parts)
    largest = max(float(x.max()), -float(x.min()), abs(cval), 1)
    return np.dtype(np.int64 if bound * largest < 2**62 else object)


def _sums(task: FilterTask, values: Array, outside: Array, kernel: Array, tile: Tile) -> Array:
    if task.separable:
        parts = factors(kernel, task.windows)
    else:
        parts = [kernel_for(kernel, task.windows, tile)]
    parts = [
        part.astype(values.dtype if part.dtype.kind == "c" else _real(values)) for part in parts
    ]

    def correlate(values: Array) -> Array:
        for part in parts:
            values = _one_pass(task, values, outside, part)
        return values

    if not task.interpolates:
        return correlate(values)
    total = math.prod(part.sum() for part in parts)
    if not abs(total) > 1e-8 * math.prod(np.abs(part).sum() for part in parts):
        allowed = "a sum well away from zero, by which nan='interpolate' can renormalise"
        raise bad_argument(
            task.problem.operator, "the kernel's sum", np.asarray(total).item(), allowed
        )
    missing = np.isnan(values)
    present = correlate((~missing).astype(_real(values)))
    values[missing] = 0
    return np.where(present == 0, np.nan, correlate(values) * (total / present))


def _real(values: Array) -> DType:
    return values.real.dtype if values.dtype.kind == "c" else values.dtype


def _one_pass(task: FilterTask, values: Array, outside: Array, weights: Array) -> Array:
    taps = [n if window.taps else 1 for n, window in zip(weights.shape, task.windows, strict=True)]
    shape = [size - n + 1 for size, n in zip(values.shape, taps, strict=True)]
    total = np.zeros(shape, values.dtype)
    for tap in np.ndindex(*taps):
        weight = weights[
            tuple(slice(i, i + 1 if n > 1 else None) for i, n in zip(tap, taps, strict=True))
        ]
        if task.skips_zeros and not weight.any():
            continue
        read = tuple(slice(i, i + size) for i, size in zip(tap, shape, strict=True))
        terms = values[read] * weight
        if task.skips_border and weight.dtype.kind in "fc" and not np.isfinite(weight).all():
            terms[outside[read]] = 0
        total += terms
    return total


def _bytes(task: FilterTask, tile: Sequence[int]) -> int:
    read = (n + max(window.taps - 1, 0) for n, window in zip(tile, task.windows, strict=True))
    item = max(task.types.accumulator.itemsize, 8) * (2 if task.out.dtype.kind == "c" else 1)
    return _COPIES * item * math.prod(read)


@remembered
def _tile(task: FilterTask) -> tuple[int, ...]:
    """Axes that are not filtered are cut first. A tile keeps a few windows' worth of outputs."""
    smallest = _bytes(task, [window.taps or 1 for window in task.windows])
    budget = max(sums.tile_budget(task.settings), smallest)
    order = sorted(memory_order(task.out), key=lambda axis: bool(task.windows[axis].taps))
    return tile_shape(task.out.shape, order, lambda tile: _bytes(task, tile) <= budget)
