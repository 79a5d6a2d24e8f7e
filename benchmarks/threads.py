"""Warm calls on two threads against one. Run it on a free-threaded Python."""

import os
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import harness
import numpy as np

import heurcache as hc
from heurcache import matmul

CALLS = 1_000_000


@hc.operator
def nothing(a, b):
    return None


def call_nothing(a):
    for _ in range(CALLS):
        nothing(a, a)


def call_matmul(a):
    out = np.zeros_like(a)  # NumPy's own allocation of small arrays does not scale across threads.
    for _ in range(CALLS):
        matmul(a, a, out=out)
    assert (out == 4).all()


def rate(loop, threads):
    """Return calls per second. Every thread poses the same problem, on an array of its own."""
    barrier = threading.Barrier(threads + 1)

    def work(number):
        # A virtual machine's scheduler can leave two new threads on one core for a whole run.
        if hasattr(os, "sched_setaffinity"):
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[number % len(cores)]])
        a = np.ones((4, 4), np.float32)
        barrier.wait()
        loop(a)

    with ThreadPoolExecutor(threads) as pool:
        workers = [pool.submit(work, number) for number in range(threads)]
        start = time.perf_counter()
        barrier.wait()
        for worker in workers:
            worker.result()
        return threads * CALLS / (time.perf_counter() - start)


if __name__ == "__main__":
    hc.configure(store="none", threads=1)
    a, b, out = np.ones((3, 4, 4), np.float32)
    nothing.tune(a, b)
    matmul.tune(a, b, out=out)
    for operator, loop in [(nothing, call_nothing), (matmul, call_matmul)]:
        samples = [(rate(loop, 1), rate(loop, 2)) for _ in range(21)]
        one, two = map(statistics.median, zip(*samples, strict=True))
        print(f"{operator.__name__}: {one / 1e6:.2f} and {two / 1e6:.2f} million calls a second")
        gain = statistics.median(both / alone for alone, both in samples)
        harness.at_least(f"{operator.__name__}, two threads / one", gain, 1.6)
    gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    print(f"Python {sys.version.split()[0]}, GIL {'on' if gil else 'off'}")
