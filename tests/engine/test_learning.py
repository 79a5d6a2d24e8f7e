"""Learning a family from calls whose sizes never recur, on an injected clock."""

import itertools
import random
import sys
import threading
import time

import numpy as np
import pytest

import heurcache as hc
from families import POOL, crossing, log_uniform, loss
from heurcache.dispatch import routes
from heurcache.dispatch.functions import trials
from heurcache.planner import sampling
from heurcache.planner.state import family_of
from heurcache.store import open_store
from support import Doubler, candidates


def test_a_fast_algorithm_serves_nearly_all_of_ever_new_sizes(clock):
    double = Doubler(clock, 0.003, fast=0.0002)
    for size in random.Random(0).sample(range(30_000, 40_000), 3000):
        double.op(POOL[:size])
    assert double.runs["reference"] < 60
    assert double.op.cache_info().size < 10


@pytest.mark.parametrize("count", [5, 37])
def test_recurring_sizes_leave_the_reference_though_checks_are_dear(clock, monkeypatch, count):
    keep = sampling.keep
    monkeypatch.setattr(sampling, "keep", lambda *a, **k: clock.spend(0.004) or keep(*a, **k))
    double = Doubler(clock, 0.002, fast=0.00002)
    for call in range(600):
        double.op(POOL[: 1000 + call % count])
    assert double.runs["reference"] < 150


def test_a_repeated_size_takes_up_what_its_family_has_learnt_since(clock):
    double = Doubler(clock, 0.002, fast=0.00002)
    assert [double.served_by(POOL[:size]) for size in (10, 500, 500)] == ["reference"] * 3
    double.op.tune(POOL[:101]), double.op.tune(POOL[:1000])
    assert double.served_by(POOL[:500]) == "fast"


def test_a_crossover_is_learnt_and_a_second_process_starts_with_it(clock, store):
    assert loss(crossing(clock), log_uniform(3000)) < 1.3
    second = crossing(clock)
    assert [second.op.explain(POOL[:n]).chosen for n in (501, 2001)] == ["reference", "bulk"]
    assert loss(second, log_uniform(3000, seed=1)) < 1.05


def test_a_boundary_between_two_sizes_is_learnt_with_small_integers_among_them(clock):
    costs = {
        "reference": lambda n, k: 1e-3 + 2e-6 * n,
        "heap": lambda n, k: 1e-3 + 1e-7 * n * k**0.7,
    }

    def body(name):
        def run(x, k):
            clock.spend(costs[name](len(x), k))
            return x[:1] * k

        return run

    op = hc.operator(name="top")(body("reference"))
    op.algorithm(name="heap")(body("heap"))
    calls = list(zip(log_uniform(4000), log_uniform(4000, 1, 3000, seed=1), strict=True))
    for n, k in calls:
        op(POOL[:n], k)
    assert clock.now < 1.2 * sum(min(cost(*call) for cost in costs.values()) for call in calls)
    assert "k <" in op.rules()


@pytest.mark.parametrize("seed", range(6))
def test_a_rival_with_a_high_fixed_cost_is_followed_up_to_where_it_wins(clock, seed):
    double = Doubler(clock, lambda x: 1e-6 + 1e-10 * x.size**2, fft=lambda x: 2e-4 + 1e-7 * x.size)
    loss(double, log_uniform(400, seed=seed))
    assert double.op.explain(POOL[:10_001]).chosen == "fft"


def test_rivals_that_never_win_cost_little(clock):
    slow = {"slow": lambda x: 3e-5 * x.size, "square": lambda x: 1e-6 * x.size**2}
    assert loss(Doubler(clock, lambda x: 1e-5 * x.size, **slow), log_uniform(3000)) < 1.08


def clusters(small, large, count):
    pairs = zip(log_uniform(count, *small), log_uniform(count, *large), strict=True)
    return [size for pair in pairs for size in pair]


