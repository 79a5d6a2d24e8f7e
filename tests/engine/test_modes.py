"""What each mode does on a miss, and how guesses are made and upgraded."""

import logging

import numpy as np
import pytest

import heurcache as hc
from support import Doubler, ramp

X = ramp(8)


def test_auto_answers_a_new_problem_with_one_run_of_the_reference(clock):
    double = Doubler(clock)
    double.add("unchecked", 0.001, priority=5)
    assert double.served_by(X) == "reference"
    assert double.runs == {"reference": 1}
    assert double.op.explain(X).origin == "heuristic"


def test_auto_measures_once_calls_have_paid_for_it(clock):
    double = Doubler(clock, fast=0.001)
    for _ in range(1000):
        double.op(X)
    assert clock.now <= 1.5
    assert (double.last, double.op.explain(X).origin) == ("fast", "measured")
    assert double.op.cache_info() == (999, 1, 1, 1)


def test_auto_tunes_in_small_slices_and_near_a_tenth_of_the_time(clock):
    double = Doubler(clock, reference=0.01, **{f"a{i}": 0.0102 for i in range(10)})
    longest = 0
    for calls in range(1, 600):
        before = clock.now
        double.op(X)
        longest = max(longest, clock.now - before)
        assert clock.now <= 1.12 * 0.0102 * calls + 0.02
    assert clock.now > 1.03 * 0.01 * calls
    assert longest < 0.2


def test_auto_measures_nothing_for_a_few_calls(clock):
    double = Doubler(clock, fast=0.001)
    for size in range(101, 108):
        double.op(ramp(size))
    assert double.runs == {"reference": 7}


def test_tune_mode_measures_at_the_first_call_only(clock):
    hc.configure(mode="tune")
    double = Doubler(clock, fast=0.001)
    assert double.served_by(X) == "fast"
    double.runs.clear()
    double.op(X)
    assert double.runs == {"fast": 1}
    assert double.op.cache_info() == (1, 1, 1, 1)


def test_heuristic_mode_takes_the_highest_priority_else_the_reference(clock, store):
    hc.configure(mode="heuristic")
    double = Doubler(clock, fast=0.001)
    assert double.served_by(X) == "reference"
    double.add("low", 0.001, priority=1)
    double.add("high", 0.009, priority=2)
    assert double.served_by(X) == "high"
    assert double.op.tune(X).chosen in ("fast", "low")
    assert double.served_by(X) == "high"
    assert not store.exists()


def test_off_mode_always_runs_the_reference(clock):
    double = Doubler(clock, fast=0.001)
    double.op.tune(X)
    with hc.settings(mode="off"):
        assert double.served_by(X) == "reference"


def test_frozen_mode_reads_and_predicts_but_never_measures_or_writes(clock, store):
    Doubler(clock, fast=0.001).op.tune(X)
    before = store.read_bytes(), sorted(store.parent.iterdir())
    double = Doubler(clock, fast=0.001)
    with hc.settings(mode="frozen"):
        for _ in range(300):
            double.op(X), double.op(ramp(9))
        assert [double.op.explain(x).origin for x in (X, ramp(9))] == ["stored", "predicted"]
        with hc.settings(on_miss="error"):
            double.op(X)
            with pytest.raises(hc.PlanError, match=r"float32\[9\].*on_miss"):
                double.op(ramp(9))
    assert double.runs == {"fast": 601}
    assert (store.read_bytes(), sorted(store.parent.iterdir())) == before


def crossing(clock):
    """The reference wins below 1,000 elements, and `bulk` above."""
    return Doubler(clock, lambda x: 1e-6 * x.size, bulk=lambda x: 9e-4 + 1e-7 * x.size)


def test_a_new_process_predicts_from_the_store_on_both_sides_of_a_crossover(clock, store):
    measured = crossing(clock)
    for size in (5, 30, 200, 700, 2500, 20000, 400001):
        measured.op.tune(ramp(size))
    double = crossing(clock)
    served = [double.served_by(ramp(size)) for size in (5, 400, 1800, 300000)]
    assert served == ["reference", "reference", "bulk", "bulk"]
    assert sum(double.runs.values()) == 4
    assert double.op.explain(ramp(1800)).origin == "predicted"


