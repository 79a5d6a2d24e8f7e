"""A check vouches for the sizes and the family that it saw, and checks go on."""

import array
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import heurcache as hc
from support import Doubler, ramp

POOL = ramp(70_000)


def summing(clock, rival):
    def total(x):
        clock.spend(0.004)
        return x.sum(dtype=np.float64)

    op = hc.operator(name="total")(total)
    op.algorithm(name="rival")(rival)
    return op


def in_blocks(block):
    return lambda x: x[: len(x) // block * block].sum(dtype=np.float64)


@pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")
@pytest.mark.parametrize("mode", ["auto", "tune"])
@pytest.mark.parametrize(
    ("rival", "checked", "called"),
    [
        (in_blocks(2), [20_000], [20_001]),
        (in_blocks(2), [100, 30_000], range(101, 30_000, 300)),
        (in_blocks(16), [64, 4096, 160], range(72, 4000, 16)),
        (in_blocks(3), [21, 30_003], range(23, 30_000, 302)),
        (lambda x: x[len(x) // 2] * np.float64(len(x)), [11, 1003], range(12, 1000, 26)),
        (lambda x: x[: 1 << len(x).bit_length() - 1].sum(dtype=np.float64), [1, 4096], [3072]),
        (lambda x: x[:65_536].sum(dtype=np.float64), [11, 60_000], range(60_001, 70_000, 499)),
        (lambda x: x.sum(dtype=np.float64) * (len(x) > 8), [11, 101], range(1, 12)),
    ],
)
def test_an_algorithm_that_is_wrong_at_unchecked_sizes_serves_none_of_them(
    clock, mode, rival, checked, called
):
    op = summing(clock, rival)
    assert {op.tune(POOL[:size]).chosen for size in checked} == {"rival"}
    hc.configure(mode=mode, max_searches=len(checked) if mode == "tune" else None)
    for size in list(called) * 3:
        assert op(POOL[:size]) == size * (size + 1) // 2


def test_checks_on_squares_do_not_vouch_for_other_shapes(clock):
    op = summing(clock, lambda x: x[:, : len(x)].sum(dtype=np.float64))
    op.tune(ramp(11, 11)), op.tune(ramp(40, 40))
    assert op.explain(ramp(21, 21)).chosen == "rival"
    assert op.explain(ramp(21, 30)).chosen == "reference"


def test_checks_on_wide_arrays_do_not_vouch_for_tall_ones(clock):
    op = summing(clock, lambda x: x[: x.shape[1]].sum(dtype=np.float64))
    op.tune(ramp(11, 13)), op.tune(ramp(40, 46))
    assert op.explain(ramp(21, 30)).chosen == "rival"
    assert op.explain(ramp(30, 21)).chosen == "reference"


@pytest.mark.parametrize(
    ("checked", "other"),
    [
        (lambda n: ramp(n, 90)[:, :n], lambda n: ramp(n, 90)[:, : 2 * n : 2]),
        (lambda n: ramp(n, n, n).T, lambda n: ramp(n, n, n).swapaxes(0, 1)),
        (lambda n: ramp(n, n)[::-1], lambda n: ramp(n, n)[:, ::-1]),
        (lambda n: ramp(n, 90)[:, :n], lambda n: sliding_window_view(ramp(2 * n - 1), n)),
        (lambda n: np.broadcast_to(ramp(n), (n, n)), lambda n: np.broadcast_to(ramp(n, 1), (n, n))),
    ],
)
def test_the_order_of_strides_and_the_place_of_gaps_tell_families_apart(clock, checked, other):
    op = summing(clock, lambda x: x.sum(dtype=np.float64))
    op.tune(checked(11)), op.tune(checked(20))
    assert [op.explain(view(15)).chosen for view in (checked, other)] == ["rival", "reference"]
    op(checked(13)), op(checked(14))
    start = clock.now
    op(other(15))
    assert clock.now - start >= 0.004


def test_checks_on_one_typecode_do_not_vouch_for_another(clock):
    op = hc.operator(name="total")(lambda x: clock.spend(0.004) or sum(x))
    op.algorithm(name="rival")(lambda x: float(np.frombuffer(x).sum()))
    assert op.tune(array.array("d", range(10))).chosen == "rival"
    assert op(array.array("f", range(10))) == 45


def test_checks_on_one_kind_of_stride_do_not_vouch_for_another(clock):
    op = summing(clock, lambda x: x.sum(dtype=np.float64))
    op.tune(POOL[:22:2]), op.tune(POOL[:2000:2])
    views = POOL[:303:3], POOL[100::-1], POOL[:101], np.broadcast_to(POOL[0], 101)
    assert [op.explain(x).chosen for x in views] == ["rival", *["reference"] * 3]


@pytest.mark.parametrize("mode", ["auto", "frozen"])
def test_a_small_integer_must_have_passed_itself(clock, store, mode):
    op = hc.operator(name="along")(lambda x, axis: clock.spend(0.004) or x.cumsum(axis))
    op.algorithm(name="ends")(lambda x, axis: x.cumsum(axis and -1))
    op.tune(ramp(3, 3, 3), 0), op.tune(ramp(3, 3, 3), 2)
    hc.configure(mode=mode)
    assert op.explain(ramp(3, 3, 3), 1).chosen == "reference"


def test_a_call_outside_the_coverage_gets_the_references_result_and_widens_it(clock):
    op = summing(clock, lambda x: x.sum(dtype=np.float64) * (1 + 1e-12))
    op.tune(POOL[:101]), op.tune(POOL[:1000])
    assert op(POOL[:5000]) == 5000 * 5001 // 2
    assert op(POOL[:3000]) == 3000 * 3001 // 2 * (1 + 1e-12)


def test_a_failure_bars_its_own_family_in_every_process_and_no_other(clock, store):
    def define():
        return summing(clock, lambda x: x.sum(dtype=np.float64) + (x.dtype == np.int64))

    op = define()
    op.tune(POOL[:11]), op.tune(POOL[:100])
    with pytest.warns(hc.HeurcacheWarning):
        op.tune(ramp(50, dtype=np.int64))
    for each in (op, define()):
        assert each.explain(POOL[:50]).chosen == "rival"
        assert each.explain(ramp(50, dtype=np.int64)).chosen == "reference"


def magnitudes(x):
    return np.abs(x).sum(dtype=np.float64)


@pytest.mark.parametrize("spread", [1, 5000])
@pytest.mark.parametrize("mode", ["auto", "tune"])
def test_an_algorithm_that_is_wrong_on_later_values_is_withdrawn(clock, store, mode, spread):
    hc.configure(mode=mode, max_searches=2 if mode == "tune" and spread > 1 else None)
    op, other = (summing(clock, lambda x: clock.spend(0.001) or magnitudes(x)) for _ in range(2))
    op.tune(POOL[:101]), op.tune(POOL[: 101 + (spread | 1)])
    assert other(-POOL[:101]) > 0
    rng, wrong = random.Random(0), 0
    spread = min(spread, 3) if mode == "tune" else spread
    with pytest.warns(hc.HeurcacheWarning, match=r"rival is rejected: wrong.*not -") as caught:
        for _ in range(6000):
            wrong += op(-POOL[: 101 + rng.randrange(spread)]) > 0
    assert len(caught) == 1
    assert 0 < wrong < 5000
    assert op(-POOL[:101]) < 0
    assert [other(-POOL[:101]) for _ in range(100)][-1] < 0  # It stands for a running process.


def test_a_reference_that_varies_gets_no_algorithm_blamed(clock, recwarn):
    rng = np.random.default_rng(0)
    op = hc.operator(name="noise")(lambda x: clock.spend(0.01) or x + rng.random())
    op.algorithm(name="other")(lambda x: x + rng.random())
    for size in range(200, 100, -1):
        op(POOL[:size])
    assert not recwarn
    assert op.explain(POOL[:150]).chosen == "reference"


def test_checks_of_real_calls_change_their_arguments_once(clock):
    op = hc.operator(name="bump", mutates="x")(lambda x: clock.spend(0.01) or np.add(x, 1, x))
    op.algorithm(name="quick")(lambda x: np.add(x, 1, x))
    for size in random.Random(0).sample(range(100, 1000), 100):
        x = np.zeros(size)
        assert op(x) is x
        assert (x == 1).all()
    assert op.explain(np.zeros(501)).chosen == "quick"


def test_real_calls_are_not_checked_where_nothing_may_be_measured(clock, store):
    Doubler(clock, fast=0.001).op.tune(POOL[:8])
    for settings in ({"mode": "frozen"}, {"mode": "heuristic"}, {"reproducible": True}):
        double = Doubler(clock, fast=0.001)
        with hc.settings(**settings):
            for _ in range(3000):
                double.op(POOL[:8])
        assert list(double.runs.values()) == [3000]