def test_a_rival_with_a_high_fixed_cost_crosses_a_gap_in_the_sizes(clock):
    double = Doubler(clock, lambda x: 2e-6 + 4e-7 * x.size, bulk=lambda x: 1e-4 + 4e-8 * x.size)
    assert loss(double, clusters((5, 20), (20_000, 40_000), 1000)) < 3


def test_a_rival_that_has_grown_steeply_does_not_cross_a_gap_in_the_sizes(clock):
    double = Doubler(clock, lambda x: 2e-6 + 4e-7 * x.size, square=lambda x: 1e-7 * x.size**2)
    assert loss(double, clusters((5, 40), (20_000, 40_000), 2000)) < 1.05


def test_nor_does_one_that_loses_ground_to_the_reference_under_its_fixed_cost(clock):
    rivals = {"square": lambda x: 2e-6 + 4e-9 * x.size**2, "fast": lambda x: 5e-6 + 1e-8 * x.size}
    double = Doubler(clock, lambda x: 6e-6 + 1e-7 * x.size, **rivals)
    assert loss(double, clusters((5, 30), (20_000, 40_000), 2000)) < 2


def test_an_integer_alone_is_a_size_and_gets_no_warning(clock):
    op = hc.operator(name="primes")(lambda n: clock.spend(1e-6 * n) or n)
    op.algorithm(name="sieve")(lambda n: clock.spend(1e-7 * n) or n)
    sizes = log_uniform(2000, 1000, 1_000_000)
    assert list(map(op, sizes)) == sizes
    assert clock.now < 2e-7 * sum(sizes)


def test_an_integer_of_either_sign_is_learnt(clock):
    op = hc.operator(name="shift")(lambda x, by: clock.spend(0.003) or by)
    op.algorithm(name="fast")(lambda x, by: clock.spend(0.0002) or by)
    rng = random.Random(0)
    for _ in range(1000):
        op(POOL[: rng.randrange(100, 999)], rng.randrange(-100_000, 100_000))
    assert clock.now < 0.6


@pytest.mark.parametrize("record", [False, True])
def test_each_call_counts_once_as_a_hit_or_a_miss(clock, store, tmp_path, record):
    hc.configure(record=tmp_path / "work.jsonl" if record else None)
    double, sizes = Doubler(clock, fast=0.001), range(100, 130)
    for _ in range(2):  # The second time, it starts with what the store has.
        for size in sizes:
            double.op(POOL[:size])
        assert double.op.cache_info()[:2] == (0, 30)
        for size in [100, 101] * 50:
            double.op(POOL[:size])
        assert double.op.cache_info()[:2] == (100, 30)
        double.op.cache_clear()


@pytest.mark.parametrize("seed", range(8))
def test_a_quadratic_rival_that_hides_under_its_fixed_cost_spoils_nothing(clock, seed):
    rivals = {"fast": lambda x: 1e-4 + 1e-7 * x.size, "square": lambda x: 2e-6 + 2e-8 * x.size**2}
    double = Doubler(clock, lambda x: 5e-6 + 5e-7 * x.size, **rivals)
    assert loss(double, log_uniform(3000, seed=seed)) < 1.3


def test_one_ruinous_trial_does_not_keep_a_fast_algorithm_from_its_checks(clock):
    double = Doubler(clock, 0.003, fast=0.0002, ruinous=100.0)
    for size in log_uniform(2000):
        double.op(POOL[:size])
    assert double.runs["ruinous"] <= 2
    assert double.runs["reference"] < 150


def test_a_check_is_not_charged_for_the_reference_where_that_had_to_serve(clock):
    double = Doubler(clock, 0.003, fast=0.0002)
    for size in log_uniform(300, most=1000):
        double.op(POOL[:size])
    double.times["reference"], runs = 10.0, double.runs["fast"]
    double.op(POOL[:2001])
    assert double.runs["fast"] > runs
    assert family_of(double.op._task((POOL[:9],))[1])[0].credit > 0


