"""Arguments and first calls that could make a check prove the wrong thing, or break the call."""

import itertools
import weakref

import numpy as np
import pytest

import heurcache as hc
from support import Doubler, candidates, ramp

X = ramp(4, 4)
MISSING = object()

pytestmark = pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")


def with_rival(clock, reference, rival, **options):
    """Return an operator whose reference is slow, so that the rival wins if it passes."""

    def slow(x, other=MISSING):
        clock.spend(0.004)
        return reference(x, other)

    op = hc.operator(name="awkward", **options)(slow)
    op.algorithm(name="rival")(rival)
    return op


def test_a_pass_on_one_axis_does_not_vouch_for_another(clock):
    op = with_rival(clock, np.cumsum, lambda x, other: np.cumsum(x, 1))
    assert op.tune(X, 1).chosen == "rival"
    np.testing.assert_array_equal(op(X, 0), np.cumsum(X, 0))


def test_a_guess_that_raises_is_checked_at_once_and_the_call_succeeds(clock):
    op = with_rival(clock, lambda x, _: x * 2, lambda x: (x.reshape(-1, 8) * 2).ravel())
    op.tune(ramp(128))
    np.testing.assert_array_equal(op(ramp(126)), ramp(126) * 2)
    assert "ValueError" in candidates(op.explain(ramp(126)))["rival"].rejected


def test_a_measured_winner_that_refuses_a_read_only_array_is_withdrawn(clock):
    op = with_rival(clock, lambda x, _: x * 2, lambda x: np.array(np.ctypeslib.as_ctypes(x)) * 2)
    assert op.tune(X).chosen == "rival"
    frozen = X.copy()
    frozen.flags.writeable = False
    np.testing.assert_array_equal(op(frozen), X * 2)
    assert op.explain(X).chosen == "reference"


