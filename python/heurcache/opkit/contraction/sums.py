"""Matrix products in NumPy, exact for integers, and a model of their time."""

from __future__ import annotations

import numpy as np

from ...backends.cpu import costs
from ...model.settings import Settings
from ..types import FLOAT64, Array, DType
from .task import ContractionTask

BLAS_TYPES = tuple(np.dtype(name) for name in ("float32", "float64", "complex64", "complex128"))

# A reference works on tiles of at most this many bytes, which stay in the last-level cache.
_LARGEST_TILE = 4 << 20
# Below this, Python's time for each tile would exceed the arithmetic. It is less than NumPy's own
# buffers take, so like them it counts as a fixed cost and not as workspace.
_SMALLEST_TILE = 16 << 10


def tile_budget(settings: Settings) -> int:
    limit = settings.workspace_limit
    return _LARGEST_TILE if limit is None else min(max(limit, _SMALLEST_TILE), _LARGEST_TILE)


def within_limit(size: int, settings: Settings) -> int:
    """Return the workspace of a tile of `size` bytes."""
    return size if settings.workspace_limit is None else min(size, settings.workspace_limit)


def working_type(task: ContractionTask) -> DType:
    """Return the type that a reference multiplies in. float64 is exact for 8-bit factors in sums of
    up to 2³⁷ terms, and BLAS is far faster at it than NumPy is at integers."""
    return FLOAT64 if task.eight_bit else task.types.accumulator


def to_accumulator(sums: Array, accumulator: DType) -> Array:
    """Convert sums from the working type. Going through int64 makes an overflow wrap."""
    return sums if sums.dtype == accumulator else sums.astype(np.int64).astype(accumulator)


def bytes_per_sum(task: ContractionTask) -> int:
    """Return what a reference holds for each output of a tile: its sum, a partial sum or the
    conversions, and the epilogue's temporaries."""
    return 2 * working_type(task).itemsize + (16 if task.eight_bit else 0)


def by_rows(a: Array, b: Array, out: Array | None = None) -> Array:
    """Return `a @ b` with one call of BLAS for each row, whose bits then depend on no other."""
    target = None if out is None else out[..., None, :]
    return np.matmul(a[..., None, :], b[..., None, :, :], target)[..., 0, :]


def product_seconds(count: int, m: int, k: int, n: int, dtype: DType, threads: int) -> float:
    """Return a model's time for `numpy.matmul` on `count` products."""
    if dtype not in BLAS_TYPES:
        return 2e-6 + count * m * n * (2 + 0.6 * k) * 1e-9
    words = dtype.itemsize / 4
    arithmetic = 2 * m * k * n * words * (2 if dtype.kind == "c" else 1) / costs.BLAS_FLOPS
    # A matrix-vector product streams its matrix; any other also packs both operands.
    traffic = (m * k + k * n + m * n) * words * (0.1e-9 if min(m, n) == 1 else 0.25e-9)
    shortest, middle, longest = sorted((m, k, n))
    if k == 1 and min(m, n) == 1:  # NumPy runs a loop of its own.
        traffic += m * n * 1.5e-9
    elif middle < 8:  # The BLAS's edge cases do all the work.
        traffic += longest * (1.3e-9 if shortest == 1 else 2e-9) * (middle > 1)
    shared = threads**0.8 if m * k * n > 1 << 19 else 1
    return 2e-6 + count * (8e-8 + (arithmetic + traffic) / shared)
