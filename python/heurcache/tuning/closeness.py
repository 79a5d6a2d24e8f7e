"""Which elements of an array are too far from the expected ones.

Rounding errors follow the size of an array's values, so an element near zero may be off by a share
of the others. That scale comes from the bulk of the elements that differ: a sentinel or an outlier
sets only its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

_CHUNK = 1 << 15
_SAMPLE, _LARGE_SAMPLE = 256, 1 << 20

# The bulk reaches this many times its lower quartile. Above the upper one, a gap of this factor
# ends it.
_REACH = 256.0

# A transform leaves noise of some units in the last place of its largest values in every element.
# Across a gap, such noise cannot be told from real values beside an outlier, so only this much is.
_NOISE_UNITS = 32
_MAX_NOISE = 1e-3


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or (dtype.kind == "V" and "float" in dtype.name)


def same_bits(a: Array, b: Array) -> bool:
    """A quick test for arrays of one shape and dtype. False proves nothing."""
    if a.nbytes <= _CHUNK:
        return a.tobytes() == b.tobytes()
    if a.strides != b.strides or not a.flags.forc:
        return False
    word = np.uint8 if a.nbytes % 4 else np.uint32
    first, second, step = a.ravel("K").view(word), b.ravel("K").view(word), 1 << 20
    return all(
        (first[i : i + step] == second[i : i + step]).all() for i in range(0, first.size, step)
    )


def outside(
    found: Array, expected: Array, rtol: float | None, atol: float
) -> Iterator[tuple[Array, Array]]:
    """Yield, in pieces, the flat indices of the elements that are too far, and their bounds."""
    dtype = expected.dtype
    flat, wanted = found.reshape(-1), expected.reshape(-1)
    floating = is_float(dtype)
    size = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    if not floating and dtype.kind not in "iu":
        rtol = atol = 0.0
    elif rtol is None:
        rtol = {1: 2e-2, 2: 2e-2, 4: 1e-4}.get(size, 1e-9) if floating else 0.0
    noise = min(_NOISE_UNITS * {4: 2.0**-23, 8: 2.0**-52}.get(min(size, 8), 1), rtol / 8) * floating
    rough = shared = None
    for start in range(0, wanted.size, _CHUNK):  # In pieces, to need little memory.
        a, b = flat[start : start + _CHUNK], wanted[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            if floating and rtol:
                error = _distance(a, b)
                if not (worst := error.max()):
                    continue
                if rough is None:
                    rough = atol + _shared_error(flat, wanted, rtol, 0.0, _SAMPLE)
                if worst <= rough:
                    continue
            places = np.flatnonzero((a != b) & ((a == a) | (b == b)))
            bounds = np.full(len(places), float(atol))
            if len(places) and (rtol or atol):
                a, b = a[places], b[places]
                error, own = _distance(a, b), rtol * _magnitudes(b)
                if rtol and not (error <= atol + np.maximum(own, rough or 0)).all():
                    if shared is None:
                        shared = _shared_error(flat, wanted, rtol, noise, _LARGE_SAMPLE)
                    bounds += np.maximum(own, shared)
                elif rtol:
                    continue
                far = ~(error <= bounds)
                places, bounds = places[far], bounds[far]
        if len(places):
            yield start + places, bounds


def _shared_error(found: Array, expected: Array, rtol: float, noise: float, count: int) -> float:
    """Return the error that any element may have, judged by a sample of about `count`."""
    step = expected.size // count | 1
    while step > 1 and not (step % 3 and step % 5):  # Not in step with the rows.
        step += 2
    sizes = _magnitudes(expected[::step])
    differing = sizes[found[::step] != expected[::step]]
    (bulk, top), (bulk_of_all, top_of_all) = _bulk(differing), _bulk(sizes)
    error = rtol * min(bulk, bulk_of_all)
    if not noise:
        return error
    largest = float(sizes.max(initial=0))
    peak = max(float(differing.max(initial=0)), top_of_all, largest if largest <= _REACH else 0)
    return max(error, noise * min(top, top_of_all), min(noise * peak, _MAX_NOISE))


def _bulk(sizes: Array) -> tuple[float, float]:
    """Return the largest magnitude of the bulk, and the largest before a gap."""
    sizes = np.sort(sizes[sizes > 0])
    if not len(sizes):
        return 0.0, 0.0
    # However often one value occurs, give or take 1%, it has a small say.
    say = len(sizes) // 256 + 1
    votes = sizes[:-say][sizes[say:] > 1.01 * sizes[:-say]]
    votes = votes if len(votes) else sizes[:1]
    quartile = votes[len(votes) // 4]
    upper = sizes[sizes.searchsorted(votes[(len(votes) - 1) * 3 // 4]) :]
    top = upper[-1]
    if top > _REACH * upper[0] and (gaps := upper[1:] > _REACH * upper[:-1]).any():
        top = upper[gaps.argmax()]
    return float(min(top, _REACH * quartile)), float(top)


def _magnitudes(array: Array) -> Array:
    """Infinities and NaNs count as zero."""
    sizes: Array = np.abs(_wide(array))
    sizes[~np.isfinite(sizes)] = 0
    return sizes


def _wide(array: Array) -> Array:
    if array.dtype.char in "gG":
        return array
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def _distance(a: Array, b: Array) -> Array:
    difference: Array
    if a.dtype.kind in "iu" and a.dtype == b.dtype:  # float64 would round 64-bit integers.
        difference = (np.maximum(a, b) - np.minimum(a, b)).view(f"u{a.itemsize}")
    elif a.dtype.char in "fd" and a.dtype == b.dtype:
        difference = a - b
        np.abs(difference, out=difference)
    else:
        difference = np.abs(_wide(a) - _wide(b))
    return difference
