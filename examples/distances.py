"""Squared pairwise distances that pick among broadcasting, BLAS and a blocked variant.

Run it to see the winner change with the sizes and with the workspace limit.
"""

import numpy as np
from numpy.typing import NDArray

import heurcache as hc

Array = NDArray[np.floating]


@hc.operator(name="examples.squared_distances")
def squared_distances(a: Array, b: Array) -> Array:
    """Return the squared distance from each row of `a` to each row of `b`."""
    return ((a[:, None] - b[None]) ** 2).sum(axis=-1)


@squared_distances.algorithm(
    dtypes=[np.float32, np.float64], workspace=lambda a, b: (a.size + b.size) * a.dtype.itemsize
)
def gemm(a: Array, b: Array) -> Array:
    # |a|² + |b|² − 2ab cancels badly far from the origin, so move the origin among the points.
    centre = b.mean(axis=0)
    if not (np.isfinite(centre).all() and np.isfinite(a).all()):
        raise hc.Decline("the values are not all finite")
    a, b = a - centre, b - centre
    result = a @ b.T
    result *= -2
    result += np.einsum("ij,ij->i", a, a)[:, None]
    result += np.einsum("ij,ij->i", b, b)
    return np.maximum(result, 0, out=result)


@squared_distances.algorithm(
    dtypes=[np.float32, np.float64],
    when=lambda a, b: a.dtype == b.dtype,
    space={"rows": [1, 8, 64]},
    workspace=lambda a, b, rows: rows * b.size * b.dtype.itemsize,
)
def blocked(a: Array, b: Array, *, rows: int, scratch: NDArray[np.uint8]) -> Array:
    differences = scratch.view(b.dtype).reshape(rows, *b.shape)
    result = np.empty((len(a), len(b)), a.dtype)
    for start in range(0, len(a), rows):
        block = a[start : start + rows]
        part = np.subtract(block[:, None], b, out=differences[: len(block)])
        np.einsum("ijk,ijk->ij", part, part, out=result[start : start + rows])
    return result


def main() -> None:
    rng = np.random.default_rng(0)
    for points, dimensions in [(8, 3), (400, 64)]:
        a, b = rng.standard_normal((2, points, dimensions), np.float32)
        print(squared_distances.tune(a, b), end="\n\n")
    with hc.settings(workspace_limit="150KiB"):
        print(squared_distances.explain(a, b))


if __name__ == "__main__":
    main()
