"""matmul against NumPy and PyTorch. Every contender writes into an array that already exists."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import ml_dtypes
import numpy as np
import torch
from contest import Result, contest, judge_heuristic, session, show
from harness import at_least, versions

import heurcache as hc

rng = np.random.default_rng(0)

# (count, m, k, n)
TINY = [(5000, n, n, n) for n in range(3, 10)] + [(2000, 3, 6, 9), (20000, 4, 4, 3)]
RANDOM = [(2000, *map(int, sizes)) for sizes in np.random.default_rng(0).integers(1, 13, (20, 3))]

# (label, shape of a, shape of b, whether b is stored transposed)
OTHERS = [
    ("scores", (12, 128, 64), (12, 64, 128), True),
    ("values", (12, 128, 128), (12, 128, 64), False),
    ("scores", (12, 197, 64), (12, 64, 197), True),
    ("values", (12, 197, 197), (12, 197, 64), False),
    ("scores", (8, 512, 64), (8, 64, 512), True),
    ("values", (8, 512, 512), (8, 512, 64), False),
    ("window scores", (192, 49, 32), (192, 32, 49), True),
    ("decoding scores", (32, 1, 128), (32, 128, 700), True),
    ("decoding values", (32, 1, 700), (32, 700, 128), False),
    ("shared weights", (16, 20, 384), (384, 384), True),
    ("few rows", (8, 1024), (1024, 1000), False),
    ("matrix-vector", (256, 256), (256,), False),
    ("matrix-vector", (1000, 1024), (1024,), False),
    ("matrix-vector", (4096, 4096), (4096,), False),
    ("vector-matrix", (768,), (768, 3072), False),
    ("square", (64, 64), (64, 64), False),
    ("square", (256, 256), (256, 256), False),
    ("odd", (333, 517), (517, 271), False),
    ("square", (1024, 1024), (1024, 1024), False),
]

NARROW = [(256, 256, 256), (250, 270, 243), (192, 384, 224)]


def values(shape: Sequence[int], dtype: Any) -> Any:
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.uniform(-1, 1, shape).astype(dtype)


def run(label: str, a: Any, b: Any, threads: int) -> Result:
    """Peers get narrow operands as float32."""
    wide_a, wide_b = (x if x.itemsize >= 4 else x.astype(np.float32) for x in (a, b))
    expected = np.matmul(a.astype(np.float64), b.astype(np.float64))
    integer = a.dtype.kind in "iu"
    out = np.empty(expected.shape, np.int32 if integer else a.dtype)
    wide_out = np.empty(expected.shape, wide_a.dtype)
    peers = {"NumPy": lambda: np.matmul(wide_a, wide_b, out=wide_out)}
    if wide_a is a:
        x, y, z = map(torch.from_numpy, (a, b, wide_out))
        # With `out`, PyTorch would resize the result of a vector times a matrix on each call.
        peers["PyTorch"] = lambda: torch.matmul(x, y, out=z if x.ndim > 1 else None)

    def check(result: Any) -> None:
        tolerance = 0 if integer else ml_dtypes.finfo(a.dtype).eps * (1 if a.itemsize == 2 else 50)
        error = np.abs(result.astype(np.float64) - expected).max()
        assert error <= float(tolerance) * np.abs(expected).max(), (label, error)

    label = f"{label} {a.dtype} {'×'.join(map(str, a.shape))} @ {'×'.join(map(str, b.shape))}"
    # OpenBLAS's workers spin for about 0.1 s after a call, but tiny matrices never wake them.
    pause = 0.12 if a.shape[-1] > 16 else 0.02
    return contest(
        label.strip(), hc.matmul, lambda f: f(a, b, out=out), check, peers, threads, pause
    )


def main(threads: int) -> None:
    torch.set_num_threads(threads)
    versions("numpy", "torch")
    everything: list[Result] = []

    def judge(title: str, results: list[Result], bar: float) -> None:
        at_least(title, show(title, results), bar)
        everything.extend(results)

    for (title, shapes, bar), dtype in product(
        (("tiny", TINY, 4), ("random tiny", RANDOM, 5)), ("float32", "float64")
    ):
        tiny = [
            run("", values((count, m, k), dtype), values((count, k, n), dtype), threads)
            for count, m, k, n in shapes
        ]
        judge(f"{title} {dtype} matrices, against the better peer", tiny, bar)

    others = []
    for position, (label, left, right, transposed) in enumerate(OTHERS):
        for dtype in ("float32", "float64")[: 1 + (position % 4 == 0)]:
            b = values(right, dtype)
            if transposed:
                b = np.ascontiguousarray(b.swapaxes(-1, -2)).swapaxes(-1, -2)
            others.append(run(label, values(left, dtype), b, threads))
    judge("other float products, against the better peer", others, 0.97)

    for narrow in (np.int8, np.uint8, np.float16, ml_dtypes.bfloat16):
        results = [
            run("", values((m, k), narrow), values((k, n), narrow), threads) for m, k, n in NARROW
        ]
        judge(f"{np.dtype(narrow)}, against float32 BLAS", results, 0.7)
    judge_heuristic(everything)


if __name__ == "__main__":
    with session(__doc__) as threads:
        main(threads)
