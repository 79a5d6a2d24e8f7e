"""Shortens the factors of a separable kernel that is longer than the array.

Fused passes read the whole window of each result, though most of such a window repeats the array.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...opkit.types import Array

# For a window with fewer elements, folding costs more than it saves.
LEAST_TERMS = 1 << 15


def folded(
    weights: Array,
    taps: Sequence[int],
    lengths: Sequence[int],
    borders: Sequence[str],
    origins: Sequence[int],
) -> tuple[Array, tuple[int, ...], tuple[int, ...]]:
    """Return the weights, taps and origins of an equal filter, flipped or not."""
    whole = weights.dtype.kind in "biu"
    if whole and np.abs(weights.astype(float)).sum() >= 2**62:
        return weights, tuple(taps), tuple(origins)
    weights = weights.astype(np.int64 if whole else np.promote_types(weights.dtype, float))
    factors: list[Array] = []
    shifts, start = [], 0
    for count, length, border, origin in zip(taps, lengths, borders, origins, strict=True):
        factor, start = weights[start : start + count], start + count
        if 0 < 2 * length < count - 1:
            factor, origin = _folded(factor, length, border, origin)
        factors.append(factor)
        shifts.append(origin)
    return np.concatenate(factors), tuple(map(len, factors)), tuple(shifts)


def _folded(factor: Array, length: int, border: str, origin: int) -> tuple[Array, int]:
    """Add up the weights that meet the same element in every window."""
    offsets = np.arange(len(factor)) - (len(factor) // 2 + origin)
    if border in ("constant", "nearest"):
        offsets = offsets.clip(-length, length)
    else:
        period = {"wrap": length, "reflect": 2 * length, "mirror": max(2 * length - 2, 1)}[border]
        offsets = (offsets + period // 2) % period - period // 2
    before = -int(offsets.min())
    sums = np.zeros(before + offsets.max() + 1, factor.dtype)
    np.add.at(sums, offsets + before, factor)
    return sums, before - len(sums) // 2
