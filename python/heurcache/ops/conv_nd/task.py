"""Convolutions of any rank as their algorithms see them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from ...model.specs import TensorSpec
from ...opkit.geometry import Axis
from ...opkit.task import view
from ...opkit.types import Array
from ..conv.task import ConvTask


class NdTask(ConvTask):
    """A convolution over one to three axes. It has no `z`."""

    native_operator: ClassVar[str] = "conv_nd"

    def planar(self) -> ConvTask:
        """Return a task of one axis as a 2-D one on the same memory, with images of one row."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values.update({name: _one_row(getattr(self, name)) for name in ("x", "w", "out")})
        values.update(axes=(Axis(1, 1, 1, 1, 0, 0), *self.axes), memo={})
        return ConvTask(**values)


def _one_row(spec: TensorSpec) -> TensorSpec:
    (*leading, length), (*steps, step) = spec.shape, spec.strides
    return view(spec, (*leading, 1, length), (*steps, length * step, step))


class TransposedAxis(Axis):
    """Input i and tap k add to output i × stride + k × dilation − before.

    `before` and `after` are cut from the result. Output padding makes `after` smaller, or negative.
    """

    @property
    def outputs(self) -> int:
        return (self.length - 1) * self.stride + self.reach - self.before - self.after


def meeting_taps(axis: Axis) -> int:
    """Return the most taps of a transposed axis that add to one output."""
    return -(-axis.taps * math.gcd(axis.stride, axis.dilation) // axis.stride)


class TransposedTask(NdTask):
    """Its axes are `TransposedAxis`, and `w` is (channels, filters / groups, *kernel)."""

    transposed: ClassVar[bool] = True

    @property
    def flops(self) -> int:
        return 2 * self.x.size * math.prod(self.w.shape[1:])

    def native_attributes(self) -> Mapping[str, Any]:
        return {**super().native_attributes(), "transposed": True}

    def terms_at(
        self, first: Array, second: Array, index: tuple[Array, ...], padding: int
    ) -> tuple[Array, Array]:
        # The axes are the outputs, a group's channels, and the taps of each axis that may meet.
        depth, rank = self.channels // self.groups, len(self.axes)
        _, channel, *counts = np.ix_((0,), range(depth), *map(range, map(meeting_taps, self.axes)))
        image, filter_, *corner = (axis.reshape(-1, *[1] * (1 + rank)) for axis in index)
        places, taps, absent = [], [], np.False_
        for axis, output, count in zip(self.axes, corner, counts, strict=True):
            common = math.gcd(axis.stride, axis.dilation)
            period, distance = axis.stride // common, output + axis.before
            tap = distance // common % period * pow(axis.dilation // common, -1, period) % period
            tap = tap + count * period
            place, remainder = np.divmod(distance - tap * axis.dilation, axis.stride)
            places.append(place.clip(0, axis.length - 1))
            taps.append(tap.clip(0, axis.taps - 1))
            absent = absent | (remainder != 0) | (places[-1] != place) | (taps[-1] != tap)
        group, within = np.divmod(filter_, self.filters // self.groups)
        channel = group * depth + channel
        inputs, weights = first[image, channel, *places], second[channel, within, *taps]
        np.copyto(inputs, inputs.dtype.type(padding), where=absent)
        np.copyto(weights, weights.dtype.type(0), where=absent)
        return inputs.reshape(len(inputs), -1), weights.reshape(len(inputs), -1)
