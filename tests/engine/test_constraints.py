"""Constraints, pins, sub-operators and the dispatch table."""

import json

import numpy as np
import pytest

import heurcache as hc
from support import Doubler, candidates, ramp

X = ramp(8)


def test_each_call_obeys_its_own_settings_without_measuring_again(clock):
    double = Doubler(clock)
    double.add("greedy", 0.001, workspace=lambda x: 100 * x.size, reproducible=False)
    double.add("frugal", 0.002, priority=1, batch_invariant=True)
    hc.configure(mode="tune")
    assert double.served_by(X) == "greedy"
    double.runs.clear()
    for constraint in ({"workspace_limit": 799}, {"reproducible": True}, {"batch_invariant": True}):
        with hc.settings(**constraint):
            assert double.served_by(X) == "frugal"
    assert double.served_by(X) == "greedy"
    assert double.runs == {"frugal": 3, "greedy": 1}


def test_lifting_a_limit_measures_only_what_it_had_kept_out(clock):
    double = Doubler(clock, frugal=0.002)
    double.add("greedy", 0.001, workspace=800)
    with hc.settings(mode="tune", workspace_limit=0):
        assert double.served_by(X) == "frugal"
    double.runs.clear()
    with hc.settings(mode="tune"):
        assert double.served_by(X) == "greedy"
    assert double.runs["frugal"] == 0


def test_each_refusal_has_its_own_reason(clock):
    double = Doubler(clock)
    cases = {
        "when=": {"when": lambda x: x.ndim == 2},
        "raised IndexError": {"when": lambda x: x.shape[1]},
        "at least 800 bytes": {"workspace": 800},
        "not reproducible": {"reproducible": False},
        "cuda backend": {"backend": "cuda"},
        "channels_last layout": {"layout": "channels_last"},
        "dtype float64, not float32": {"dtypes": [np.float64]},
    }
    for number, options in enumerate(cases.values()):
        double.add(f"a{number}", 0.001, **options)
    with hc.settings(workspace_limit=10, reproducible=True):
        assert double.op.algorithms(X) == ["reference"]
        report = candidates(double.op.explain(X))
        for number, reason in enumerate(cases):
            assert reason in report[f"a{number}"].rejected
            with pytest.raises(hc.NoAlgorithmError, match=reason):
                double.op.using(f"a{number}")(X)
    with pytest.raises(hc.NoAlgorithmError, match=r"no algorithm 'typo'.*a0"):
        double.op.using("typo")(X)


def test_a_space_names_its_points_and_feeds_callbacks_and_scratch():
    op = hc.operator(name="tiles")(lambda x: 0)

    @op.algorithm(
        space={"tile": [4, 16]},
        when=lambda x, tile: tile <= x.size,
        workspace=lambda x, tile: tile * 8,
    )
    def blocked(x, *, tile, scratch):
        return tile, scratch.nbytes

    assert op.algorithms(ramp(16)) == ["reference", "blocked[tile=4]", "blocked[tile=16]"]
    assert op.algorithms(X) == ["reference", "blocked[tile=4]"]
    assert op.using("blocked[tile=16]")(ramp(16)) == (16, 128)
    assert op.using("blocked")(X) == (4, 32)


def test_callbacks_receive_only_what_the_key_holds():
    seen = []
    op = hc.operator(name="held", key={"skip": None, "m": len})(lambda x, n, f, skip, m: 0)
    op.algorithm(name="spy", when=lambda *values: seen.append(values))(op.__wrapped__)
    op.algorithms(ramp(2, 3).T, (1, "a"), 0.5, 7, "abc")
    spec, *rest = seen[0]
    assert rest == [(1, "a"), float, None, 3]
    assert (spec.shape, spec.strides, spec.dtype) == ((3, 2), (4, 12), np.float32)
    assert (spec.ndim, spec.size, spec.device, spec.contiguous) == (2, 6, "cpu", False)


def nested(clock, name="outer"):
    inner = Doubler(clock, name="inner")
    inner.add("greedy", 0.001, workspace=100)
    inner.add("frugal", 0.002, workspace=10)

    @hc.operator(name=name)
    def outer(x):
        clock.spend(0.0035)
        return x * 2

    @outer.algorithm(workspace=50, children=lambda x: [inner.op.problem(x)])
    def delegate(x):
        return inner.op(x)

    return outer, inner


def test_a_tree_is_measured_from_below_printed_and_stored(clock, store):
    outer, inner = nested(clock)
    report = outer.tune(X)
    assert (report.path, report.children[0].origin) == ("delegate/greedy", "measured")
    assert candidates(report)["delegate"].workspace == 150
    assert "inner(x=float32[8])" in str(report)
    assert inner.op.cache_info().tunings == 1

    outer, inner = nested(clock)
    report = outer.explain(X)
    assert (report.path, report.origin, report.children[0].origin) == (
        "delegate/greedy",
        "stored",
        "stored",
    )
    outer(X)
    assert inner.runs == {"greedy": 1}


def test_children_get_what_the_parent_leaves_of_the_limit(clock):
    outer, inner = nested(clock)
    outer.tune(X)
    with hc.settings(workspace_limit=149):
        outer(X)
        assert inner.last == "frugal"
        assert inner.served_by(X) == "greedy"
        with pytest.raises(hc.NoAlgorithmError, match="at least 150 bytes"):
            outer.using("delegate/greedy")(X)


