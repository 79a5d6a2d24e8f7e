"""The reference pooling: one pass of NumPy over the result for each tap."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...model.algorithm import Config, Plan
from ...opkit.algorithm import Kernel, Reference
from ...opkit.geometry import Axis
from ...opkit.tiling import ceil_div
from ...opkit.types import Array, kind_of
from .task import PoolTask


class PoolReference(Reference[PoolTask]):
    def kernel_estimate(self, task: PoolTask, config: Config) -> float:
        return math.prod(axis.taps for axis in task.axes) * (3e-6 + task.out.size * 2e-9)

    def bind_kernel(self, task: PoolTask, config: Config, children: Sequence[Plan]) -> Kernel:
        dtype = task.out.dtype
        least = -math.inf if kind_of(dtype) == "f" else np.iinfo(dtype).min
        taps = [list(_taps(axis)) for axis in task.axes]

        def run(x: Array, out: Array, scales: Any) -> None:
            out[...] = least
            for spans in itertools.product(*taps):
                inputs, outputs = zip(*spans, strict=True)
                target = out[..., *outputs]
                np.maximum(target, x[..., *inputs], out=target)

        return Kernel(run)


def _taps(axis: Axis) -> Iterator[tuple[slice, slice]]:
    """Yield, for each tap that ever meets the input, what it reads and for which outputs."""
    for offset in range(-axis.before, axis.reach - axis.before, axis.dilation):
        first = max(ceil_div(-offset, axis.stride), 0)
        stop = min(ceil_div(axis.length - offset, axis.stride), axis.outputs)
        if first < stop:
            inputs = slice(
                first * axis.stride + offset, (stop - 1) * axis.stride + offset + 1, axis.stride
            )
            yield inputs, slice(first, stop)
