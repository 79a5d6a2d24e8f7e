"""How well and how cheaply heurcache chooses. Needs SciPy.

Name the parts to run, or none for all. Each starts from an empty store, on one thread.
"""

import argparse
import statistics
import sys
import tempfile
import time
from functools import partial
from itertools import count, product
from pathlib import Path

import harness
import numpy as np
import scipy.signal
import threadpoolctl

import heurcache as hc
from heurcache.cli import demo

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from convolve1d import convolve

rng = np.random.default_rng(0)
folder = tempfile.TemporaryDirectory()
stores = count()


def start_afresh():
    hc.configure(store=f"{folder.name}/{next(stores)}.sqlite")
    hc.cache_clear()


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def log_uniform(low, high):
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def random(*shape):
    return rng.standard_normal(shape, np.float32)


def new_shapes():
    """300 convolutions whose shapes hardly recur, in the default mode and by heuristic."""
    w, memory = random(32, 16, 3, 3), random(16 * 200 * 200)
    sizes = rng.integers(100, 201, (300, 2))
    inputs = [
        memory[: 16 * height * width].reshape(1, 16, height, width) for height, width in sizes
    ]
    totals = {"auto": [], "heuristic": []}
    for _ in range(5):
        for mode, times in totals.items():
            start_afresh()
            with hc.settings(mode=mode):
                times.append(sum(seconds(partial(hc.conv2d, x, w)) for x in inputs))
    auto, heuristic = map(statistics.median, totals.values())
    print(f"auto {auto:.3f} s, heuristic {heuristic:.3f} s")
    harness.at_most("300 new shapes, auto / heuristic", auto / heuristic, 1.15)


def hot_problem():
    """1,000 calls of one problem, with a 4 ms reference and a 1 ms algorithm."""

    def taking(duration):
        def double(x):
            end = time.perf_counter() + duration
            while time.perf_counter() < end:
                pass
            return 2 * x

        return double

    operator, fast, x = hc.operator(name="hot")(taking(0.004)), taking(0.001), random(16)
    operator.algorithm(name="fast")(fast)
    ratios = []
    for _ in range(3):
        start_afresh()
        ours, alone = (seconds(lambda f=f: [f(x) for _ in range(1000)]) for f in (operator, fast))
        ratios.append(ours / alone)
    harness.at_most("1,000 calls, auto / the fast algorithm alone", statistics.median(ratios), 1.5)


def regret(label, operator, draw, burst):
    """Measure 40 problems; on 40 others, set the predicted choice against every candidate."""
    start_afresh()
    for _ in range(40):
        args, kwargs = draw()
        operator.tune(*args, **kwargs)
    hc.cache_clear()
    ratios = []
    for _ in range(40):
        args, kwargs = draw()
        report = operator.explain(*args, **kwargs)
        assert report.origin == "predicted", report
        names = operator.algorithms(*args, **kwargs)
        calls = {name: partial(operator.using(name), *args, **kwargs) for name in names}
        first = harness.interleaved(calls, rounds=1, burst=0)
        close = {n for n in names if first[n] < 2 * min(first.values())} | {report.chosen}
        times = harness.interleaved({name: calls[name] for name in close}, rounds=5, burst=burst)
        ratios.append(times[report.chosen] / min(times.values()))
    harness.at_most(f"{label}, predicted / best (geometric mean)", harness.geomean(ratios), 1.10)
    print(f"        worst: {max(ratios):.2f}")


def predict_1d():
    def draw():
        length, width = log_uniform(100, 10**6), log_uniform(3, 1023)
        return (rng.standard_normal(length), rng.standard_normal(width)), {}

    regret("1-D convolution", convolve, draw, 0.002)