@pytest.mark.parametrize("size", [9, 11], ids=["guessed", "measured"])
@pytest.mark.parametrize("declared", [True, False])
def test_a_call_does_not_run_again_on_a_half_written_input(clock, size, declared):
    def halves(x, out):
        out[:4] = 2 * x[:4]
        np.asarray_chkfinite(x)
        out[4:] = 2 * x[4:]

    @hc.operator
    def double(x, out=None):
        clock.spend(0.004)
        np.multiply(x, 2, x if out is None else out)

    def arguments(x):
        return (x, x) if declared else (x,)

    double.algorithm(name="halves")(lambda x, out: halves(x, x if out is None else out))
    double.tune(*arguments(ramp(8))), double.tune(*arguments(ramp(11)))
    x = ramp(size)
    x[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        double(*arguments(x))
    assert x[0] == 2
    assert double.explain(*arguments(x)).chosen == "reference"


def test_bad_input_to_a_recursive_operator_takes_few_calls(clock):
    calls = []

    def peel(x):
        calls.append(len(x))
        return op(x[1:]) + 1 if len(x) > 1 else float(np.asarray_chkfinite(x)[0])

    op = with_rival(clock, lambda x, _: peel(x), peel)
    x = ramp(12)
    with hc.settings(mode="tune"):
        for start in reversed(range(12)):
            op(x[start:])
        x[-1] = np.nan
        calls.clear()
        with pytest.raises(ValueError, match="NaN"):
            op(x)
    assert 12 <= len(calls) <= 12**2


def test_a_dead_proxy_that_the_call_never_touches_does_no_harm(clock):
    op = with_rival(clock, lambda x, _: x * 2, lambda x: x * 2)
    np.testing.assert_array_equal(op(X, {"owner": weakref.proxy(Node())}), X * 2)


@pytest.mark.parametrize("size", [9, 11])
def test_bad_input_raises_and_is_not_held_against_the_algorithm(clock, size):
    def root(x, other=None):
        if x.min() < 0:
            raise ValueError("negative")
        return np.sqrt(x)

    op = with_rival(clock, root, root)
    op.tune(ramp(8)), op.tune(ramp(11))
    with pytest.raises(ValueError, match="negative"):
        op(-ramp(size))
    assert op.explain(ramp(size)).chosen == "rival"


def test_a_scalar_beside_an_all_zero_array_is_no_evidence(clock):
    op = with_rival(clock, lambda x, _: (x * 2, len(x)), lambda x: (x * 7, len(x)))
    assert op.tune(0 * X).chosen == "reference"


def test_an_update_that_changes_nothing_is_no_evidence(clock):
    op = with_rival(clock, lambda y, x: np.add(y, x, y), lambda y, x: y, mutates="x")
    assert "changed nothing" in op.tune(X.copy(), 0 * X).note


def test_a_sentinel_is_not_copied(clock):
    op = with_rival(clock, lambda x, other: x * (2 if other is MISSING else 3), lambda x: x * 2)
    assert op.tune(X).chosen == "rival"


class Node:
    pass


def test_a_graph_of_objects_with_sets_and_object_keys_is_tuned(clock):
    nodes = [Node() for _ in range(30)]
    for node in nodes:
        node.neighbours = nodes[:12]
    nodes[0].listeners, nodes[0].weights = {Node(), Node()}, {Node(): 1, Node(): 2}
    op = with_rival(clock, lambda x, _: x * 2, lambda x: x + x)
    assert op.tune(X, nodes[0]).chosen == "rival"


def test_a_reference_that_differs_from_itself_is_not_tuned(clock):
    counter = itertools.count(1)
    op = with_rival(clock, lambda x, _: x * next(counter), lambda x: x)
    report = op.tune(X)
    assert (report.chosen, report.origin) == ("reference", "heuristic")
    assert "does not repeat" in report.note


def test_running_out_of_memory_does_not_repeat_an_effect(clock):
    def greedy(x, other):
        other.append(1)
        raise MemoryError

    log = []
    with pytest.raises(MemoryError):
        with_rival(clock, lambda x, log: log.append(1), greedy).using("rival")(X, log)
    assert log == [1]


def test_an_algorithm_that_loses_the_gradient_never_serves_a_tracked_tensor(clock):
    torch = pytest.importorskip("torch")
    hc.configure(mode="tune")
    op = with_rival(clock, lambda x, _: x * 2, lambda x: x.detach() * 2)
    x = torch.ones(3, requires_grad=True)
    assert op.tune(x.detach()).chosen == "rival"
    op(x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]
    step = with_rival(clock, lambda x, _: x.detach() - x.grad, lambda x: x.detach() - 2)
    assert step.tune(x).chosen == "rival"


def test_a_sparse_tensor_is_an_argument_like_any_other(clock):
    torch = pytest.importorskip("torch")
    hc.configure(mode="tune")
    op = with_rival(clock, lambda x, other: x * 2, lambda x: x + x)
    np.testing.assert_array_equal(op(X, torch.eye(2).to_sparse()), X * 2)
    assert op.explain(X, torch.eye(2).to_sparse()).origin == "measured"


def test_a_factory_of_operators_does_not_share_checks_between_its_products(clock, store):
    def make(power):
        op = hc.operator(name="power")(lambda x: (clock.spend(0.004), x**power)[1])
        op.algorithm(name="square")(lambda x: x * x)
        return op

    hc.configure(mode="tune")
    assert [make(power)(X)[0, 1] for power in (2, 3)] == [4, 8]


def test_editing_a_default_changes_the_version():
    op = hc.operator(name="defaults")(lambda x: x)
    for name, default in {"a": np.sin, "b": np.cos, "c": [1], "d": [5]}.items():
        op.algorithm(name=name)(lambda x, *, helper=default: x)
    algorithms = hc.registry.find("defaults", hc.KernelKey("cpu"))
    assert len({algorithm.version for algorithm in algorithms}) == 5


def test_a_rejected_algorithm_does_not_serve_by_priority(clock):
    double = Doubler(clock)
    double.op.algorithm(name="wrong", priority=1)(lambda x: x * 3)
    double.op.tune(X)
    with hc.settings(reproducible=True):
        assert double.served_by(X) == "reference"


def test_one_stall_does_not_put_off_tuning(clock):
    stalls = [0.15]  # It hits the first run on a trial's copy.
    double = Doubler(clock, lambda x: stalls.pop() if x is not X and stalls else 0.004, fast=0.001)
    for _ in range(200):
        double.op(X)
    assert not stalls
    assert double.last == "fast"


def test_an_algorithm_that_declined_the_first_values_is_offered_later_ones(clock):
    def picky(x):
        if x[0, 0] < 0:
            raise hc.Decline
        return 0.001

    hc.configure(mode="tune")
    double = Doubler(clock, picky=picky)
    assert [double.served_by(x) for x in (-X, X)] == ["reference", "picky"]


def test_a_larger_budget_takes_up_what_a_smaller_one_left(clock):
    hc.configure(mode="tune")
    double = Doubler(clock, slow=0.005, fast=0.001)
    with hc.settings(budget=0.001):
        assert double.served_by(X) == "reference"
    assert double.served_by(X) == "fast"


def test_two_counters_get_one_warning_that_names_both():
    op = hc.operator(name="counters")(lambda x, start, stop: x)
    with pytest.warns(hc.HeurcacheWarning, match="'start' and 'stop'") as caught:
        for step in range(200):
            op(X, step, step + 1)
    assert len(caught) == 1
