"""A real call of the reference serves as the standard for a check."""

import threading

import numpy as np
import pytest

import heurcache as hc
from heurcache.model.algorithm import Untunable
from heurcache.planner.choose import Chooser
from support import ramp


def live(op, *args, **kwargs):
    """Return the trials, the call's result, and a function from a candidate's name to its fault."""
    arguments = op._arguments(args, kwargs)
    task = op._task(arguments)[1]
    plans = {candidate.name: plan for candidate, plan in Chooser().eligible(task).items()}
    trials, result = op._definition.live_trials(task, arguments, plans["reference"].runner)
    return trials, result, lambda name: trials.check(plans[name])[1]


def test_the_reference_runs_once_and_the_caller_may_change_what_it_has(clock):
    @hc.operator(mutates="y")
    def add(y, x):
        clock.spend(0.5)
        y += x
        return y * 2

    add.algorithm(name="right")(lambda y, x: np.add(y, x, out=y) * 2)
    add.algorithm(name="forgetful")(lambda y, x: (y + x) * 2)
    y, x = ramp(5), ramp(5)
    trials, result, fault = live(add, y, x)
    assert clock.now == trials.reference_seconds == 0.5
    assert "y[0]" in fault("forgetful")
    np.testing.assert_array_equal([y * 2, result], [x * 4] * 2)
    y[:] = x[:] = result[:] = 0
    assert fault("right") is None


def test_a_skipped_output_is_found_though_the_callers_was_right_already():
    op = hc.operator(name="copy")(lambda x, out: np.copyto(out, x))
    op.algorithm(name="lazy")(lambda x, out: np.copyto(out[1:], x[1:]))
    assert "out[0]" in live(op, ramp(4), ramp(4))[2]("lazy")


def test_the_call_runs_whatever_the_arguments_and_its_error_propagates():
    op = hc.operator(name="inverse")(lambda x, lock=None: 1 / x)
    trials, result, _ = live(op, 2, threading.Lock())
    assert (type(trials), result) == (Untunable, 0.5)
    with pytest.raises(ZeroDivisionError):
        live(op, 0)


@pytest.fixture
def added(own_algorithms):
    return lambda name, function: hc.matmul.algorithm(name=name)(function)


def test_an_addition_to_a_built_in_is_checked_on_the_real_values(added):
    added("sound", lambda a, b: np.einsum("ij,jk", a, b))
    added("finite", lambda a, b: np.nan_to_num(a @ b))
    added("lazy", lambda a, b, out: np.copyto(out[1:], a[1:] @ b))
    a, b = np.random.default_rng(0).random((2, 9, 9), np.float32)
    fault = live(hc.matmul, a, b)[2]
    assert [bool(fault(name)) for name in ("sound", "finite", "lazy")] == [False, False, True]
    a[1, 1], a[2, 2] = np.nan, np.inf
    expected = np.einsum("ij,jk", a, b)
    _, result, fault = live(hc.matmul, a, b, out=a)
    assert (fault("sound"), bool(fault("finite"))) == (None, True)
    assert result is a
    np.testing.assert_allclose(a, expected, rtol=1e-5)


def test_sums_that_cancel_are_judged_by_their_terms(added):
    added("sound", lambda a, b: a[:, ::-1].copy() @ b[::-1].copy())
    a = np.random.default_rng(0).random((9, 64), np.float32) * 1000
    a -= a.mean(1, keepdims=True)
    assert live(hc.matmul, a, np.ones((64, 3), np.float32))[2]("sound") is None


def test_candidates_share_one_copy_of_large_arguments_until_one_writes_to_it():
    seen = []

    def total(x):
        seen.append(x)
        return x.sum()

    def raising(x):
        x[-1] = 0
        raise hc.Decline

    op = hc.operator(name="total")(lambda x: x.sum())
    op.algorithm(total)
    op.algorithm(raising)
    op.algorithm(name="sorting")(lambda x: x.sort() or x.sum())
    x = np.arange(50_001.0)[::-1].copy()
    for spoiler in ("sorting", "raising"):
        seen.clear()
        fault = live(op, x)[2]
        assert fault("total") is fault("total") is None
        assert seen[0] is seen[1] is not x
        if spoiler == "sorting":
            assert "it wrote to 'x'" in fault(spoiler)
        else:
            with pytest.raises(hc.Decline):
                fault(spoiler)
        assert fault("total") is None
        np.testing.assert_array_equal([seen[2], x], [np.arange(50_001.0)[::-1]] * 2)


@pytest.mark.parametrize("size", [5, 50_000])
def test_a_candidate_may_not_make_its_argument_read_only(size):
    op = hc.operator(name="total")(lambda x: x.sum())
    op.algorithm(name="freezing")(lambda x: x.setflags(write=False) or x.sum())
    assert "x.flags.writeable is False" in live(op, np.ones(size))[2]("freezing")


def test_a_large_argument_that_the_reference_changes_is_an_effect():
    op = hc.operator(name="total")(lambda x: x.sort() or x.sum())
    op.algorithm(name="plain")(lambda x: x.sum())
    assert "x[0]" in live(op, np.arange(50_001.0)[::-1].copy())[2]("plain")
