"""From sums to results in NumPy: bias, `z`, activation, and requantisation or a cast."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import activations
from ..quantised import STORAGES
from ..scales import Scales
from ..task import memory_order
from ..tiling import WHOLE, Tile, tile_shape, tiles
from ..types import Array

if TYPE_CHECKING:
    from .task import ContractionTask


# Elements at a time: their temporaries stay in the second-level cache.
_CHUNK = 1 << 15


def temporaries(task: ContractionTask) -> int:
    """Return the bytes that `finish` allocates for each element."""
    if task.types.quantised:
        return 12 + 4 * max(activations.form(task.activation).copies, 1)
    return task.types.accumulator.itemsize * activations.form(task.activation).copies


def workspace(task: ContractionTask) -> int:
    """Return the bytes that `finish_all` allocates."""
    return min(task.out.size, _CHUNK) * temporaries(task)


def estimate(task: ContractionTask) -> float:
    """Return a model's time for `finish_all`."""
    passes = bool(task.bias) + bool(task.z) + activations.form(task.activation).passes
    passes += 8 * bool(task.types.requantised or task.types.dequantised)
    return passes * (2e-6 + task.out.size * 0.2e-9)


def finish_all(
    task: ContractionTask, sums: Array, bias: Any, z: Any, out: Array, scales: Scales | None
) -> None:
    """Run the epilogue on whole arrays, a chunk at a time."""
    if sums.size <= _CHUNK:
        finish(task, sums, bias, z, out, scales, (WHOLE,) * sums.ndim)
        return
    sizes = tile_shape(sums.shape, memory_order(task.out), lambda s: math.prod(s) <= _CHUNK)
    for tile in tiles(sums.shape, sizes):
        finish(task, sums[tile], bias, z, out, scales, tile)


def finish(
    task: ContractionTask,
    sums: Array,
    bias: Any,
    z: Any,
    out: Array,
    scales: Scales | None,
    tile: Tile,
) -> None:
    """Write one tile of `out`. Its `sums` are overwritten, and may be that tile itself."""
    trailing = (None,) * (sums.ndim - 1 - task.channel_axis % sums.ndim)
    channels = (tile[task.channel_axis], *trailing)
    if bias is not None:
        bias = bias[channels if bias.ndim == 1 else tile]
    values = apply(task, sums, bias, None if z is None else z[tile], scales, channels)
    target = out[tile]
    if not np.may_share_memory(values, target):
        np.copyto(target, values, casting="unsafe")


def apply(
    task: ContractionTask, sums: Array, bias: Any, z: Any, scales: Scales | None, channels: Any
) -> Array:
    """Return the results before their cast. `channels` indexes the per-channel scales."""
    if bias is not None:
        _add(sums, bias)
    if z is not None and (scales is None or z.itemsize == 4):
        _add(sums, z)
        z = None
    stays_whole = not (task.types.requantised or task.types.dequantised) and z is None
    if scales is None or (stays_whole and task.activation in (None, "relu")):
        activations.form(task.activation).apply(sums)
        return sums
    return _rescale(task, sums, z, scales, channels)


def _add(sums: Array, addend: Array) -> None:
    np.add(sums, addend, out=sums, dtype=sums.dtype, casting="unsafe")


def _rescale(task: ContractionTask, sums: Array, z: Any, scales: Scales, channels: Any) -> Array:
    values: Array = sums.astype(np.float32)
    values *= scales.multiplier[channels]
    if z is not None:
        addend = np.subtract(z, scales.z_zero, dtype=np.float32)
        addend *= scales.z_multiplier[channels]
        values += addend
        del addend
    if task.activation in (None, "relu"):
        activations.form(task.activation).apply(values)
    else:
        values *= scales.out_scale[channels]
        activations.form(task.activation).apply(values)
        values /= scales.out_scale[channels]
    if task.types.dequantised:
        return values
    storage = task.types.requantised or "int32"
    np.rint(values, out=values)
    if storage == "int32":  # float32 holds neither its bounds nor a sum with its zero point.
        values = values.astype(np.float64)
    values += scales.out_zero
    return np.clip(values, *STORAGES[storage][1:], out=values)
