"""Resizing and padding: their generated problems and their oracles."""

import numpy as np

from .floats import Floats, wide


def _matrix(old, new, scale, mode, aligned, real):
    """Return each input's weight in each result along an axis."""
    matrix = np.zeros((new, old))
    for i in range(new):
        if mode != "bilinear":
            place = real(i + 0.5 * (mode != "nearest")) * real(1 / scale if scale else old / new)
            matrix[i, min(int(place), old - 1)] = 1
            continue
        place = (i + 0.5) / (scale if scale and old != new else new / old) - 0.5
        place = i * (old - 1) / max(new - 1, 1) if aligned else min(max(place, 0), old - 1)
        matrix[i] = np.maximum(1 - abs(np.arange(old) - place), 0)
    return matrix


def resize(draw):
    floats, mode = Floats(draw), draw.pick(["nearest", "nearest-exact", "bilinear"], [2, 1, 3])
    x = floats.array((draw.size(2), draw.size(40), draw.size(20), draw.size(40)), spoil=False)
    aligned = mode == "bilinear" and draw.chance(0.4)
    scales = draw.pick([None, (2.0, 2.0), (1.7, 1.05)])
    size = (draw.size(30), draw.size(50))
    size = tuple(int(n * s) for n, s in zip(x.shape[2:], scales, strict=True)) if scales else size
    real = np.float64 if floats.dtype == "f8" else np.float32
    axes = zip(x.shape[2:], size, scales or (None, None), strict=True)
    down, across = (_matrix(*axis, mode, aligned, real) for axis in axes)
    # A place is rounded in proportion to its distance from the edge.
    magnitude = abs(wide(x)[0]).max() * sum(x.shape[2:]) / 4 if mode == "bilinear" else None
    arguments = {"x": x, "size": size, "mode": mode, "align_corners": aligned, "scales": scales}
    return floats.case(down @ wide(x)[0] @ across.T, magnitude, floats.image_order(4), **arguments)


def pad(draw):
    floats, mode = Floats(draw), draw.pick(["constant", "reflect", "replicate", "circular"])
    rank, value = draw.size(5), draw.pick([0.0, -2.5, -np.inf])
    x = floats.array([draw.size(40 // rank) for _ in range(rank)])
    widths = [(draw.size(4) - 1, draw.size(4) - 1) if draw.chance(0.6) else (0, 0) for _ in x.shape]
    exact = wide(x)[0]
    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        places, there = np.arange(-before, size + after), list(range(size))
        if mode == "constant":
            exact = np.insert(exact, [0] * before + [size] * after, value, axis)
        elif mode == "replicate":
            exact = exact.take(places, axis, mode="clip")
        else:
            cycle = there + there[-2:0:-1] * (mode == "reflect")
            exact = exact.take(np.take(cycle, places, mode="wrap"), axis)
    order = draw.random.permutation(rank)
    return floats.case(exact, None, order, x=x, widths=widths, mode=mode, value=value)
