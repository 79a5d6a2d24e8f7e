"""Softmax and the norms: their generated problems and their oracles."""

import numpy as np
import scipy.special

from .floats import Floats, wide


def _lines(draw, floats):
    """Return an array, one of its axes, and a memory order."""
    shape = [draw.size(20) for _ in range(draw.size(3))]
    axis = int(draw.random.integers(len(shape)))
    shape[axis] = draw.size(5000 if len(shape) == 1 else 200)
    order = [*(a for a in range(len(shape)) if a != axis), axis] if draw.chance(0.6) else None
    return floats.array(shape), axis - len(shape) * draw.chance(0.5), order


@np.errstate(all="ignore")
def softmax(draw):
    floats = Floats(draw)
    x, axis, order = _lines(draw, floats)
    exact = scipy.special.softmax(wide(x)[0], axis)
    # The rounding of an exponent is a relative error of its power.
    return floats.case(exact, exact * (1 - np.log(exact) / 4) + 1e-30, order, x=x, axis=axis)


def _normalised(x, axes, eps, weight, bias, trailing):
    """Return the result, and the magnitude that the mean's rounding gives its error."""
    factor, addend = wide(weight, absent=1)[0], wide(bias, absent=0)[0]
    spread = np.sqrt(x.var(axes, keepdims=True) + eps)
    standard = (x - x.mean(axes, keepdims=True)) / spread
    magnitude = abs(standard) + abs(x).mean(axes, keepdims=True) / spread
    factor, addend = (np.reshape(v, trailing if np.ndim(v) else ()) for v in (factor, addend))
    return standard * factor + addend, magnitude * abs(factor) + abs(addend)


@np.errstate(all="ignore")
def layer_norm(draw):
    floats, eps = Floats(draw), draw.pick([1e-5, 1e-6, 0.1])
    x, axis, order = _lines(draw, floats)
    weight, bias = floats.optional(x.shape[axis]), floats.optional(x.shape[axis])
    trailing = (-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    expected = _normalised(wide(x)[0], axis, eps, weight, bias, trailing)
    return floats.case(*expected, order, x=x, weight=weight, bias=bias, axis=axis, eps=eps)


@np.errstate(all="ignore")
def group_norm(draw):
    floats, eps = Floats(draw), draw.pick([1e-5, 0.1])
    batch, groups, members = draw.size(3), draw.size(8), draw.size(20)
    x = floats.array(
        (batch, groups * members, *(draw.size(24) for _ in range(draw.pick([0, 1, 2, 2]))))
    )
    weight, bias = floats.optional(groups * members), floats.optional(groups * members)
    grouped = wide(x)[0].reshape(batch, groups, members, -1)
    expected = _normalised(grouped, (2, 3), eps, weight, bias, (groups, members, 1))
    arguments = {"x": x, "groups": groups, "weight": weight, "bias": bias, "eps": eps}
    exact, magnitude = (part.reshape(x.shape) for part in expected)
    return floats.case(
        exact, magnitude, floats.image_order(x.ndim), **arguments, activation=floats.activation()
    )