def test_sizes_that_only_grow_cost_little(clock):
    double = Doubler(clock, 0.01, fast=0.005)
    for size in range(100, 2100):
        double.op(POOL[:size])
    assert clock.now < 1.1 * 2000 * 0.01


def test_an_equal_algorithm_does_not_take_over_from_the_reference(clock):
    rng = random.Random(0)
    double = Doubler(
        clock, **dict.fromkeys(("reference", "equal"), lambda x: rng.gauss(0.01, 5e-4))
    )
    for size in log_uniform(3000):
        double.op(POOL[:size])
    assert double.runs["equal"] < 150


def test_nor_does_one_that_only_runs_second_on_warm_caches(clock):
    met = set()

    def seconds(x):
        cold = x.size not in met
        met.add(x.size)
        return 3e-4 + 1e-4 * cold

    double = Doubler(clock, seconds, equal=seconds)
    for size in random.Random(0).sample(range(1000, 40_000), 500):
        double.op(POOL[:size])
    assert double.runs["equal"] < 50


def test_a_family_leaves_a_winner_that_has_become_slow(clock, store):
    double = Doubler(clock, 0.004, fast=0.001)
    for size in log_uniform(500, 1000):
        double.op(POOL[:size])
    double.times["fast"] = 0.01
    double.runs.clear()
    for size in log_uniform(1000, 1000, seed=1):
        double.op(POOL[:size])
    assert double.runs["fast"] < 100
    assert Doubler(clock, 0.004, fast=0.01).op.explain(POOL[:5001]).chosen == "reference"


def python_frames(function, *arguments):
    frames = []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return [name for name in frames if name not in ("spend", "<lambda>", "size")]


def test_the_few_short_calls_that_are_timed_stand_for_all(clock):
    double = Doubler(clock, 8e-5, fast=2e-5)
    sizes = random.Random(0).sample(range(10, 40_000), 20_000)
    for size in sizes[:5000]:
        double.op(POOL[:size])
    family = family_of(double.op._task((POOL[:9],))[1])[0]
    assert family.calls == pytest.approx(5000, rel=0.15)
    assert family.used == pytest.approx(clock.now, rel=0.25)
    assert double.served_by(POOL[:20_001]) == "fast"
    double.times["fast"] = 8e-4
    for size in sizes[5000:]:
        double.op(POOL[:size])
    assert double.served_by(POOL[:20_003]) == "reference"


@pytest.mark.parametrize("columns", [9, 10])
def test_short_calls_that_differ_only_in_strides_are_still_checked(clock, columns):
    offset = [0]
    op = hc.operator(name="crop")(lambda x: clock.spend(8e-5) or x.size)
    op.algorithm(name="fast")(lambda x: clock.spend(2e-5) or x.size + offset[0])
    crops = (POOL[: 2 * width].reshape(2, width)[:, :columns] for width in range(20, 20_000))
    for crop in itertools.islice(crops, 1000):
        op(crop)
    assert clock.now < 1000 * 4e-5
    offset[0] = 1
    with pytest.warns(hc.HeurcacheWarning, match="fast"):
        results = list(map(op, crops))
    assert results[-100:] == [2 * columns] * 100


def test_short_calls_that_have_become_long_are_soon_noticed(clock):
    double = Doubler(clock, 8e-5, fast=2e-5)
    sizes = random.Random(0).sample(range(10, 40_000), 1200)
    for size in sizes[:1000]:
        double.op(POOL[:size])
    double.times["fast"] = 0.01
    double.runs.clear()
    for size in sizes[1000:]:
        double.op(POOL[:size])
    assert double.runs["fast"] < 25