def predict_conv():
    def draw():
        channels, filters, size = log_uniform(3, 256), log_uniform(8, 256), log_uniform(7, 112)
        kernel = int(rng.choice([1, 3, 3, 5]))
        x, w = random(1, channels, size, size), random(filters, channels, kernel, kernel)
        return (x, w), {"padding": kernel // 2, "stride": int(rng.choice([1, 1, 2]))}

    # conv2d's one algorithm forwards to conv_bias, where the choice is made.
    regret("conv2d", hc.conv_bias, draw, 0.001)


def against_scipy():
    start_afresh()
    gains = []
    for length, width in product([100, 10**3, 10**4, 10**5, 10**6], [3, 15, 63, 255, 1023]):
        signal, taps = rng.standard_normal(length), rng.standard_normal(width)
        convolve.tune(signal, taps)
        calls = {"ours": partial(convolve, signal, taps)}
        calls["scipy"] = partial(scipy.signal.convolve, signal, taps, method="auto")
        np.testing.assert_allclose(calls["ours"](), calls["scipy"](), atol=1e-9)
        times = harness.interleaved(calls, rounds=5)
        gains.append(times["scipy"] / times["ours"])
    harness.at_least("1-D example / scipy.signal.convolve", harness.geomean(gains), 1.5)
    print(f"        least {min(gains):.2f}, most {max(gains):.2f}")


def large_space():
    """A blocked transposing sum, over 200 pairs of block sizes.

    The exhaustive search gives each a warm-up and nine interleaved runs.
    """
    start_afresh()
    operator = hc.operator(name="symmetrise")(lambda a: a + a.T)
    rows = np.geomspace(16, 1024, 20).round().astype(int).tolist()
    columns = np.geomspace(16, 1024, 10).round().astype(int).tolist()

    @operator.algorithm(space={"rows": rows, "columns": columns})
    def blocked(a, *, rows, columns):
        result = np.empty_like(a)
        for i, j in product(range(0, len(a), rows), range(0, len(a), columns)):
            here = np.s_[i : i + rows, j : j + columns]
            np.add(a[here], a.T[here], out=result[here])
        return result

    a = random(1024, 1024)
    calls = {name: partial(operator.using(name), a) for name in operator.algorithms(a)}
    samples = [{name: seconds(call) for name, call in calls.items()} for _ in range(10)]
    exhaustive = sum(sum(sample.values()) for sample in samples)
    medians = {name: statistics.median(sample[name] for sample in samples[1:]) for name in calls}
    searching = seconds(partial(operator.tune, a))
    chosen, best = operator.explain(a).chosen, min(medians, key=medians.get)
    times = harness.interleaved({name: calls[name] for name in (chosen, best)}, rounds=41)
    print(f"search {searching:.2f} s: {chosen}; exhaustive {exhaustive:.2f} s: {best}")
    harness.at_most(
        "200 configurations, chosen / exhaustive best", times[chosen] / times[best], 1.05
    )
    harness.at_most("200 configurations, search time / exhaustive", searching / exhaustive, 0.2)


def tuning_cost():
    """Tuning ResNet-18's layers, against one pass over them on the NumPy path."""
    start_afresh()
    shapes = demo._resnet18(224)
    layers = [pair for shape in shapes for pair in [demo._layer_and_input(shape, 1)] * shape.layers]

    def one_pass():
        with hc.settings(mode="heuristic"):
            return [layer.using("im2col/blas")(x) for layer, x in layers]

    with hc.settings(mode="tune"):
        tuning = seconds(lambda: [layer(x) for layer, x in layers])
    numpy_path = harness.interleaved({"pass": one_pass}, rounds=5)["pass"]
    print(f"tuning {tuning:.2f} s, one pass {numpy_path * 1e3:.0f} ms")
    harness.at_most("tuning ResNet-18 / one pass on the NumPy path", tuning / numpy_path, 100)


PARTS = [new_shapes, hot_problem, predict_1d, predict_conv, against_scipy, large_space, tuning_cost]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(part.__name__ for part in PARTS))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    harness.versions("numpy", "scipy")
    hc.configure(threads=options.threads)
    with threadpoolctl.threadpool_limits(options.threads):
        for part in PARTS:
            if part.__name__ in options.parts or not options.parts:
                part()
