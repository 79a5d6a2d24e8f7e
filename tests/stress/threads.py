"""Sixteen threads call, tune, inspect, clear, evict, register and change settings at once."""

import collections
import faulthandler
import random
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import heurcache as hc

THREADS = 16


class Crowd:
    """Data are small integers, so that every result is known to within rounding."""

    def __init__(self, store):
        self.store = store
        self.inner = hc.operator(name="stress.inner")(lambda x: x * 2)
        self.add = hc.operator(name="stress.add", mutates="y")(lambda y, x: np.add(y, 2 * x, y))
        self.w = np.arange(8 * 8 * 9, dtype=np.float32).reshape(8, 8, 3, 3) % 3
        self.layer = hc.Conv2d(self.w)

    def call(self, rng):
        x = np.full(rng.randint(1, 40), rng.randint(1, 9), np.float32)
        y = np.ones_like(x)
        for _ in range(30):
            self.add(y, x)
        assert (y == 1 + 60 * x).all()

    def convolve(self, rng):
        size, value = rng.randint(3, 12), rng.randint(1, 9)
        x = np.full((1, 8, size, size), value, np.float32)
        expected = value * self.w.sum(axis=(1, 2, 3))[:, None, None]
        for result in (self.layer(x), hc.conv2d(x, self.w)):
            assert result.shape == (1, 8, size - 2, size - 2)
            assert np.allclose(result, expected, rtol=1e-4)

    def multiply(self, rng):
        size = rng.randint(1, 70)
        a = np.full((size, size), 3, np.float32)
        assert (hc.matmul(a, a) == 9 * size).all()

    def tune(self, rng):
        x = np.ones(rng.randint(1, 40), np.float32)
        y = x.copy()
        assert self.add.tune(y, x).chosen and self.add.explain(y, x).chosen
        assert (y == 1).all()

    def inspect(self, rng):
        operator = rng.choice([self.add, self.inner, hc.conv_bias, hc.matmul])
        assert operator.rules() and operator.cache_info()

    def clear(self, rng):
        rng.choice([hc.cache_clear, self.add.cache_clear, hc.conv_bias.cache_clear])()

    def evict(self, rng):
        hc.configure(max_entries=rng.choice([1, 8, 1000, 1000]))

    def register(self, rng):
        inner, label = self.inner, {"name": f"a{rng.randrange(3)}", "version": rng.randrange(3)}
        inner.algorithm(**label)(lambda x: x + x)
        nested = self.add.algorithm(children=lambda y, x: [inner.problem(x)], **label)
        nested(lambda y, x: np.add(y, inner(x), y))

    def configure(self, rng):
        mode = rng.choice(["auto", "tune", "frozen", "heuristic", "off"])
        hc.configure(mode=mode, store=rng.choice(["none", self.store]), threads=rng.randint(1, 3))

    def scoped(self, rng):
        with hc.settings(mode="tune", workspace_limit=rng.choice([None, 1 << 20])):
            rng.choice([self.call, self.convolve])(rng)


WEIGHTS = {"call": 30, "convolve": 20, "multiply": 20, "scoped": 4, "tune": 2}
WEIGHTS |= {"clear": 1, "evict": 1, "register": 1, "configure": 1, "inspect": 1}


def run(seed, short):
    seconds = 8 if short else 60
    end = time.monotonic() + seconds

    def work(number):
        rng, done = random.Random(seed * THREADS + number), collections.Counter()
        action = list(WEIGHTS)[number % len(WEIGHTS)]  # So that a short run has the rare ones too.
        while not done or time.monotonic() < end:
            getattr(crowd, action)(rng)
            done[action] += 1
            (action,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        return done

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    faulthandler.dump_traceback_later(seconds + 120, exit=True)  # A deadlock ends here.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error", hc.HeurcacheWarning)
        hc.configure(budget=0.02)
        crowd = Crowd(f"{folder}/store.sqlite")
        with ThreadPoolExecutor(THREADS) as pool:
            done = sum(pool.map(work, range(THREADS)), collections.Counter())
    faulthandler.cancel_dump_traceback_later()
    sys.setswitchinterval(interval)
    hc.configure(budget=None, threads=None)
    return f"{THREADS} threads, {done.total()} actions, no wrong result: {dict(done)}"
