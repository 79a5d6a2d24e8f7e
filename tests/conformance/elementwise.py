"""Broadcast arithmetic and batch norm: their generated problems and their oracles."""

import numpy as np

from .floats import Floats, wide

_OPERATIONS = {
    "multiply": lambda a, b: a * b,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "divide": lambda a, b: a / b,
    "maximum": lambda a, b: np.where((a > b) | (a != a), a, b),
    "minimum": lambda a, b: np.where((a < b) | (a != a), a, b),
}


@np.errstate(all="ignore")
def elementwise(draw):
    floats, rank = Floats(draw), draw.pick(range(6), [1, 2, 4, 4, 6, 1])
    shape = [draw.size([1, 9000, 200, 40, 16, 8][rank]) for _ in range(rank)]

    def operand():
        sizes = [n if draw.chance(0.6) else 1 for n in shape][draw.size(2) - 1 :]
        values = floats.array(shape if draw.chance(0.5) else sizes)
        return (
            draw.store(values, draw.random.permutation(values.ndim)) if draw.chance(0.3) else values
        )

    a, b, c = operand(), *(operand() if draw.chance(p) else None for p in (0.75, 0.4))
    operation, (x, y, z) = draw.pick(list(_OPERATIONS)), wide(a, b, c, absent=0)
    value = x if b is None else _OPERATIONS[operation](x, y)
    case = floats.case(
        value + z, abs(value) + abs(z), operation=operation, activation=floats.activation()
    )
    case.arguments.update(a=draw.store(a) if draw.awkward else a, b=b, c=c)
    return case


@np.errstate(all="ignore")
def batch_norm(draw):
    floats, channels = Floats(draw), draw.size(72)
    x = floats.array(
        (draw.size(3), channels, *(draw.size(20) for _ in range(draw.pick([0, 1, 2, 2]))))
    )
    scale, shift = floats.array(channels), floats.optional(channels)
    factor, addend = (
        np.reshape(v, (-1, *[1] * (x.ndim - 2))) for v in wide(scale, shift, absent=0)
    )
    product = wide(x)[0] * factor
    arguments = {"x": x, "scale": scale, "shift": shift, "activation": floats.activation()}
    return floats.case(
        product + addend, abs(product) + abs(addend), floats.image_order(x.ndim), **arguments
    )
