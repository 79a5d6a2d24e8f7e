"""Built-in operators on shapes that never recur, in the default mode with an empty store.

Each shape is called once by heurcache and once by its peer, in alternating blocks. Totals include
the first call of each family, and all the tuning that the calls buy. Name rows to run only those.
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from harness import at_most, table, versions

import heurcache as hc

CALLS, BLOCK = 6000, 50
random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def distinct(*ranges):
    sizes = list(itertools.product(*ranges))
    return [sizes[i] for i in random.permutation(len(sizes))[:CALLS]]


def tiny_convolutions():
    sizes = distinct(range(1, 5), range(1, 9), range(6, 21), range(6, 21))
    calls = [(floats(1, c, h, w), floats(f, c, 3, 3)) for c, f, h, w in sizes]
    tensors = [tuple(map(torch.from_numpy, call)) for call in calls]
    return tensors, hc.conv2d, torch.nn.functional.conv2d


def layer():
    weights, bias = torch.from_numpy(floats(8, 4, 3, 3)), torch.from_numpy(floats(8))
    calls = [(torch.from_numpy(floats(1, 4, *size)),) for size in distinct(*[range(4, 82)] * 2)]
    own = hc.Conv2d(weights, bias, padding=1)
    return calls, own, lambda x: torch.nn.functional.conv2d(x, weights, bias, padding=1)


def cutouts():
    image, kernel = floats(1024, 1024), floats(7, 7)
    corners = random.integers(0, 880, (CALLS, 2))
    places = zip(corners, distinct(*[range(61, 140)] * 2), strict=True)
    calls = [(image[y : y + h, x : x + w],) for (y, x), (h, w) in places]
    return (
        calls,
        lambda x: hc.conv2d(x, kernel, padding="same"),
        lambda x: cv2.filter2D(x, -1, kernel, borderType=cv2.BORDER_CONSTANT),
    )


def products():
    calls = [(floats(m, k), floats(k, n)) for m, k, n in distinct(*[range(2, 65, 3)] * 3)]
    return calls, hc.matmul, np.matmul


def measure(calls, own, peer):
    """Return the seconds of each block, for heurcache and for the peer."""
    times = [], []
    for start in range(0, len(calls), BLOCK):
        block, last = calls[start : start + BLOCK], []
        for function, seconds in zip((own, peer), times, strict=True):
            begun = time.perf_counter()
            for arguments in block:
                result = function(*arguments)
            seconds.append(time.perf_counter() - begun)
            last.append(np.asarray(result))
        np.testing.assert_allclose(*last, atol=1e-3)
    return times


ROWS = {
    "tiny": ("Tiny conv2d, against PyTorch", tiny_convolutions, 1.5),
    "cutouts": ("Cutouts near 100×100 by 7×7, against cv2.filter2D", cutouts, 1.25),
    "layer": ("A Conv2d layer, against PyTorch", layer, None),
    "matmul": ("Small products, against numpy.matmul", products, None),
}

if __name__ == "__main__":
    versions("numpy", "torch", "opencv-python-headless")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    rows, bars = [], []
    with tempfile.TemporaryDirectory() as folder:
        hc.configure(threads=1, store=Path(folder) / "store.sqlite")
        hc.conv2d(np.ones((4, 4)), np.ones((2, 2))), hc.matmul(np.eye(2), np.eye(2))  # Imports.
        for label, make, bar in (ROWS[name] for name in sys.argv[1:] or ROWS):
            own, peer = measure(*make())
            ratio = sum(own) / sum(peer)
            medians = (statistics.median(times) / BLOCK * 1e6 for times in (own, peer))
            rows.append((label, *medians, ratio))
            bars += [(f"{label}, total time on new shapes", ratio, bar)] * bool(bar)
    table(("", "median µs", "peer's µs", "ratio of totals"), rows)
    for bar in bars:
        at_most(*bar)
