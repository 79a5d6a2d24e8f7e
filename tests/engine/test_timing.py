"""The search, on an injected clock."""

import random

import numpy as np
import pytest

import heurcache as hc
from heurcache.model.algorithm import Algorithm
from support import Doubler, candidates, ramp

X = ramp(8)


def test_the_fastest_algorithm_wins_and_every_time_is_reported(clock):
    double = Doubler(clock, fast=0.001, middling=0.002)
    report = double.op.tune(X)
    assert (report.chosen, report.origin) == ("fast", "measured")
    times = {name: c.seconds for name, c in candidates(report).items()}
    assert times == pytest.approx({"fast": 0.001, "middling": 0.002, "reference": 0.004})
    assert not any(c.rejected for c in report.candidates)
    assert double.served_by(X) == "fast"


@pytest.mark.parametrize("slow", ["reference", "slow"])
def test_a_very_slow_algorithm_runs_at_most_twice_and_the_report_says_why(clock, slow):
    double = Doubler(clock, **{"reference": 0.002, "fast": 0.001, slow: 0.5})
    report = double.op.tune(X)
    assert report.chosen == "fast"
    assert double.runs[slow] <= 2
    assert "too slow: 500 times" in candidates(report)[slow].rejected


def test_a_first_call_that_compiles_does_not_count(clock):
    double = Doubler(clock, jit=lambda x: 0.8 if double.runs["jit"] == 1 else 0.001)
    report = double.op.tune(X)
    assert report.chosen == "jit"
    assert report.seconds == pytest.approx(0.001)


def noisy(seconds, rng):
    return lambda x: seconds * max(rng.gauss(1, 0.05), 0.5) * (5 if rng.random() < 0.1 else 1)


@pytest.mark.parametrize("seed", range(3))
def test_noise_does_not_move_the_choice_but_a_real_gain_does(clock, seed):
    rng = random.Random(seed)
    double = Doubler(clock, reference=noisy(0.001, rng), rival=noisy(0.001, rng))
    first = double.op.tune(X).chosen
    assert sum(double.op.tune(X).chosen == first for _ in range(100)) >= 95
    holder = double.op.explain(X).chosen
    other = "rival" if holder == "reference" else "reference"
    double.times[other] = noisy(0.0008, rng)
    assert double.op.tune(X).chosen == other


def test_a_machine_that_speeds_up_does_not_favour_the_later_algorithm(clock):
    def drifting(seconds):
        return lambda x: seconds * (1 + np.exp(-clock.now / 0.03))

    double = Doubler(clock, reference=drifting(0.001), later=drifting(0.0012))
    assert double.op.tune(X).chosen == "reference"


def test_a_tie_goes_to_the_smaller_workspace(clock):
    double = Doubler(clock)
    double.add("greedy", 0.00099, workspace=1 << 20)
    double.add("frugal", 0.001, workspace=64)
    assert double.op.tune(X).chosen == "frugal"


def with_baseline(clock, monkeypatch, warm, rival):
    """The baseline takes `warm` only from its fourth run in a row, and 1.5 ms before."""
    streak = [0]

    def library(x):
        streak[0] += 1
        return warm if streak[0] > 3 else 0.0015 if streak[0] < 2 else 0.001

    def other(x):
        streak[0] = 0
        return rival

    double = Doubler(clock, reference=0.1, rival=other, library=library)
    monkeypatch.setattr(Algorithm, "baseline", property(lambda self: self.name == "library"))
    return double


@pytest.mark.parametrize(
    ("warm", "chosen"), [(0.0005, "library"), (0.00091, "library"), (0.001, "rival")]
)
def test_a_rival_must_beat_the_callers_library_in_a_loop(clock, monkeypatch, warm, chosen):
    double = with_baseline(clock, monkeypatch, warm, 0.0009)
    report = double.op.tune(X)
    assert report.chosen == chosen
    assert candidates(report)["library"].seconds == pytest.approx(warm, rel=0.3)
    for _ in range(3000):
        assert double.served_by(X) in (chosen, "reference")