def test_a_wrong_guess_is_upgraded_by_use(clock):
    double = Doubler(clock, odd=lambda x: 0.001 if x.size == 8 else 0.02)
    double.op.tune(X)
    assert double.served_by(ramp(9)) == "odd"
    for _ in range(400):
        double.op(ramp(9))
    assert (double.last, double.op.explain(ramp(9)).origin) == ("reference", "measured")


def test_a_prediction_only_suggests(clock):
    double = Doubler(clock)
    double.add("eights", 0.001, when=lambda x: x.size % 8 == 0, workspace=lambda x: x.size)
    double.op.tune(ramp(128))
    assert double.served_by(ramp(126)) == "reference"
    assert double.served_by(ramp(136)) == "eights"
    with hc.settings(workspace_limit=130):
        assert double.served_by(ramp(136)) == "reference"


def test_an_algorithm_that_failed_anywhere_or_never_passed_is_not_suggested(clock, store):
    def define(version):
        double = Doubler(clock)

        @double.op.algorithm(version=version)
        def shaky(x):
            return x * (3 if x.size == 1000 else 2)

        return double.op

    op = define(1)
    assert op.tune(X).chosen == op.tune(ramp(11)).chosen == "shaky"
    assert op.explain(ramp(9)).chosen == "shaky"
    assert define(2).explain(ramp(9)).chosen == "reference"
    with pytest.warns(hc.HeurcacheWarning):
        op.tune(ramp(1000))
    assert op.explain(ramp(9)).chosen == "reference"
    assert define(1).explain(ramp(9)).chosen == "reference"


def test_a_failed_check_withdraws_the_guesses_already_in_use(clock):
    double = Doubler(clock)
    double.op.algorithm(name="shaky")(lambda x: x * (3 if x.size == 10 else 2))
    double.op.tune(X), double.op.tune(ramp(11))
    assert double.op.explain(ramp(9)).chosen == "shaky"
    double.op(ramp(9))
    with pytest.warns(hc.HeurcacheWarning):
        double.op.tune(ramp(10))
    assert double.served_by(ramp(9)) == "reference"


def test_after_max_searches_the_nearest_measured_problem_lends_its_choice(clock):
    hc.configure(mode="tune", max_searches=2)
    double = crossing(clock)
    double.op(ramp(10)), double.op(ramp(100000))
    double.runs.clear()
    assert [double.served_by(ramp(size)) for size in (30, 40000)] == ["reference", "bulk"]
    assert sum(double.runs.values()) == 2
    assert double.op.explain(ramp(30)).origin == "predicted"
    assert double.op.cache_info().tunings == 2


@pytest.mark.parametrize("mode", ["auto", "tune"])
def test_an_ever_changing_integer_costs_one_warning_and_bounded_work(clock, mode):
    hc.configure(mode=mode, max_entries=100)

    @hc.operator
    def shift(x, step):
        return x + step

    shift.algorithm(name="other")(lambda x, step: step + x)
    with pytest.warns(hc.HeurcacheWarning, match=r"'step'.*key=") as caught:
        for step in range(1000):
            np.testing.assert_array_equal(shift(X, step), X + step)
    assert len(caught) == 1
    assert shift.cache_info().tunings <= 64
    assert shift.cache_info().size <= 100


def test_decisions_go_to_logging(clock, caplog):
    double = Doubler(clock, fast=0.001)
    with caplog.at_level(logging.DEBUG, "heurcache"), hc.settings(mode="tune"):
        double.op(X)
    assert "measured double(x=float32[8])" in caplog.text
    assert "chose fast (measured)" in caplog.text


def test_timings_from_another_thread_count_are_not_reused(clock, store):
    double = Doubler(clock, fast=0.001)
    with hc.settings(threads=2):
        double.op.tune(X)
    hc.cache_clear()
    for threads, origin in [(1, "heuristic"), (2, "stored")]:
        with hc.settings(threads=threads):
            assert double.op.explain(X).origin == origin
