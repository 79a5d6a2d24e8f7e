"""Calls of ever-new sizes, on an injected clock."""

import random

from support import Doubler, ramp

POOL = ramp(40_000)


def log_uniform(count, least=10, most=40_000, seed=0):
    rng = random.Random(seed)
    return [round(least * (most / least) ** rng.random()) for _ in range(count)]


def crossing(clock, **options):
    """The reference wins below 1,000 elements, and `bulk` above."""
    return Doubler(clock, lambda x: 1e-5 * x.size, bulk=lambda x: 9e-3 + 1e-6 * x.size, **options)


def loss(double, sizes):
    """Return the time of some calls, over that of the fastest algorithm for each."""
    start = double.clock.now
    for size in sizes:
        double.op(POOL[:size])
    best = sum(min(cost(POOL[:size]) for cost in double.times.values()) for size in sizes)
    return (double.clock.now - start) / best