def test_a_new_size_runs_no_python_but_the_users_own(clock, store):
    def accepts(x):
        return x.size % 7

    double = Doubler(clock)
    double.add("fast", 0.001, when=accepts)
    for size in log_uniform(1000, 1000):
        double.op(POOL[:size])
    seen = [python_frames(double.op, POOL[:size]) for size in range(20_001, 20_101)]
    assert seen.count(["accepts", "body"]) >= 97
    assert double.served_by(POOL[:21_000]) == "reference"


def test_the_workspace_is_checked_on_each_new_size(clock):
    double = Doubler(clock)
    double.add("fast", 0.001, workspace=lambda x: x.size)
    hc.configure(workspace_limit=5000)
    double.op.tune(POOL[:101]), double.op.tune(POOL[:4999])
    with hc.settings(workspace_limit=None):
        double.op.tune(POOL[:9001])
    served = [double.served_by(POOL[:size]) for size in (4000, 6000, 4001, 6001)]
    assert served == ["fast", "reference"] * 2


def test_scratch_memory_fits_each_new_size(clock):
    op = hc.operator(name="copy")(lambda x: clock.spend(0.01) or x * 2)

    @op.algorithm(workspace=lambda x: x.nbytes)
    def staged(x, *, scratch):
        scratch.view(x.dtype)[:] = x
        return scratch.view(x.dtype) * 2

    for size in log_uniform(100, 1000):
        np.testing.assert_array_equal(op(POOL[:size]), POOL[:size] * 2)
    assert op.explain(POOL[:5001]).chosen == "staged"


def test_a_declined_call_of_a_new_or_a_repeated_size_gets_the_next_best(clock):
    double = Doubler(clock, middling=0.002)

    @double.op.algorithm
    def positive(x):
        if x[0] < 0:
            raise hc.Decline
        return x * 2

    double.op.tune(POOL[:101]), double.op.tune(POOL[:1000])
    for _ in range(5):
        double.op(POOL[:500])
        assert double.served_by(-POOL[:500]) == "middling"


@pytest.mark.parametrize("mode", ["auto", "heuristic"])
def test_one_off_sizes_evict_no_hot_plan(clock, mode):
    hc.configure(mode=mode, max_entries=20)
    double = Doubler(clock, fast=0.001)
    for size in list(range(100, 110)) * 3:
        double.op(POOL[:size])
    for size in range(1000, 1200):
        double.op(POOL[:size])
    misses = double.op.cache_info().misses
    for size in range(100, 110):
        double.op(POOL[:size])
    assert double.op.cache_info().misses == misses


def test_a_size_with_a_ranking_of_its_own_keeps_it(clock, store):
    def define():
        return Doubler(clock, odd=lambda x: 0.001 if x.size == 500 else 0.02)

    for size in (*range(480, 501), 7001, 9000):
        define().op.tune(POOL[:size])
    double = define()
    assert [double.served_by(POOL[:size]) for size in (8000, 500)] == ["reference", "odd"]


def test_samples_do_not_fill_the_store(clock, store):
    rng = random.Random(0)
    double = Doubler(clock, 1.0, erratic=lambda x: rng.choice([0.01, 0.1]))
    for size in log_uniform(700, 1000):
        double.op(POOL[:size])
    assert 100 < len(list(open_store(str(store)).records())) < 260


def test_max_searches_bounds_the_samples(clock):
    hc.configure(max_searches=3)
    double = crossing(clock)
    loss(double, log_uniform(500))
    assert double.op.cache_info().tunings == 3


def test_a_prediction_that_raises_is_withdrawn_though_searches_are_used_up(clock):
    hc.configure(max_searches=2)
    double = Doubler(clock, fast=lambda x: 0.1 / (x.size - 500) ** 2)
    double.op.tune(POOL[:101]), double.op.tune(POOL[:1000])
    assert double.served_by(POOL[:700]) == "fast"
    with pytest.warns(hc.HeurcacheWarning, match="ZeroDivisionError"):
        assert double.served_by(POOL[:500]) == "reference"
    assert double.served_by(POOL[:701]) == "reference"


