"""Learning from calls of ever-new sizes, in the default mode.

Each job makes 10,000 calls of log-uniform sizes in a process with an empty store, and then other
sizes in a second process. Beside each call, its algorithms are timed directly; the least is the
oracle. The floor is the oracle with the reference in its place on each call that is larger or
smaller than all before it, since no check can have covered that. Give jobs' names to run only
those.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import harness
import numpy as np

import heurcache as hc

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import convolve1d
import three_jobs

CALLS = 10_000
JOBS = {**three_jobs.JOBS, "1-D convolution": (convolve1d.convolve, None)}


def calls(job, seed):
    if job in three_jobs.JOBS:
        yield from three_jobs.calls(job, CALLS, seed)
        return
    rng = np.random.default_rng(seed)
    pool = rng.standard_normal(300_000)
    for _ in range(CALLS):
        length = round(10 * 30_000 ** rng.random())
        taps = round(3 * (min(length, 3000) / 3) ** rng.random())
        yield pool[:length].copy(), pool[-taps:].copy()


def timed(function, arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def one_process(job, seed):
    """Return the seconds of the operator, the hand-written threshold, the oracle and the floor."""
    operator, by_hand = JOBS[job]
    algorithms = {
        a.name: a.function for v in hc.registry.kernels(operator.name).values() for a in v
    }
    totals, ratios = defaultdict(float), defaultdict(lambda: defaultdict(list))
    order = np.random.default_rng(seed)
    least, most = np.inf, -np.inf
    for arguments in calls(job, seed):
        sizes = np.array([np.size(a) if np.ndim(a) else a for a in arguments])
        beyond = (sizes < least).any() or (sizes > most).any()
        least, most = np.minimum(least, sizes), np.maximum(most, sizes)
        # Among like sizes, an algorithm that has twice been four times too slow is not run again.
        cell = ratios[tuple(np.log2(sizes).astype(int))]
        runs = {
            name: algorithms[name]
            for name in operator.algorithms(*arguments)
            if len(cell[name]) < 2 or min(cell[name]) < 4 or (beyond and name == "reference")
        }
        runs |= {"operator": operator} | ({"by hand": by_hand} if by_hand else {})
        seconds, results = {}, {}
        for name in order.permutation(list(runs)):  # Whichever runs first meets cold caches.
            seconds[name], results[name] = timed(runs[name], arguments)
        fastest = min(seconds.keys() & algorithms, key=seconds.get)
        np.testing.assert_allclose(results["operator"], results[fastest], rtol=1e-7, atol=1e-7)
        for name in seconds.keys() & algorithms:
            cell[name].append(seconds[name] / seconds[fastest])
        totals["oracle"] += seconds[fastest]
        totals["floor"] += seconds["reference" if beyond else fastest]
        for name in seconds.keys() - algorithms:
            totals[name] += seconds[name]
    return {**totals, "samples": operator.cache_info().tunings}


def in_new_process(job, seed, store):
    command = [sys.executable, __file__, "--child", job, str(seed)]
    environment = {**os.environ, "HEURCACHE_STORE": store}
    return json.loads(subprocess.check_output(command, env=environment))


def cost_of_a_new_size():
    """Return the time added to a call of a size never seen, in look-ups of a hand-written dict."""

    def define(body):
        operator = hc.operator(name="benchmarks.new_sizes")(body)
        operator.algorithm(name="second")(lambda a, b: body(a, b))
        operator.algorithm(name="third")(lambda a, b: body(a, b))
        return operator

    def first(a, b):
        return a[0] + b[0]

    pool, rng = np.ones(100_000), np.random.default_rng(0)
    batches = (
        [(pool[:m], pool[:n]) for m, n in rng.integers(1, 100_000, (2000, 2))] for _ in range(99)
    )
    operator, table = define(first), defaultdict(lambda: first)

    def by_dict(a, b):
        return table[a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype](a, b)

    def each(function, batch):
        return timed(lambda: [function(a, b) for a, b in batch], ())[0] / len(batch)

    for _ in range(20):
        each(operator, next(batches))
    rounds = []
    for batch in batches:
        each(by_dict, same := batch[:1] * len(batch))
        bare = each(first, batch)
        rounds.append((each(operator, batch) - bare, each(by_dict, same) - each(first, same)))
    return np.median(rounds, axis=0)


def cost_of_watching():
    """Return the time of a hot problem's calls, over that of its winner's alone."""
    arguments = np.random.default_rng(0).standard_normal(20_000), 50
    report = three_jobs.top.tune(*arguments)
    winner = getattr(three_jobs, report.chosen)
    totals = defaultdict(float)
    for _ in range(400):  # Sums, not medians, since the watching comes in rare lumps.
        for function in (three_jobs.top, winner):
            totals[function] += timed(lambda f=function: [f(*arguments) for _ in range(100)], ())[0]
    return totals[three_jobs.top] / totals[winner]


def main(chosen):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for job in JOBS.keys() & chosen if chosen else JOBS:
            first, second = (in_new_process(job, seed, f"{folder}/{job}.db") for seed in (1, 2))
            by_hand = second["by hand"] / second["oracle"] if "by hand" in second else "-"
            ratios = [run["operator"] / run["oracle"] for run in (first, second)]
            floor, samples = first["floor"] / first["oracle"], (first["samples"], second["samples"])
            rows.append((job, *ratios, floor, by_hand, *samples, first["oracle"]))
        header = "job", "first", "second", "floor", "by hand", "samples", "second", "oracle, s"
        harness.table(header, rows)
        for job, first, second, *_ in rows:
            harness.at_most(f"{job}, from an empty store / oracle", first, 1.3)
            harness.at_most(f"{job}, in a second process / oracle", second, 1.1)
        if not chosen or "costs" in chosen:
            hc.configure(store=f"{folder}/costs.db")
            added, look_up = cost_of_a_new_size()
            print(f"A new size adds {added * 1e6:.2f} us; a dict look-up, {look_up * 1e6:.2f} us")
            harness.at_most("time added for a new size / dict look-up", added / look_up, 15)
            harness.at_most("hot problem, watched / its winner alone", cost_of_watching(), 1.03)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(one_process(sys.argv[2], int(sys.argv[3]))))
    else:
        main(sys.argv[1:])
