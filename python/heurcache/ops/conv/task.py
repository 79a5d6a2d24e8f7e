"""A convolution as its algorithms see it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from ...model.specs import TensorSpec
from ...opkit import activations, geometry
from ...opkit.contraction.task import ContractionTask
from ...opkit.geometry import Axis
from ...opkit.task import Role, dense, stacked, view
from ...opkit.types import Array

Pair: TypeAlias = tuple[int, int]

CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(eq=False)
class ConvTask(ContractionTask):
    """out = activation(correlate(x, w) + bias + z), whatever the caller's layout, rank and `flip`.

    x     (batch, channels, height, width), or with one or three axes after the channels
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
    native_operator: ClassVar[str] = "conv"
    channel_axis: ClassVar[int] = 1
    transposed: ClassVar[bool] = False

    x: TensorSpec
    w: TensorSpec
    axes: tuple[Axis, ...]
    groups: int

    @property
    def batch(self) -> int:
        return self.x.shape[0]

    @property
    def channels(self) -> int:
        return self.x.shape[1]

    @property
    def filters(self) -> int:
        return self.out.shape[1]

    @property
    def height(self) -> int:
        return self.x.shape[-2]

    @property
    def width(self) -> int:
        return self.x.shape[-1]

    @property
    def out_height(self) -> int:
        return self.out.shape[-2]

    @property
    def out_width(self) -> int:
        return self.out.shape[-1]

    @property
    def positions(self) -> tuple[int, ...]:
        """How many places the kernel takes along each axis."""
        return (self.x if self.transposed else self.out).shape[2:]

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.w.shape[2:]

    @property
    def stride(self) -> tuple[int, ...]:
        return tuple(axis.stride for axis in self.axes)

    @property
    def dilation(self) -> tuple[int, ...]:
        return tuple(axis.dilation for axis in self.axes)

    @property
    def padding(self) -> tuple[Pair, ...]:
        """The zeros before and after each axis."""
        return tuple((axis.before, axis.after) for axis in self.axes)

    @property
    def output_padding(self) -> tuple[int, ...]:
        return tuple((axis.before - axis.after) * self.transposed for axis in self.axes)

    @property
    def depthwise(self) -> bool:
        """Whether each group has one input channel. It may have several filters."""
        return self.groups == self.channels

    @property
    def padded(self) -> bool:
        return any(map(any, self.padding))

    def native_operands(self) -> list[TensorSpec | None]:
        bias = self.bias
        if bias:  # Kernels take it broadcast to the shape of `out`.
            bias = view(bias, self.out.shape, (0, *bias.strides, *(0 for _ in self.axes)))
        return [self.x, self.w, bias, self.z, self.out]

    def native_attributes(self) -> Mapping[str, Any]:
        own = {"groups": self.groups, "packed": self.packed}
        own |= activations.native_attributes(self.activation)
        return geometry.native_attributes(self.axes) | own

    def with_large_batch(self) -> Self:
        batch, kept = 1 << 16, self.x.ndim - 1
        specs = {"x": self.x, "bias": self.bias, "z": self.z, "out": self.out}
        changes = {name: stacked(s, batch, kept) for name, s in specs.items() if s and s.ndim > 1}
        return self.replace(**changes)

    def terms_at(
        self, first: Array, second: Array, index: tuple[Array, ...], padding: int
    ) -> tuple[Array, Array]:
        # The window's axes are the outputs, a group's channels, and the taps of each axis.
        depth, rank = self.channels // self.groups, len(self.axes)
        _, channel, *taps = np.ix_((0,), range(depth), *(range(axis.taps) for axis in self.axes))
        image, filter_, *corner = (axis.reshape(-1, *[1] * (1 + rank)) for axis in index)
        inside, outside = [], np.False_
        for axis, output, tap in zip(self.axes, corner, taps, strict=True):
            places = output * axis.stride + tap * axis.dilation - axis.before
            inside.append(places.clip(0, axis.length - 1))
            outside = outside | (inside[-1] != places)
        window = first[image, filter_ // (self.filters // self.groups) * depth + channel, *inside]
        np.copyto(window, window.dtype.type(padding), where=outside)
        return window.reshape(len(window), -1), second[index[1]].reshape(len(window), -1)

    def channels_last(self) -> Self:
        """Return the task with `x`, `z` and `out` dense, and their channels the fastest axis."""
        return self.once("channels_last", lambda: self._ordered(CHANNELS_LAST))

    def _ordered(self, order: tuple[int, ...]) -> Self:
        z = self.z and dense(self.z, order)
        return self.replace(x=dense(self.x, order), z=z, out=dense(self.out, order))
