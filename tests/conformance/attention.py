"""Attention: its generated problems and its oracle."""

import numpy as np
import scipy.special

from .floats import Floats, wide


@np.errstate(all="ignore")
def attention(draw):
    floats, lead = Floats(draw), (draw.size(2), draw.size(3))
    queries, keys, depth, width = draw.size(150), draw.size(200), draw.size(48), draw.size(48)
    q, k = (
        draw.random.standard_normal((*lead, n, depth)).astype(floats.dtype) for n in (queries, keys)
    )
    draw.spoil(q)
    v = floats.array((*lead, keys, width), spoil=False)
    scale, causal = draw.pick([None, 1.0, -0.3], [4, 1, 1]), draw.chance(0.3)
    shape = draw.pick([(queries, keys), (lead[0], 1, 1, keys), (*lead, queries, keys)])
    visible, addend = (
        draw.random.random(shape) < draw.pick([0.9, 0.1]),
        draw.random.standard_normal(shape),
    )
    addend = np.where(visible, addend, -np.inf).astype(floats.dtype)
    mask, addend = draw.pick(
        [(None, 0), (visible, np.where(visible, 0, -np.inf)), (addend, addend)]
    )

    def product(first, second):
        return np.einsum("bhqd,bhkd->bhqk", first, second) * (scale or depth**-0.5)

    scores = product(*wide(q, k)) + addend
    if causal:
        scores = np.where(np.arange(keys) > np.arange(queries)[:, None], -np.inf, scores)
    weights = scipy.special.softmax(scores, -1)
    weights[(scores == -np.inf).all(-1)] = 0
    largest = abs(product(*map(abs, wide(q, k)))).max(-1, keepdims=True)
    magnitude = (1 + largest) * (weights @ abs(wide(v)[0]))
    order = [0, 2, 1, 3] if draw.chance(0.5) else None
    return floats.case(
        weights @ wide(v)[0], magnitude, order, q=q, k=k, v=v, mask=mask, scale=scale, causal=causal
    )
