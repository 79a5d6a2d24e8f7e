"""Convolutions: their generated problems and their oracle."""

from functools import partial

import numpy as np

import heurcache as hc

from . import oracle
from .cases import TYPES, Case, centred, result_type


def correlate(x, w, stride, padding, dilation, groups):
    """One shifted copy of the padded channels-first input for each tap."""
    x = np.pad(x, ((0, 0), (0, 0), *padding))
    batch, (filters, depth, *kernel) = len(x), w.shape
    size = (x.shape[2:] - (np.array(kernel) - 1) * dilation - 1) // stride + 1
    x = x.reshape(batch, groups, depth, *x.shape[2:])
    w = w.reshape(groups, filters // groups, depth, *kernel)
    out = np.zeros((batch, groups, filters // groups, *size), np.result_type(x, w))
    with np.errstate(invalid="ignore"):
        for tap in np.ndindex(*kernel):
            start = np.multiply(tap, dilation)
            shifted = x[..., *map(slice, start, start + size * stride, stride)]
            out += np.einsum("ngc...,gfc->ngf...", shifted, w[..., *tap])
    return out.reshape(batch, filters, *size)


def _conv_geometry(draw):
    """Return channels, filters, groups, kernel, stride, dilation and the image's size."""
    pick, size = draw.pick, draw.size
    family = pick(
        ["3x3", "5x5", "1x1", "first", "depthwise", "image", "any"], [5, 1, 3, 2, 4, 3, 4]
    )
    one, either, image = (1, 1), pick([(1, 1), (2, 2)], [2, 1]), (size(30) + 1, size(40) + 1)
    channels, filters = size(72), size(72)
    if family in ("3x3", "5x5"):
        return channels, filters, 1, (int(family[0]),) * 2, pick([one, either]), one, image
    if family == "1x1":
        return channels, filters, 1, one, either, one, image
    if family == "first":
        return size(4), filters, 1, (pick([3, 5, 7]),) * 2, either, one, image
    if family == "depthwise":
        filters = channels * pick([1, 2], [6, 1])
        return channels, filters, channels, (pick([3, 5, 7]),) * 2, either, one, image
    if family == "image":
        channels, kernel = pick([1, 3], [3, 1]), (size(21), size(21))
        return channels, channels, channels, kernel, one, one, (size(90) + 8, size(140) + 8)
    groups, pair = size(4), lambda most: (size(most), size(most))
    return groups * size(20), groups * size(20), groups, pair(5), pair(3), pair(3), image


def _conv_padding(draw, image, reach, stride, flip):
    """Return the argument, what it means, and an image size that is large enough."""
    if draw.chance(0.3):
        totals = [
            max((-(-n // s) - 1) * s + r - n, 0)
            for n, r, s in zip(image, reach, stride, strict=True)
        ]
        halves = [(total // 2, total - total // 2) for total in totals]
        return "same", [half[::-1] if flip else half for half in halves], image
    uneven = tuple(tuple(draw.random.integers(0, r + 2, 2).tolist()) for r in reach)
    centred = tuple(r // 2 for r in reach)
    argument, padding = draw.pick(
        [(0, [(0, 0)] * 2), (centred, [(p, p) for p in centred]), (uneven, uneven)], [2, 3, 1]
    )
    return (
        argument,
        padding,
        [max(n, r - sum(p)) for n, r, p in zip(image, reach, padding, strict=True)],
    )


def _convolution(draw, fused):
    channels, filters, groups, kernel, stride, dilation, image = _conv_geometry(draw)
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    batch, flip = draw.pick([1, 2, 3, 5], [6, 2, 1, 1]), draw.chance(0.2)
    spelling, padding, image = _conv_padding(draw, image, reach, stride, flip)
    w_shape = (filters, channels // groups, *kernel)
    (x, w), (x_type, w_type) = draw.factors((batch, channels, *image), w_shape, filters)
    separate = channels == filters == groups and not w_type and draw.chance(0.4)
    w = np.broadcast_to(w[:1], w_shape) if separate else w
    operation = partial(correlate, stride=stride, padding=padding, dilation=dilation, groups=groups)
    size = [
        (n + sum(p) - r) // s + 1 for n, p, r, s in zip(image, padding, reach, stride, strict=True)
    ]
    shape, terms = (batch, filters, *size), w[0].size

    promoted = np.dtype(TYPES[draw.kind][2])
    activations = {"f": 3, "V": 3, "c": 1}.get(promoted.kind, 3 if x_type else 2)
    activations = activations if fused else 1
    activation = draw.pick(
        [None, "relu", draw.pick(oracle.CURVES)][:activations], [4, 3, 4][:activations]
    )
    if activation in (None, "relu"):
        draw.spoil(x)
    bias_shape = draw.pick([None, (filters, 1, 1), shape], [3, 6, 1])
    bias = bias_shape and draw.values(bias_shape, "i2" if x_type else promoted).astype(promoted)
    z, z_type, bias_type = None, None, None
    if fused and draw.chance(0.3):
        z, z_type = (
            draw.quantised(shape, 0.05)
            if x_type
            else (draw.repeat(draw.values(shape, promoted)), None)
        )
    out_dtype, result = draw.out_dtype(0.05 * terms**0.5)
    turned = w[..., ::-1, ::-1] if flip else w
    if x_type:
        scale = x_type.scale * w_type.scale
        bias_type = hc.QuantType("int32", scale)
        sums = operation(centred(x, x_type), centred(turned, w_type, (-1, 1, 1, 1)))
        sums = (sums if bias is None else sums + bias).astype("i4")
        real_z = z_type and (centred(z, z_type), z_type.scale)
        scale = np.reshape(scale, (-1, 1, 1))
        expected = oracle.quantised(sums, scale, real_z, activation, result)
    else:
        addends = [addend for addend in (bias, z) if addend is not None]
        expected = oracle.plain(operation, x, turned, addends, activation, terms, promoted, result)

    layout = draw.pick(["NCHW", "channels_last", "NHWC"], [4, 3, 2])
    rank = 4 if batch > 1 or draw.chance(0.7) else 2 if separate and channels == 1 else 3

    def spell(array):
        array = np.broadcast_to(array, shape) if np.ndim(array) != 4 else array
        if rank == 2:
            return array[0, 0]
        return (array.transpose(0, 2, 3, 1) if layout == "NHWC" else array)[0 if rank == 3 else ...]

    order = {4: [0, 2, 3, 1], 3: [1, 2, 0]}.get(rank) if layout == "channels_last" else None
    expected.values, expected.direct = spell(expected.values), spell(expected.direct)
    if bias is not None:
        bias = (
            oracle.widen(bias)
            if promoted.kind != "b" and draw.awkward and draw.chance(0.3)
            else bias
        )
        bias = draw.store(bias.ravel() if bias.ndim == 3 else spell(bias), None, bias_type)
    arguments = {
        "x": draw.store(spell(x), order, x_type),
        "w": draw.store(w[0, 0] if separate else w, None, w_type),
        "bias": bias,
        "stride": stride,
        "padding": spelling,
        "dilation": dilation,
        "groups": 1 if separate else groups,
        "layout": "NHWC" if layout == "NHWC" else "NCHW",
        "flip": flip,
        "out_dtype": out_dtype,
        "activation": activation,
        "z": None if z is None else draw.store(spell(z), order, z_type),
        "out": draw.out(expected, order, result_type(out_dtype, x_type, w_type)),
    }
    return arguments, expected


def _as_layer(arguments):
    passed = {name: arguments[name] for name in ("x", "z", "out")}
    return hc.Conv2d(**{name: arguments[name] for name in arguments.keys() - passed}), passed


def conv_bias(draw):
    return Case(*_convolution(draw, fused=True), _as_layer if draw.chance(0.4) else None)


def conv2d(draw):
    arguments, expected = _convolution(draw, fused=False)
    del arguments["z"], arguments["activation"]
    return Case(arguments, expected)
