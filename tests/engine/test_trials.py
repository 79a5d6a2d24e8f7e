"""Trials leave the caller's data alone, and no wrong candidate wins."""

import dataclasses
import itertools
import threading

import numpy as np
import pytest

import heurcache as hc
from heurcache.model import machine
from support import Doubler, candidates, ramp, verdict

X = ramp(4, 6)


@pytest.fixture(autouse=True)
def tune_at_once(clean_slate):
    hc.configure(mode="tune")


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("order", [("lazy", "sound"), ("sound", "lazy")])
def test_an_algorithm_that_skips_a_row_of_out_is_rejected_with_one_warning(clock, order, dtype):
    @hc.operator
    def double(x, out):
        clock.spend(0.004)
        out[:] = 2 * x

    def lazy(x, out):
        out[:-1] = 2 * x[:-1]

    def sound(x, out):
        clock.spend(0.002)
        out[:] = x + x

    for name in order:
        double.algorithm({"lazy": lazy, "sound": sound}[name])
    x = ramp(4, 6, dtype=dtype)
    out = 2 * x  # Already right, which must not hide the fault.
    with pytest.warns(hc.HeurcacheWarning, match="lazy") as caught:
        double(x, out), double(x[:3], out[:3])
    assert len(caught) == 1
    report = double.explain(x, out)
    assert report.chosen == "sound"
    assert "out[3, 0]" in candidates(report)["lazy"].rejected


def test_a_skipped_element_of_a_boolean_out_is_found_whatever_its_value():
    def positive(x, out):
        out[:] = x > 0

    def lazy(x, out):
        out[:-1] = x[:-1] > 0

    for last in (-1, 1):
        assert verdict(positive, lazy, np.array([1, -1, last]), np.empty(3, bool))


@pytest.mark.parametrize("mode", ["tune", "auto"])
def test_an_update_in_place_happens_exactly_once_per_call(clock, mode):
    @hc.operator(mutates=["y"])
    def accumulate(y, x):
        clock.spend(0.002)
        y += x

    accumulate.algorithm(name="add")(lambda y, x: np.add(y, x, out=y).size and None)
    accumulate.algorithm(name="assign")(lambda y, x: y.__setitem__(..., y + x))
    y, x = np.zeros(5, np.float32), np.ones(5, np.float32)
    with hc.settings(mode=mode):
        for calls in range(1, 200):
            accumulate(y, x)
            assert (y == calls).all()
        assert accumulate.explain(y, x).origin == "measured"


def test_trials_keep_strides_alignment_and_aliasing():
    seen = set()

    def layout(y, x):
        offset = x.ctypes.data - y.ctypes.data
        seen.add((y.strides, x.strides, offset, y.ctypes.data % 64, x.flags.writeable))
        y += x

    base = ramp(8, 8)
    y, x = base[::2, 1::2], base[::-2, 1::2]
    x.flags.writeable = False
    assert verdict(layout, layout, y, x, mutates="y") is None
    np.testing.assert_array_equal(base, ramp(8, 8))
    layout(y, x)
    assert len(seen) == 1


def test_an_out_that_is_also_the_input_is_not_poisoned():
    x = ramp(5)
    wrong = verdict(lambda x, out: np.negative(x, out), lambda x, out: np.abs(x, out), x, x)
    assert "is 1.0, not -1.0" in wrong


def test_writing_to_an_undeclared_argument_is_rejected_and_the_caller_is_unharmed():
    def scribble(x):
        x *= 2
        return x.copy()

    x = X.copy()
    assert "'x', which is not in mutates" in verdict(lambda x: x * 2, scribble, x)
    np.testing.assert_array_equal(x, X)


def test_arguments_that_are_not_arrays_see_the_effect_once():
    @hc.operator(mutates=["log"])
    def draw(x, rng, log):
        log["calls"].append(1)
        return x + rng.random()

    draw.algorithm(name="same")(draw.__wrapped__)
    draw.algorithm(name="forgetful")(lambda x, rng, log: x + rng.random())
    rng, twin, log = np.random.default_rng(1), np.random.default_rng(1), {"calls": []}
    with pytest.warns(hc.HeurcacheWarning, match="forgetful"):
        np.testing.assert_array_equal(draw(X, rng, log), X + twin.random())
    assert log == {"calls": [1]}
    assert rng.random() == twin.random()
    assert candidates(draw.explain(X, rng, log))["same"].seconds


@dataclasses.dataclass
class Box:
    content: object


def spoil(x, index, value):
    x = x.copy()
    x[index] = value
    return x


NAN = spoil(X, (0, 0), np.nan)
BIG = np.array([2**62], np.int64)