def test_a_built_in_learns_from_sizes_that_do_not_recur(monkeypatch):
    ticks = itertools.count()  # Every run takes 2 ms, so that a few calls can pay.
    monkeypatch.setattr(time, "perf_counter", lambda: 0.002 * next(ticks))
    hc.configure(budget=0.02)
    for size in range(20, 220):
        a = np.ones((size, 3))
        assert (hc.matmul(a.T, a) == size).all()
    assert hc.matmul.cache_info().tunings > 0


def test_checking_a_long_list_runs_no_python_for_each_item(clock):
    op = hc.operator(name="ordered")(lambda items: sorted(items))
    op.algorithm(name="copy")(lambda items: list(items))
    op.algorithm(name="wrong")(lambda items: [*items[:-1], 0])
    with pytest.warns(hc.HeurcacheWarning, match=r"result\[9999\] is 0"):
        assert len(python_frames(op.tune, list(range(10_000)))) < 60_000


@pytest.mark.parametrize("row", [tuple, list])
def test_checking_a_list_of_points_does_not_walk_it(clock, row):
    def moves_a_number(points):
        points[-2:] = row([*points[-2], points[-1][0]]), row(points[-1][1:])
        return len(points)

    def changes_a_type(points):
        points[-1] = row(map(float, points[-1]))
        return len(points)

    op = hc.operator(name="points")(lambda points: len(points))
    op.algorithm(name="right")(lambda points: points.__len__())
    points = [row((n, n + 1)) for n in range(1000)]
    assert python_frames(op.tune, points).count("_parts") < 1000

    op.algorithm(moves_a_number), op.algorithm(changes_a_type)
    with pytest.warns(hc.HeurcacheWarning, match="it wrote to 'points'"):
        found = candidates(op.tune(points[:50]))
    assert {name for name in found if found[name].rejected} == {"moves_a_number", "changes_a_type"}
    assert points == [row((n, n + 1)) for n in range(1000)]


def test_short_lists_that_are_no_shapes_are_learnt_by_their_length(clock):
    op = hc.operator(name="total")(lambda items: clock.spend(0.003) or sum(items))
    op.algorithm(name="fast")(lambda items: clock.spend(0.0002) or sum(items))
    rng = random.Random(0)
    for _ in range(1000):
        op(rng.sample(range(10**6), rng.randrange(5, 25)))
    assert clock.now < 0.6


def test_arguments_that_are_dear_to_copy_are_seldom_checked(clock, monkeypatch):
    def copied(values, kept, copied=trials.copied):
        clock.spend(5e-4 + 1e-5 * values["x"].size)
        return copied(values, kept)

    monkeypatch.setattr(trials, "copied", copied)
    double = Doubler(clock, lambda x: 1e-7 * x.size, fast=lambda x: 1e-8 * x.size)
    assert loss(double, log_uniform(3000, seed=2)) < 8  # The reference alone takes 10.


def test_waits_for_the_interpreter_are_not_taken_for_an_algorithms_time(clock, store, monkeypatch):
    double = Doubler(clock, 0.001, fast=0.0002)
    for size in log_uniform(500):
        double.op(POOL[:size])
    calls, others = itertools.count(), []

    def interrupted(x):
        others.append(0.03 * (next(calls) % 20 == 0))
        return 0.0002 + others[-1]

    double.times["fast"] = interrupted
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    monkeypatch.setattr(time, "process_time", lambda: sum(others))
    monkeypatch.setattr(time, "thread_time", lambda: 0.0)
    monkeypatch.setattr(routes, "_since_surprise", threading.local())
    served = [double.served_by(POOL[:size]) for size in log_uniform(2000, seed=1)]
    assert served.count("reference") < 40
    stored = [o.seconds for record in open_store(str(store)).records() for o in record.outcomes]
    assert sum(seconds > 0.01 for seconds in stored) < 3