def test_a_childs_search_leaves_its_parents_budget_whole(clock):
    hc.configure(budget=0.02)
    inner = hc.operator(name="inner")(lambda x: x * 2)
    inner.algorithm(name="slow")(lambda x: clock.spend(0.012) or x * 2)
    outer = Doubler(clock, 0.002, name="outer")
    outer.op.algorithm(name="delegate", children=lambda x: [inner.problem(x)])(
        lambda x: clock.spend(0.001) or inner(x)
    )
    outer.add("last", 0.0001)
    assert outer.op.tune(X).chosen == "last"


def test_a_path_pins_the_sub_operator_for_that_call_alone(clock):
    outer, inner = nested(clock)
    outer.tune(X)
    outer.using("delegate/frugal")(X)
    assert inner.last == "frugal"
    assert inner.served_by(X) == "greedy"
    with pytest.raises(hc.NoAlgorithmError, match="no algorithm 'typo'"):
        outer.using("delegate/typo")(X)


def test_a_path_pins_several_sub_operators(clock):
    outer, inner = nested(clock)
    served = []

    @outer.algorithm(children=lambda x: [inner.op.problem(x), inner.op.problem(ramp(3))])
    def both(x):
        served.extend([inner.served_by(x), inner.served_by(ramp(3))])

    pinned = outer.using("both/(frugal,greedy)")
    pinned(X)
    assert served == ["frugal", "greedy"]
    assert pinned.explain(X).path == "both/(frugal,greedy)"


def test_recursion_on_smaller_problems_works_and_a_cycle_is_an_error():
    total = hc.operator(name="total")(lambda x: x.sum())

    def halves(x):
        return [total.problem(hc.TensorSpec((x.size // 2,), x.dtype))]

    @total.algorithm(when=lambda x: x.size > 4, children=halves, priority=1)
    def split(x):
        return total(x[: x.size // 2]) + total(x[x.size // 2 :])

    with hc.settings(mode="heuristic"):
        assert total.explain(ramp(16)).path == "split/split/reference"
    with hc.settings(mode="tune"):
        assert total(ramp(16)) == 136
    total.algorithm(name="again", children=lambda x: [total.problem(x)])(lambda x: total(x))
    with pytest.raises(hc.PlanError, match="cycle: total -> total"):
        total(X)


@pytest.fixture
def table(clock):
    double = Doubler(clock, name="table")
    double.add("dense", 0.001, backend="cpu", layout="contiguous", dtypes=["float32"])
    double.add("device", 0.001, backend="cuda", layout="contiguous", dtypes=["float32"])
    double.add("library", 0.001, backend="cuda_vendor", dtypes=["float32"])
    return double


def found(*key):
    return [algorithm.name for algorithm in hc.registry.find("table", hc.KernelKey(*key))]


def test_look_up_goes_from_vendor_to_plain_and_from_exact_layout_to_any(table):
    assert found("cpu", "contiguous", "float32") == ["dense"]
    assert found("cpu", "channels_last", "float32") == ["reference"]
    assert found("cpu", "contiguous", "float64") == ["reference"]
    assert found("cuda", "contiguous", "float32") == ["library"]
    with hc.settings(vendor=False):
        assert found("cuda", "contiguous", "float32") == ["device"]
    assert table.op.algorithms(X) == ["dense", "reference"]
    assert table.op.algorithms(X[::2]) == ["reference"]


def test_find_select_and_has_agree_and_a_failure_lists_what_is_registered(table):
    key = hc.KernelKey("cpu", "contiguous", np.float32)
    assert hc.registry.select("table", key) == hc.registry.find("table", key)
    assert hc.registry.has("table", key)
    assert not hc.registry.has("absent", key)
    assert hc.registry.find("absent", key) == []
    with pytest.raises(hc.NoAlgorithmError, match=r"(?s)registered: .*table"):
        hc.registry.select("absent", key)
    assert [a.name for a in hc.registry.kernels("table")[key]] == ["dense"]


def test_kernel_keys_are_checked_and_distinct_in_32_bits():
    keys = [
        hc.KernelKey(backend, layout, dtype)
        for backend in ("cpu", "cuda", "cuda_vendor", "rocm_vendor")
        for layout in ("any", "contiguous", "channels_last")
        for dtype in (None, "float32", ">f4", "int8", "U3")
    ]
    assert len({key.packed for key in keys}) == len(keys)
    assert max(key.packed for key in keys) < 2**32
    with pytest.raises(ValueError, match=r"layout is 'NHWC'.*channels_last"):
        hc.KernelKey("cpu", "NHWC", "float32")
    with pytest.raises(TypeError, match="dtype"):
        hc.KernelKey("cpu", "any", "floaty")


def test_the_table_is_valid_json_for_any_name():
    name = 'quo"te\\ \n\u2603'
    hc.operator(name=name)(lambda x, out, k=1: x)
    entry = json.loads(hc.registry.to_json())[name]
    assert entry["signature"] == {"inputs": ["x"], "outputs": ["out"], "attributes": ["k"]}
    assert entry["kernels"][0]["name"] == "reference"
