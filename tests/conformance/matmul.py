"""Matrix products: their generated problems and their oracle."""

import numpy as np

from . import oracle
from .cases import TYPES, Case, centred, result_type


def multiply(a, b):
    with np.errstate(invalid="ignore"):
        return np.einsum("...mk,...kn->...mn", a, b)


def _matmul_geometry(draw):
    """Return the batch, m, k and n."""
    pick, size = draw.pick, draw.size
    family = pick(["tiny", "square", "vector", "deep", "any"], [2, 2, 3, 1, 5])
    if family == "tiny":
        return (size(70) + 1,), size(16), size(16), size(16)
    if family == "square":
        return (size(70) + 1,), *(size(15) + 1,) * 3
    batch = pick([(), (size(4),), (size(3), size(3))], [3, 2, 1])
    if family == "vector":
        return batch, *pick([(1, size(400), size(200)), (size(200), size(400), 1)])
    if family == "deep":
        return (), size(24), 500 + size(2000), size(24)
    return batch, size(150), size(300), size(150)


def matmul(draw):
    batch, m, k, n = _matmul_geometry(draw)
    batches = [
        tuple(1 if draw.chance(0.15) else size for size in batch)[draw.chance(0.15) :] for _ in "ab"
    ]
    (a, b), (a_type, b_type) = draw.factors((*batches[0], m, k), (*batches[1], k, n), n)
    draw.spoil(a)
    out_dtype, result = draw.out_dtype(0.05 * k**0.5)
    if a_type:
        sums = multiply(centred(a, a_type), centred(b, b_type)).astype("i4")
        expected = oracle.quantised(sums, a_type.scale * b_type.scale, None, None, result)
    else:
        promoted = np.dtype(TYPES[draw.kind][2])
        expected = oracle.plain(multiply, a, b, [], None, k, promoted, result)

    row, column = a.shape == (1, k) and draw.chance(0.5), b.shape == (k, 1) and draw.chance(0.5)
    index = (..., 0 if row else slice(None), 0 if column else slice(None))
    expected.direct = np.broadcast_to(expected.direct, expected.values.shape)[index]
    expected.values = expected.values[index]
    transpose_a, transpose_b = draw.chance(0.25), draw.chance(0.35)
    arguments = {
        "a": draw.store(a[0] if row else a.mT if transpose_a else a, None, a_type),
        "b": draw.store(b[:, 0] if column else b.mT if transpose_b else b, None, b_type),
        "transpose_a": transpose_a,
        "transpose_b": transpose_b,
        "out_dtype": out_dtype,
        "out": draw.out(expected, None, result_type(out_dtype, a_type, b_type)),
    }
    return Case(arguments, expected)