def test_the_callers_library_gets_its_comparison_after_the_budget_is_spent(clock, monkeypatch):
    double = with_baseline(clock, monkeypatch, 0.0005, 0.0009)
    for i in range(30):
        double.add(f"slow{i}", 0.02)
    with hc.settings(budget=0.4):
        assert double.op.tune(X).chosen == "library"
    assert clock.now < 0.7


def test_the_budget_bounds_a_search(clock):
    double = Doubler(clock, reference=0.01, **{f"a{i}": 0.01 for i in range(30)})
    with hc.settings(budget=0.1):
        report = double.op.tune(X)
    assert clock.now <= 0.13
    assert "budget" in candidates(report)["a29"].rejected


def test_a_reference_slower_than_the_budget_still_meets_a_rival(clock):
    double = Doubler(clock, reference=10.0, fast=0.001)
    assert double.op.tune(X).chosen == "fast"


@pytest.mark.parametrize("best", [(0, 0), (13, 4), (19, 9), (7, 8)])
def test_a_large_space_is_searched_in_part_and_its_best_is_found(clock, best):
    seen = set()

    @hc.operator
    def op(x):
        clock.spend(0.01)
        return x * 2

    @op.algorithm(space={"rows": range(20), "columns": range(10)})
    def tiled(x, *, rows, columns):
        seen.add((rows, columns))
        down, across = rows - best[0], columns - best[1]
        clock.spend(0.001 * (1 + 0.02 * down**2 + 0.05 * across**2 + 0.02 * down * across))
        return x * 2

    report = op.tune(X)
    assert report.chosen == "tiled[rows={},columns={}]".format(*best)
    assert len(seen) < 140
    assert len(report.candidates) == 201


def test_a_naive_algorithm_is_not_timed_while_another_applies(clock):
    double = Doubler(clock)
    double.add("loops", 0.0001, naive=True)
    report = double.op.tune(X)
    assert report.chosen == "reference"
    assert double.runs["loops"] == 0
    assert "naive" in candidates(report)["loops"].rejected
    assert "loops" in double.op.algorithms(X)


def test_a_spinning_pool_is_awaited_before_another_algorithm_is_timed(clock, monkeypatch):
    from heurcache.backends.cpu import quiet

    spinning = []
    monkeypatch.setattr(quiet, "_given_up_until", 0.0)
    monkeypatch.setattr(quiet, "_native_threads_running", lambda: spinning and spinning.pop())

    def pooled(x):
        spinning[:] = [True, True]
        return 0.0015

    double = Doubler(clock, reference=pooled, threaded=lambda x: 0.002 if spinning else 0.001)
    assert double.op.tune(X).chosen == "threaded"


def test_caches_that_went_cold_in_that_wait_count_against_no_algorithm(clock, monkeypatch):
    from heurcache.backends.cpu import quiet

    spinning, cold = [], []

    def wait():
        if spinning and spinning.pop():
            clock.spend(0.1)
            cold[:] = [3, 3, 3]

    def pooled(x):
        spinning[:] = [True]
        return 0.0005

    monkeypatch.setattr(quiet, "wait", wait)
    double = Doubler(clock, reference=pooled, own=lambda x: 0.00025 * (cold.pop() if cold else 1))
    assert double.op.tune(X).chosen == "own"


def test_warming_up_does_not_take_the_place_of_the_third_checked_run(clock, monkeypatch):
    from heurcache.backends.cpu import quiet

    monkeypatch.setattr(quiet, "wait", lambda: clock.spend(0.01))
    double, runs = Doubler(clock), iter(range(1, 1000))

    @double.op.algorithm
    def flaky(x):
        clock.spend(0.0003)
        return x * (3 if next(runs) == 3 else 2)

    with pytest.warns(hc.HeurcacheWarning, match="flaky"):
        assert double.op.tune(X).chosen == "reference"
