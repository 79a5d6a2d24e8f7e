"""Fused convolutions: their generated problems, and the unfused steps as their oracles."""

from functools import partial

import numpy as np

from . import oracle
from .conv import correlate
from .floats import Floats, wide


def _per_channel(vector):
    return np.reshape(vector, (*np.shape(vector), 1, 1))


def _case(floats, middle, size, earlier, w, addends, geometry, /, **arguments):
    """`middle` is the last layer's input before the earlier activation; `size` bounds it."""
    stride, padding, dilation, groups = geometry
    operation = partial(
        correlate,
        stride=(stride,) * 2,
        padding=[(padding,) * 2] * 2,
        dilation=(dilation,) * 2,
        groups=groups,
    )
    size = 1.5 * np.nan_to_num(size, posinf=0) + (earlier in oracle.CURVES)
    exact = operation(oracle.activate(middle, earlier), w) + sum(addends)
    magnitude = operation(size, abs(w)) * max(1, w[0].size / 64) + sum(map(abs, addends))
    overall = size.max() * abs(w).sum((1, 2, 3)).max()
    order = [0, 2, 3, 1] if floats.draw.chance(0.8) else None
    arguments |= {"stride": stride, "padding": padding, "activation": floats.activation()}
    return floats.case(exact, magnitude, order, overall, **arguments)


@np.errstate(all="ignore")
def scaled_conv(draw):
    floats, taps, groups = Floats(draw), draw.pick([1, 3]), draw.pick([1, 2], [5, 1])
    stride, dilation, padding = (
        draw.pick([1, 2], [4, 1]),
        draw.pick([1, 2], [6, 1]),
        draw.size(2) - 1,
    )
    batch, channels, filters = draw.size(2), groups * draw.size(48), groups * draw.size(48)
    image = [draw.size(14) + (taps - 1) * dilation for _ in range(2)]
    x, w = (
        floats.array((batch, channels, *image)),
        floats.array((filters, channels // groups, taps, taps), False),
    )
    scale = floats.array(draw.pick([(channels,), (batch, channels)]), spoil=False)
    shift, bias, before = floats.optional(channels), floats.optional(filters), floats.activation()
    size = [(n + 2 * padding - (taps - 1) * dilation - 1) // stride + 1 for n in image]
    z = floats.optional((batch, filters, *size))
    factor, addend, offset = map(_per_channel, wide(scale, shift, bias, absent=0))
    product = wide(x)[0] * factor
    return _case(
        floats,
        product + addend,
        abs(product) + abs(addend),
        before,
        *wide(w),
        [offset, *wide(z, absent=0)],
        (stride, padding, dilation, groups),
        x=x,
        w=w,
        bias=bias,
        dilation=dilation,
        groups=groups,
        scale=scale,
        shift=shift,
        before=before,
        z=z,
    )


@np.errstate(all="ignore")
def expand_depthwise(draw):
    floats, side, stride = Floats(draw), draw.pick([3, 5, 7], [3, 2, 1]), draw.pick([1, 2])
    channels, filters, padding = draw.size(32), draw.size(80), draw.pick([side // 2, 0], [3, 1])
    image = [max(draw.size(most), side - 2 * padding) for most in (16, 70)]
    x, w = (
        floats.array((draw.size(2), channels, *image)),
        floats.array((filters, channels, 1, 1), False),
    )
    taps = floats.array((filters, 1, side, side), spoil=False)
    bias, taps_bias, between = (
        floats.optional(filters),
        floats.optional(filters),
        floats.activation(),
    )
    first, second = map(_per_channel, wide(bias, taps_bias, absent=0))
    expand = partial(np.einsum, "nchw,fcij->nfhw")
    middle, size = expand(*wide(x, w)) + first, expand(*map(abs, wide(x, w))) + abs(first)
    return _case(
        floats,
        middle,
        size,
        between,
        *wide(taps),
        [second],
        (stride, padding, 1, filters),
        x=x,
        w=w,
        bias=bias,
        taps=taps,
        taps_bias=taps_bias,
        between=between,
    )
