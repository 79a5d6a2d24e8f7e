"""A convolution as its algorithms see it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import numpy as np

from ...model.specs import TensorSpec
from ...opkit.contraction.task import ContractionTask
from ...opkit.task import Role, dense, stacked
from ...opkit.types import Array

Pair: TypeAlias = tuple[int, int]

CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(eq=False)
class ConvTask(ContractionTask):
    """out = activation(correlate(x, w) + bias + z), whatever the caller's layout, rank and `flip`.

    x     (batch, channels, height, width)
    w     (filters, channels / groups, *kernel); a flip shows as negative strides
    bias  (filters,), or the shape of `out` (which only the reference and users' algorithms see)
    z     the shape of `out`
    out   (batch, filters, out_height, out_width)

    Strides are in bytes, and those of inputs may be negative or 0. That of an axis of length 1
    means nothing. A kernel may be wider than the image, and padding wider than the kernel.
    """

    roles: ClassVar[Mapping[str, Role]] = {
        "x": Role.INPUT,
        "w": Role.WEIGHTS,
        "bias": Role.ADDEND,
        "z": Role.ADDEND,
        "out": Role.RESULT,
    }
    channel_axis: ClassVar[int] = 1

    x: TensorSpec
    w: TensorSpec
    batch: int
    channels: int
    height: int
    width: int
    filters: int
    out_height: int
    out_width: int
    kernel: Pair
    stride: Pair
    dilation: Pair
    # ((top, bottom), (left, right))
    padding: tuple[Pair, Pair]
    groups: int

    @property
    def depthwise(self) -> bool:
        """Whether each group has one input channel. It may have several filters."""
        return self.groups == self.channels

    @property
    def padded(self) -> bool:
        return self.padding != ((0, 0), (0, 0))

    def with_large_batch(self) -> Self:
        batch = 1 << 16
        specs = {"x": self.x, "bias": self.bias, "z": self.z, "out": self.out}
        changes = {name: stacked(s, batch, 3) for name, s in specs.items() if s and s.ndim == 4}
        return self.replace(batch=batch, **changes)

    def terms_at(
        self, first: Array, second: Array, index: tuple[Array, ...], padding: int
    ) -> tuple[Array, Array]:
        image, filter_, *corner = (axis[:, None] for axis in index)
        rows, columns = (
            corner[axis] * self.stride[axis]
            + np.arange(self.kernel[axis]) * self.dilation[axis]
            - self.padding[axis][0]
            for axis in (0, 1)
        )
        depth = self.channels // self.groups
        channels = filter_ // (self.filters // self.groups) * depth + np.arange(depth)
        rows, columns = rows[:, None, :, None], columns[:, None, None, :]
        inside = rows.clip(0, self.height - 1), columns.clip(0, self.width - 1)
        window = first[image[..., None, None], channels[..., None, None], *inside]
        outside = (inside[0] != rows) | (inside[1] != columns)
        np.copyto(window, window.dtype.type(padding), where=outside)
        return window.reshape(len(window), -1), second[index[1]].reshape(len(window), -1)

    def channels_last(self) -> Self:
        """Return the task with `x`, `z` and `out` dense, and their channels the fastest axis."""
        return self.once("channels_last", lambda: self._ordered(CHANNELS_LAST))

    def channels_first(self) -> Self:
        """Return the task with `x`, `z` and `out` in C order."""
        return self.once("channels_first", lambda: self._ordered((0, 1, 2, 3)))

    def _ordered(self, order: tuple[int, ...]) -> Self:
        z = self.z and dense(self.z, order)
        return self.replace(x=dense(self.x, order), z=z, out=dense(self.out, order))
