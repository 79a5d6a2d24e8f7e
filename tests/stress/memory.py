"""Memory and reference counts must level off, over warm calls and over ever new problems."""

import ctypes
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import heurcache as hc

THREADS = 8


def resident_megabytes():
    """Free pages are first given back, or each thread's arena would count at its peak."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def warm(calls):
    op = hc.operator(name="stress.warm")(lambda x, k, text: x)
    a, k = np.ones((4, 4), np.float32), (2**70, [np.int8(1)])

    def half():
        for _ in range(calls // 4):
            op(a, k, text="text")
            hc.matmul(a, a)
        watched = (a, k, op, hc.matmul, a.dtype, np.int8)
        return resident_megabytes(), [sys.getrefcount(value) for value in watched]

    hc.matmul.tune(a, a)
    (middle, counts), (end, later_counts) = half(), half()
    assert counts == later_counts
    assert end - middle < 1
    return f"{calls} warm calls: {end - middle:+.1f} MB over the second half"


def distinct(problems):
    op = hc.operator(name="stress.distinct")(lambda x: x.shape)
    op.algorithm(name="other")(lambda x: tuple(x.shape))
    base = np.ones(1, np.float32)
    references = sys.getrefcount(base)

    def pose(numbers):
        for number in numbers:
            x = np.broadcast_to(base, (1 + number // 1000, 1 + number % 1000))
            if number % 17:  # Prime to the number of threads, so that each gets both kinds.
                assert op(x) == x.shape
            else:  # A built-in operator, on a small problem that its strides make new.
                a = np.lib.stride_tricks.as_strided(base, (1, 1), (4 * number, 4))
                assert hc.matmul(a, a).item() == 1

    sizes, blocks = [], []
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, problems, problems // 4):
            stop = start + problems // 4
            list(pool.map(pose, [range(start + i, stop, THREADS) for i in range(THREADS)]))
            sizes.append(resident_megabytes())
            blocks.append(sys.getallocatedblocks())
    assert sys.getrefcount(base) == references
    # One object kept for every fifth problem breaks the first, and 100 bytes for each the second.
    assert blocks[-1] - blocks[1] < problems / 2 / 5, blocks
    assert sizes[-1] - sizes[1] < 100e-6 * problems / 2, sizes
    return f"{problems} problems: {', '.join(f'{size:.1f}' for size in sizes)} MB at each quarter"


def run(seed, short):
    return f"{warm(10**6 if short else 10**7)}; {distinct(10**5 if short else 10**6)}"
