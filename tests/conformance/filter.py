"""Linear filters: their generated problems, and an oracle made of `numpy.pad` and whole windows."""

import functools

import numpy as np

from . import oracle
from .cases import Case

PADS = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "constant": "constant",
}
TYPES = {"f4": 8, "u1": 8, "f8": 3, "u2": 3, "i2": 1, "i1": 1, "i4": 1, "u8": 1, "?": 1, "f2": 1}
TYPES |= {"c8": 1, "c16": 0.5}


def correlate(x, kernel, axes, befores, borders, cval):
    """Zero weights make no terms unless `kernel` is a list of factors."""
    separable = isinstance(kernel, list)
    kernel = functools.reduce(np.multiply.outer, kernel) if separable else kernel
    steps = sorted(zip(borders, axes, befores, kernel.shape, strict=True), reverse=True)
    for border, axis, before, taps in steps:
        widths = [(before, taps - 1 - before) if a == axis else (0, 0) for a in range(x.ndim)]
        x = np.pad(
            x, widths, PADS[border], **{"constant_values": cval} if border == "constant" else {}
        )
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape, axes)
    with np.errstate(invalid="ignore"):
        terms = np.where(separable | (kernel != 0), windows * kernel, 0)
        return terms.sum(tuple(range(x.ndim, windows.ndim)))


def _factor(draw, taps, style):
    if style == "whole":
        return draw.random.integers(-3, 4, taps)
    if style in ("box", "ones"):
        return np.full(taps, 1 / taps if style == "box" else 1)
    weights = draw.random.standard_normal(taps)
    if style == "blur":
        weights = np.abs(weights) + draw.chance(0.7) * np.abs(weights[::-1])
        weights /= weights.sum()
    return weights


def _kernel(draw, taps, dtype):
    style = draw.pick(["any", "blur", "whole", "box", "ones"], [2, 3, 2, 3, 1])
    factors = [_factor(draw, n, style) for n in taps]
    form = draw.pick(["factors", "product", "full"])
    if form == "full":
        factors = [_factor(draw, np.prod(taps), style).reshape(taps)]
    if dtype.kind == "c" and draw.chance(0.5):
        factors = [factor + 1j * np.flip(factor) for factor in factors]
    return factors if form == "factors" else functools.reduce(np.multiply.outer, factors)


def _shapes(draw):
    rank = draw.pick([1, 2, 3, 4], [6, 10, 4, 0.3])
    ndim = rank + draw.pick([0, 1, 2], [4, 4, 1])
    axes = [int(axis) for axis in draw.random.permutation(ndim)[:rank]]
    while True:
        shape = [draw.size(draw.pick([12, 80, 3000], [3, 3, 1])) for _ in range(ndim)]
        taps = [draw.size({1: 300, 2: 30, 3: 8, 4: 3}[rank]) for _ in axes]
        if np.prod(shape, dtype=float) * (np.prod(taps) + 20) < 6e5:
            return shape, axes, taps


def linear_filter(draw):
    shape, axes, taps = _shapes(draw)
    x = draw.values(shape, draw.pick(list(TYPES), list(TYPES.values())))
    x = x % 2**20 if x.dtype.kind in "iu" and x.itemsize > 2 else x
    draw.spoil(x)
    kernel, flip = _kernel(draw, taps, x.dtype), draw.chance(0.3)
    separable = isinstance(kernel, list)
    origins = [int(draw.random.integers(n)) - n // 2 if draw.chance(0.3) else 0 for n in taps]
    borders = [draw.pick(list(PADS)) for _ in axes]
    borders = borders if draw.chance(0.3) else borders[:1] * len(axes)
    cval = draw.pick([0, 7, -2.5])
    befores = [n // 2 + origin for n, origin in zip(taps, origins, strict=True)]
    parts = [oracle.widen(part) * 1.0 for part in (kernel if separable else [kernel])]
    if flip:
        befores = [n - 1 - before for n, before in zip(taps, befores, strict=True)]
        parts = [np.flip(part) for part in parts]

    def filtered(values, parts, cval):
        return correlate(values, parts if separable else parts[0], axes, befores, borders, cval)

    values = oracle.widen(x) * 1.0
    exact, sizes = filtered(values, parts, cval), [np.abs(part) for part in parts]
    finite = np.where(np.isfinite(values), np.abs(values), 0)
    result = x.dtype
    if x.dtype.kind == "b" or (x.dtype.kind != "c" and draw.chance(0.3)):
        result = np.dtype(draw.pick(["f4", "f8", "i2", "i8"] if x.dtype.kind != "f" else ["f8"]))
    eps = 1.2e-7 if max(x.real.itemsize, np.zeros(0, result).real.itemsize) < 8 else 2.3e-16
    overall = max(finite.max(), abs(cval)) * np.prod([size.sum() for size in sizes])
    if result.kind in "fc":
        direct = max(84, np.prod(taps)) * eps * filtered(finite, sizes, abs(cval)) + 1e-300
        exact = np.where(np.abs(exact) > np.finfo(result).max, np.inf, exact)
        expected = oracle.Expected(exact, result, direct, 84 * eps * overall)
    else:
        exact = exact.clip(np.iinfo(result).min, np.iinfo(result).max)
        whole = not any((part % 1).any() for part in parts) and not (
            cval % 1 and "constant" in borders
        )
        bound = (
            0 if whole and overall < 2**53 else 0.501 + min(1e-6 * overall, 0.5 + 1e-14 * overall)
        )
        expected = oracle.Expected(exact, result, bound, 0.95 * (result == x.dtype == "u1"))

    arguments = {
        "x": draw.store(x),
        "kernel": tuple(kernel) if separable else draw.store(kernel),
        "axes": tuple(axes),
        "border": tuple(borders),
        "cval": cval,
        "origin": tuple(origins),
        "flip": flip,
        "out_dtype": result,
        "out": draw.out(expected, None, None),
    }
    return Case(arguments, expected)
