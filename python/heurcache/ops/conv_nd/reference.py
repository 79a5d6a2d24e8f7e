"""The reference transposed convolution: a product for each tap, added to the outputs it meets."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...opkit.geometry import Axis
from ...opkit.scales import Scales
from ...opkit.tiling import Tile, ceil_div
from ...opkit.types import Array
from ..conv.reference import ConvReference
from ..conv.task import ConvTask


class TransposedReference(ConvReference):
    def _add(
        self,
        task: ConvTask,
        x: Array,
        w: Array,
        scales: Scales | None,
        total: Array,
        outputs: Tile,
        terms: Iterable[Tile],
    ) -> None:
        images, groups, filters, *places = outputs
        for channels, *taps in terms:
            for meeting in itertools.product(*map(_meetings, task.axes, places, taps)):
                tap, sources, targets = zip(*meeting, strict=True)
                inputs = x[images, groups, channels, *sources].astype(total.dtype, order="C")
                weights = w[groups, channels, filters, *tap].astype(total.dtype, order="C")
                if scales:
                    inputs -= scales.x_zero
                    weights -= scales.w_zero.reshape(task.groups, 1, -1)[groups, :, filters]
                target = total[..., *targets]
                inputs = inputs.reshape(*inputs.shape[:3], -1)
                target += np.matmul(weights.swapaxes(1, 2), inputs).reshape(target.shape)
                del inputs, weights

    def _inputs(self, task: ConvTask, places: Sequence[int], taps: Sequence[int]) -> int:
        return math.prod(map(ceil_div, places, task.stride))


def _meetings(axis: Axis, outputs: slice, taps: slice) -> Iterator[tuple[int, slice, slice]]:
    """Yield each tap that meets those outputs, with its inputs and its places among the outputs."""
    for tap in range(taps.start, taps.stop):
        shift = tap * axis.dilation - axis.before
        first = max(ceil_div(outputs.start - shift, axis.stride), 0)
        end = min(ceil_div(outputs.stop - shift, axis.stride), axis.length)
        if first < end:
            start = first * axis.stride + shift - outputs.start
            stop = start + (end - first) * axis.stride
            yield tap, slice(first, end), slice(start, stop, axis.stride)
