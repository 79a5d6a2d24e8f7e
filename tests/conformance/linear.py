"""Linear layers: their generated problems and their oracle."""

import numpy as np

from .floats import Floats, wide


@np.errstate(all="ignore")
def linear(draw):
    floats, depth, width = Floats(draw), draw.size(700), draw.size(200)
    rows = draw.pick(
        [
            (),
            (draw.size(90),),
            (draw.size(3), draw.size(30)),
            (draw.size(2), draw.size(7), draw.size(7)),
        ]
    )
    x, w = floats.array((*rows, depth)), floats.array((width, depth), spoil=False)
    bias = floats.optional(width)
    z = draw.pick([None, floats.array((*rows, width)), floats.array(width)], [4, 2, 1])
    first, second, *addends = wide(x, w, bias, z, absent=0)
    magnitude = abs(first) @ abs(second).T * max(1, depth / 64) + sum(map(abs, addends))
    exact = np.einsum("...k,nk->...n", first, second) + sum(addends)
    overall = abs(first[np.isfinite(first)]).max(initial=0) * abs(second).sum(1).max()
    arguments = {"x": x, "w": w, "bias": bias, "z": z, "activation": floats.activation()}
    return floats.case(exact, magnitude, None, overall, **arguments)