@pytest.mark.parametrize(
    ("expected", "result", "fault"),
    [
        (X, X + 2e-3, None),
        (X, X + 3e-3, "result[0, 0]"),
        (X.astype("d"), X.astype("d") + 1e-8, None),
        (X.astype("d"), X.astype("d") + 1e-7, "result[0, 0]"),
        (X.astype("e"), X.astype("e") + 0.25, None),
        (BIG, BIG + 1, "result[0]"),
        (X, X.astype("d"), "dtype"),
        (X, X[:1], "shape"),
        (X, X.tolist(), "list"),
        (X, None, "None"),
        (X, NAN, "nan"),
        (NAN, X, "not nan"),
        (NAN, NAN + 1e-4, None),
        (spoil(X, 0, np.inf), spoil(X + 1, 0, np.inf), "result[1, 0]"),
        (spoil(X, 0, np.inf), spoil(X, 0, -np.inf), "-inf"),
        ((X, [1, {"k": X}]), (X, [1, {"k": X + 1e-4}]), None),
        ((X, [1, {"k": X}]), (X, [1, {"k": NAN}]), "result[1][1]['k'][0, 0]"),
        ((X, 1), (X,), "missing"),
        ({"a": X}, {"b": X}, "['a']"),
        (Box(X), Box(X + 1e-4), None),
        (Box(X), Box(X + 1), "content"),
        (1.0, 1.0 + 1e-12, None),
        ("text", "test", "'test'"),
    ],
)
def test_results_are_compared_element_by_element(expected, result, fault):
    rejected = verdict(lambda x: expected, lambda x: result, X)
    assert rejected is None if fault is None else fault in rejected


def test_tolerances_and_a_check_replace_the_default():
    assert verdict(lambda x: x, lambda x: x + 1, X, atol=1.5) is None
    assert verdict(lambda x: x, lambda x: x + 1, X, rtol=0.05) is None
    assert verdict(lambda x: x, lambda x: x + 1e-5, X, rtol=0)

    def same_items(result, expected):
        return sorted(result.flat) == sorted(expected.flat)

    assert verdict(lambda x: x, lambda x: x[::-1], X, check=same_items) is None
    assert "check=" in verdict(lambda x: x, lambda x: x + 1e-3, X, check=same_items)


def test_an_all_zero_result_proves_nothing_and_a_later_call_is_checked(clock):
    double = Doubler(clock)
    double.op.algorithm(name="zeros")(lambda x: np.zeros_like(x))
    zeros = np.zeros_like(X)
    assert double.served_by(zeros) == "reference"
    assert "all zeros" in double.op.explain(zeros).note
    with pytest.warns(hc.HeurcacheWarning, match="zeros"):
        assert double.served_by(X) == "reference"
    assert double.op.explain(X).origin == "measured"


def test_an_argument_that_cannot_be_copied_is_not_tuned_and_the_report_says_why():
    op = hc.operator(name="locked")(lambda x, lock: x * 2)
    op.algorithm(name="never")(lambda x, lock: pytest.fail("ran"))
    np.testing.assert_array_equal(op(X, threading.Lock()), X * 2)
    assert "'lock' cannot be copied" in str(op.explain(X, threading.Lock()))


def test_copies_that_would_not_fit_are_not_made(clock, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 100)
    double = Doubler(clock, fast=0.001)
    x = ramp(1000, 1000)
    assert double.served_by(x) == "reference"
    assert double.runs == {"reference": 1}
    assert "of memory" in double.op.explain(x).note


def test_an_algorithm_that_raises_is_rejected():
    assert "ZeroDivisionError" in verdict(lambda x: x, lambda x: 1 / 0, X)


def test_an_error_of_the_reference_reaches_the_caller_and_is_not_held_against_the_problem():
    @hc.operator
    def root(x):
        if (x < 0).any():
            raise ValueError("negative")
        return np.sqrt(x)

    root.algorithm(name="power")(lambda x: x**0.5)
    with pytest.raises(ValueError, match="negative"):
        root(-X)
    root(X)
    assert root.explain(X).origin == "measured"


def test_an_interrupt_propagates_and_the_next_call_works(clock):
    def interrupted(x):
        if double.runs["fast"] == 2:
            raise KeyboardInterrupt
        return 0.001

    double = Doubler(clock, fast=interrupted)
    with pytest.raises(KeyboardInterrupt):
        double.op(X)
    assert double.served_by(X) == "fast"


def test_a_declined_call_is_served_by_the_next_best_and_the_choice_stays(clock):
    def picky(x):
        if np.isnan(x).any():
            raise hc.Decline
        return 0.001

    double = Doubler(clock, picky=picky, second=0.002)
    assert [double.served_by(x) for x in (X, NAN, X)] == ["picky", "second", "picky"]
    np.testing.assert_array_equal(double.op.using("picky")(NAN), NAN * 2)


def test_an_algorithm_whose_bits_vary_loses_its_claim(clock):
    double = Doubler(clock)
    jitter = itertools.cycle(np.linspace(0, 1e-3, 100, dtype=np.float32))
    double.op.algorithm(name="racy", priority=1)(lambda x: x * 2 + next(jitter))
    with hc.settings(reproducible=True):
        assert double.op.explain(X).chosen == "racy"
        double.op(X)
    assert double.op.tune(X).chosen == "racy"
    with hc.settings(reproducible=True):
        assert double.served_by(X) == "reference"
        assert "not reproducible" in candidates(double.op.explain(X))["racy"].rejected


def test_pytorch_tensors_are_copied_and_compared_as_tensors():
    torch = pytest.importorskip("torch")
    y, x = torch.zeros(3, 4).t(), torch.ones(4, 3, dtype=torch.bfloat16)

    def add(y, x):
        assert (type(y), y.stride(), x.dtype) == (torch.Tensor, (1, 4), torch.bfloat16)
        y += x

    assert verdict(add, add, y, x, mutates="y") is None
    assert "y[0, 0]" in verdict(add, lambda y, x: None, y, x, mutates="y")
    assert not y.any()
