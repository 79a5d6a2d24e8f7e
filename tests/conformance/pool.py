"""Pooling: its generated problems and its oracle."""

import math

import numpy as np

from . import oracle
from .cases import Case
from .floats import Floats, wide


def _places(length, window, stride, padding, dilation, ceil_mode):
    """Return, for each window along an axis, the places that it reads outside the padding."""
    room = (length + 2 * padding - (window - 1) * dilation - 1) / stride
    count = (math.ceil if ceil_mode else math.floor)(room) + 1
    # Rounding up adds no window that would start in the padding after the input.
    starts = [n * stride - padding for n in range(count) if n * stride - padding < length]
    taps = range(0, window * dilation, dilation)
    return [[start + tap for tap in taps if 0 <= start + tap < length] for start in starts]


def maxima(x, axes):
    for axis, windows in zip((-2, -1), axes, strict=True):
        x = np.stack([x.take(places, axis).max(axis) for places in windows], axis)
    return x


def _geometry(draw, ceil_mode):
    """Return an image's size and four pairs of parameters, and the windows along each axis."""
    while True:
        if draw.chance(0.5):
            usual = draw.pick([(2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2)])
            axes = [(*usual, 1)] * 2
        else:
            windows = draw.size(7), draw.size(7)
            axes = [(w, draw.size(4), draw.size(w // 2 + 1) - 1, draw.size(3)) for w in windows]
        axes = [(max(draw.size(40), (w - 1) * d + 1 - 2 * p), w, s, p, d) for w, s, p, d in axes]
        places = [_places(*axis, ceil_mode) for axis in axes]
        if all(map(all, places)):  # A dilated window could miss the whole input.
            return *zip(*axes, strict=True), places


def max_pool2d(draw):
    ceil_mode = draw.chance(0.3)
    image, window, stride, padding, dilation, places = _geometry(draw, ceil_mode)
    shape = (*draw.pick([(), (1,), (2,), (3,)], [2, 4, 2, 1]), draw.size(72), *image)
    dtype = draw.pick(["f4", "f8", "f2", "i1", "u1", "i4"], [12, 2, 1, 1, 1, 1])
    x = draw.values(shape, dtype)
    if x.dtype.kind == "f" and draw.chance(0.3):  # Padding with zeros would win here.
        x = -np.abs(x)
    draw.spoil(x)
    x = draw.repeat(x)
    expected = oracle.Expected(maxima(x, places), x.dtype)
    order = {4: [0, 2, 3, 1], 3: [1, 2, 0]}[x.ndim] if draw.chance(0.5) else None

    def spell(pair):
        return pair[0] if pair[0] == pair[1] and draw.chance(0.7) else pair

    arguments = {
        "x": draw.store(x, order),
        "window": spell(window),
        "stride": None if stride == window and draw.chance(0.5) else spell(stride),
        "padding": spell(padding),
        "dilation": spell(dilation),
        "ceil_mode": ceil_mode,
        "out": draw.out(expected, order, None),
    }
    return Case(arguments, expected)


def _image(draw, floats, size):
    x = floats.array(
        (*draw.pick([(), (1,), (2,)]), draw.size(150 if math.prod(size) < 200 else 40), *size)
    )
    return x, {4: [0, 2, 3, 1], 3: [1, 2, 0]}[x.ndim] if draw.chance(0.6) else None


@np.errstate(invalid="ignore")
def _averaged(floats, x, order, axes, divisors, **arguments):
    def sums(x):
        for axis, windows in zip((-2, -1), axes, strict=True):
            x = np.stack([x.take(places, axis).sum(axis) for places in windows], axis)
        return x / divisors

    return floats.case(sums(wide(x)[0]), abs(sums(abs(wide(x)[0]))), order, x=x, **arguments)


def avg_pool2d(draw):
    floats, ceil_mode, whole = Floats(draw), draw.chance(0.4), draw.chance(0.5)
    window, stride = (draw.size(7), draw.size(7)), (draw.size(4), draw.size(4))
    padding = tuple(draw.size(taps // 2 + 1) - 1 for taps in window)
    image = [
        max(draw.size(30), taps - 2 * side) for taps, side in zip(window, padding, strict=True)
    ]
    axes = list(zip(image, window, stride, padding, strict=True))
    places = [_places(*axis, 1, ceil_mode) for axis in axes]
    counts = [
        [min(w, n + 2 * p - i * s) if whole else len(inside) for i, inside in enumerate(windows)]
        for (n, w, s, p), windows in zip(axes, places, strict=True)
    ]
    divisor = draw.pick([None, 3, -2], [6, 1, 1])
    arguments = {"window": window, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    arguments |= {"count_include_pad": whole, "divisor": divisor}
    return _averaged(
        floats, *_image(draw, floats, image), places, divisor or np.outer(*counts), **arguments
    )


def _adaptive(draw, floats):
    image, size = (draw.size(30), draw.size(30)), draw.pick([(1, 1), (draw.size(9), draw.size(9))])
    places = [
        [range(math.floor(i * n / m), math.ceil((i + 1) * n / m)) for i in range(m)]
        for n, m in zip(image, size, strict=True)
    ]
    return *_image(draw, floats, image), places, size


def adaptive_avg_pool2d(draw):
    floats = Floats(draw)
    x, order, places, size = _adaptive(draw, floats)
    counts = np.outer(*([len(window) for window in windows] for windows in places))
    return _averaged(floats, x, order, places, counts, size=size)


def adaptive_max_pool2d(draw):
    floats = Floats(draw)
    x, order, places, size = _adaptive(draw, floats)
    return floats.case(maxima(wide(x)[0], places), None, order, x=x, size=size)
