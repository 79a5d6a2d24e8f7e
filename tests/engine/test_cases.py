"""Authors state the hard inputs, and test their algorithms on them."""

import numpy as np
import pytest

import heurcache as hc
from support import candidates, ramp

TIES = np.array([2.0, 2.0, 1.0])


def top_with(cases, clock):
    @hc.operator(cases=cases)
    def top(a, k=1):
        clock.spend(0.01)
        return np.sort(a)[::-1][:k].copy()

    top.algorithm(name="distinct", priority=2)(lambda a, k: np.unique(a)[::-1][:k].copy())
    top.algorithm(name="sound", priority=1)(lambda a, k: clock.spend(0.001) or -np.sort(-a)[:k])
    return top


@pytest.mark.parametrize("mode", ["auto", "tune", "heuristic", "frozen"])
@pytest.mark.parametrize("cases", [[(TIES, 2)], lambda: iter([(TIES, 2)])], ids=["list", "made"])
def test_an_algorithm_that_fails_a_case_serves_nothing(clock, mode, cases):
    top = top_with(cases, clock)
    hc.configure(mode=mode)
    with pytest.warns(hc.HeurcacheWarning, match=r"distinct is rejected: on cases\[0\]") as caught:
        top(ramp(9), 3), top(ramp(8), 3)
        assert top.algorithms(ramp(9), 3) == ["reference", "sound"]
    assert len(caught) == 1
    assert "cases[0]" in candidates(top.explain(ramp(9), 3))["distinct"].rejected


def test_nor_does_it_serve_new_sizes_by_the_authors_own_rule():
    op = hc.operator(name="ruled", heuristic=lambda a: "distinct", cases=[(TIES,)])(
        lambda a: np.sort(a)
    )
    op.algorithm(name="distinct")(lambda a: np.unique(a))
    with pytest.warns(hc.HeurcacheWarning, match="distinct is rejected"):
        assert all(len(op(np.ones(size))) == size for size in range(2, 60))


def test_a_case_that_an_algorithm_refuses_or_declines_is_not_held_against_it():
    def declining(a):
        if not a.size:
            raise hc.Decline
        return a.max()

    op = hc.operator(name="most", cases=[(np.empty(0),)])(lambda a: a.max(initial=0))
    op.algorithm(name="refusing", when=lambda a: a.size)(lambda a: a.max())
    op.algorithm(declining)
    assert op.algorithms(ramp(3)) == ["reference", "refusing", "declining"]


def test_an_algorithm_must_raise_on_a_case_where_the_reference_does():
    op = hc.operator(name="most", cases=[(np.empty(0),)])(lambda a: a.max())
    op.algorithm(name="strict")(lambda a: np.sort(a)[-1])
    op.algorithm(name="lenient")(lambda a: a.max(initial=0))
    with pytest.raises(hc.VerificationError, match=r"1 mismatch .*\n  lenient: .* ValueError"):
        op.verify()


def test_cases_give_evidence_where_the_usual_result_is_false(clock):
    @hc.operator(cases=[(np.array([1, np.nan]),)])
    def has_nan(a):
        clock.spend(0.01)
        return bool(np.isnan(a).any())

    has_nan.algorithm(name="by_sum")(lambda a: clock.spend(0.001) or bool(np.isnan(a.sum())))
    has_nan.algorithm(name="never")(lambda a: False)
    has_nan.algorithm(name="untried", when=lambda a: a.size > 2)(lambda a: False)
    with pytest.warns(hc.HeurcacheWarning, match="never"):
        assert has_nan.tune(ramp(9, dtype=float)).chosen == "by_sum"


def test_verify_lists_every_mismatch_and_stores_nothing(clock, store):
    top = top_with([(TIES, 2), (TIES, 1)], clock)
    top.algorithm(name="broken")(lambda a: 1 / 0)
    with pytest.raises(AssertionError) as caught:
        top.verify(np.ones(4), k=2)
    lines = [line.split(",")[0].strip() for line in str(caught.value).splitlines()[1:]]
    assert lines == [
        *("distinct: on the arguments", "distinct: on cases[0]"),
        *("broken: on the arguments", "broken: on cases[0]", "broken: on cases[1]"),
    ]
    assert not store.exists()
    assert top.cache_info().tunings == 0


def test_verify_leaves_the_arguments_alone_and_judges_a_result_of_zeros():
    op = hc.operator(name="clear", mutates="a")(lambda a: a.fill(0))
    op.algorithm(name="sound")(lambda a: a.__imul__(0) is None or None)
    a = ramp(4)
    op.verify(a)
    op.algorithm(name="lazy")(lambda a: a[1:].fill(0))
    with pytest.raises(hc.VerificationError, match="lazy"):
        op.verify(a)
    np.testing.assert_array_equal(a, ramp(4))


def test_verify_works_on_built_in_operators(own_algorithms):
    x, w = np.random.default_rng(0).standard_normal((2, 4, 4, 9, 9), np.float32)
    w = w[..., :3, :3]
    hc.conv2d.verify(x, w, padding=1)
    hc.matmul.verify(x, x)
    hc.matmul.verify(x[0, 0, 0], x[0, 0, 0])
    hc.matmul.algorithm(name="swapped")(lambda a, b: b @ a)
    hc.conv_bias.algorithm(name="ones")(lambda out: out.fill(1))
    with pytest.raises(hc.VerificationError, match="swapped"):
        hc.matmul.verify(x, x + 1)
    with pytest.raises(hc.VerificationError, match="default/ones"):
        hc.conv2d.verify(x, w)


@pytest.mark.parametrize("cases", [[TIES], [(TIES, 1, 2)], 5, (TIES, 2)])
def test_cases_that_are_not_tuples_of_arguments_are_refused(clock, cases):
    with pytest.raises(hc.ArgumentError, match=r"cases\[0\]"):
        top_with(cases, clock)


def test_calls_go_on_when_the_cases_cannot_be_made(clock):
    top = top_with(lambda: 1 / 0, clock)
    with hc.settings(mode="heuristic"), pytest.warns(hc.HeurcacheWarning, match="ZeroDivision"):
        assert top(TIES, 2).tolist() == [2, 2]
