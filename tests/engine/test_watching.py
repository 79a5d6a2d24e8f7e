"""A measured problem's choice stays right, on an injected clock."""

import random

import pytest

import heurcache as hc
from heurcache.backends.cpu import contention
from support import Doubler, ramp

X = ramp(8)


def call(double, count):
    for _ in range(count):
        double.op(X)


@pytest.mark.parametrize("mode", ["auto", "tune"])
def test_watching_takes_about_a_hundredth_and_counts_as_no_tuning(clock, mode):
    hc.configure(mode=mode)
    double = Doubler(clock, fast=0.001, middling=0.002, hopeless=0.05)
    double.op.tune(X)
    start, double.runs = clock.now, double.runs - double.runs
    call(double, 20_000)
    assert 1.002 < (clock.now - start) / 20 < 1.012
    assert min(double.runs[name] for name in double.times) > 0
    assert double.op.cache_info().tunings == 1


def test_a_winner_that_becomes_slow_is_replaced(clock, store):
    double = Doubler(clock, fast=0.001)
    double.op.tune(X)
    call(double, 100)
    double.times["fast"] = 0.01
    call(double, 500)
    assert double.served_by(X) == "reference"
    assert double.op.cache_info().tunings == 1
    assert Doubler(clock, fast=0.001).op.explain(X).chosen == "reference"


def test_a_loser_that_was_unlucky_gets_another_look(clock):
    double = Doubler(clock, unlucky=0.01)
    double.op.tune(X)
    double.times["unlucky"] = 0.001
    call(double, 2000)
    assert double.served_by(X) == "unlucky"


def test_a_ranking_from_a_busy_machine_is_taken_again_once_it_is_quiet(clock, store, monkeypatch):
    monkeypatch.setattr(contention, "waited", lambda whole: clock.now / 2)
    rivals = {f"slow{n}": 0.008 for n in range(8)}
    busy = Doubler(clock, **rivals, threaded=0.1)
    assert busy.op.tune(X).chosen == "reference"
    double = Doubler(clock, **rivals, threaded=0.1)
    assert double.op.explain(X).origin == "stored"
    double.times["threaded"] = 0.001
    call(double, 1000)
    assert double.runs["threaded"] == 0
    monkeypatch.setattr(contention, "waited", lambda whole: 0.0)
    call(double, 1500)
    assert double.served_by(X) == "threaded"


def test_slow_candidates_do_not_keep_a_fast_one_from_its_turn(clock):
    double = Doubler(clock, 0.5, slow=0.5, slower=0.6, fast=0.001)
    with hc.settings(budget=0.2):
        assert double.op.tune(X).chosen == "fast"


def test_an_algorithm_that_the_budget_left_out_is_tried_later(clock):
    hc.configure(budget=0.02)
    double = Doubler(clock, **{f"slow{n}": 0.005 for n in range(4)}, fast=0.001)
    assert double.op.tune(X).chosen == "reference"
    call(double, 8000)
    assert double.served_by(X) == "fast"


def test_an_equal_algorithm_seldom_replaces_what_is_serving(clock):
    rng = random.Random(0)
    times = dict.fromkeys(("reference", "equal"), lambda x: rng.gauss(0.001, 0.00005))
    chosen = [Doubler(clock, **times).op.tune(X).chosen for _ in range(100)]
    assert chosen.count("reference") >= 95
