"""A check vouches for the arrays that it saw inside dicts, lists and other objects."""

import logging
from collections import deque
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import heurcache as hc
from support import ramp


@dataclass(slots=True)
class Slotted:
    x: object


class Model:
    def __init__(self, x):
        self.log, self.me, self.parts = logging.getLogger("model"), self, {"layers": [{"x": x}]}


class Batch(dict):
    def __init__(self, x=None):
        self.x = x


HOLDERS = {
    "dict's attribute": (Batch, lambda held: held.x),
    "partial": (lambda x: partial(np.add, x), lambda held: held.args[0]),
    "array of objects": (lambda x: np.array([None, x], object), lambda held: held[1]),
    "dict": (lambda x: {"x": x, "scale": 2.0}, lambda held: held["x"]),
    "object": (lambda x: SimpleNamespace(x=x), lambda held: held.x),
    "slots": (Slotted, lambda held: held.x),
    "nested": (Model, lambda held: held.parts["layers"][0]["x"]),
    "in a tuple": (lambda x: (1, {7: x}), lambda held: held[1][7]),
    "long list": (lambda x: [ramp(2)] * 20 + [x] * 20, lambda held: held[20]),
    "deque": (lambda x: deque([x]), lambda held: held[0]),
}


def exact(x):
    return x.sum(dtype=np.float64)


def summing(clock, take, rival=exact, **options):
    """Return an operator whose rival has no cost, and a list that names what has run."""
    ran = []

    def total(held):
        clock.spend(0.004)
        ran.append("reference")
        return exact(take(held))

    def fast(held):
        clock.spend(0.0001)
        ran.append("fast")
        return rival(take(held))

    op = hc.operator(name="total", version=1, **options)(total)
    op.algorithm(version=1)(fast)
    return op, ran


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("rival", "hard"),
    [
        (lambda x: exact(x[: len(x) // 2 * 2]), ramp(201)),
        (lambda x: exact(x[:200]), ramp(400)),
        (lambda x: exact(x) * (x.dtype != np.int16), ramp(200).astype(np.int16)),
        (lambda x: exact(x) * x.flags.contiguous, ramp(400)[::2]),
        (lambda x: exact(x) * (x.ndim == 1), ramp(200, 1)),
    ],
    ids=["tail", "longer", "dtype", "strides", "rank"],
)
def test_a_held_array_unlike_those_checked_gets_the_right_result(clock, holder, rival, hard):
    make, take = HOLDERS[holder]
    op, ran = summing(clock, take, rival)
    assert op.tune(make(ramp(200))).chosen == "fast"
    ran.clear()
    assert op(make(ramp(200))) == 20_100
    assert ran == ["fast"]
    with pytest.warns(hc.HeurcacheWarning, match="fast is rejected"):
        assert [op(make(hard)) for _ in range(3)] == [exact(hard)] * 3


def chain(x):
    for _ in range(50):
        x = SimpleNamespace(next=x)
    return x


def end_of(held):
    return end_of(held.next) if isinstance(held, SimpleNamespace) else held


FAR = {
    "long list": (lambda x: [ramp(2)] * 150 + [x], lambda held: held[-1]),
    "after numbers": (lambda x: [0.5] * 150 + [x], lambda held: held[-1]),
    "large dict": (lambda x: {**dict.fromkeys(range(500)), "x": x}, lambda held: held["x"]),
    "deque": (lambda x: deque([*range(150), x]), lambda held: held[-1]),
    "objects": (lambda x: np.array([*[None] * 150, x], object), lambda held: held[-1]),
    "many holders": (lambda x: [Slotted(each) for each in [*range(50), x]], lambda h: h[-1].x),
    "buried": (lambda x: [0.5] * 7 + [x] + [0.5] * 150, lambda held: held[7]),
    "buried in a dict": (lambda x: dict(enumerate([0, x, *range(150)])), lambda held: held[1]),
    "buried in a row": (lambda x: [(0, 0), (0, x), *[(0, 0)] * 150], lambda held: held[1][1]),
    "deep": (chain, end_of),
}


@pytest.mark.parametrize("holder", FAR)
def test_no_held_array_is_too_far_to_count(clock, holder):
    make, take = FAR[holder]
    op, ran = summing(clock, take, lambda x: exact(x[:200]))
    assert op.tune(make(ramp(200))).chosen == "fast"
    ran.clear()
    assert (op(make(ramp(200))), ran) == (20_100, ["fast"])
    with pytest.warns(hc.HeurcacheWarning, match="fast is rejected"):
        assert op(make(ramp(400))) == 80_200


@pytest.mark.parametrize(("seconds", "served_by"), [(0.01, "fast"), (0.0001, "reference")])
def test_a_long_search_must_be_cheap_beside_the_reference(clock, caplog, seconds, served_by):
    caplog.set_level(logging.INFO, "heurcache")
    ran, rows = [], [ramp(2)] * 300
    op = hc.operator(name="count", version=1)(
        lambda items: clock.spend(seconds) or ran.append("reference") or len(items)
    )
    op.algorithm(name="fast", version=1)(lambda items: ran.append("fast") or len(items))
    assert op.tune(rows).chosen == "fast"
    ran.clear()
    assert (op(rows), ran[0]) == (300, served_by)
    assert ("too much to search" in caplog.text) == (served_by == "reference")


@pytest.mark.parametrize(
    "make",
    [
        list,
        deque,
        dict.fromkeys,
        lambda numbers: {"words": {str(i): b"word" for i in numbers}},
        lambda numbers: {i: [i] for i in numbers},
        lambda numbers: [(i, 0.5) for i in numbers],
        lambda numbers: [{"id": i} for i in numbers],
        lambda numbers: [*map(Slotted, numbers)],
    ],
)
def test_plain_data_needs_no_search(clock, make):
    ran, data = [], make(range(100))
    op = hc.operator(name="count", version=1)(lambda items: clock.spend(0.0001) or len(items))
    op.algorithm(name="fast", version=1)(lambda items: ran.append("fast") or len(items))
    assert op.tune(data).chosen == "fast"
    ran.clear()
    assert (op(data), ran) == (len(data), ["fast"])
    steps = [hc._core.HeldSearch().for_check((make(range(n)),), (0,))[0] for n in (100, 1000)]
    assert steps[0] == steps[1]


def test_a_check_that_finds_a_buried_array_ends_the_skipping(clock):
    op, _ = summing(clock, lambda held: np.asarray(held[7]), lambda x: exact(x.ravel()[:200]))
    make = FAR["buried"][0]
    assert op.tune(make(1.5)).chosen == "fast"
    op.tune(make(ramp(200)))
    with pytest.warns(hc.HeurcacheWarning, match="fast is rejected"):
        assert op(make(ramp(201))) == 20_301


def test_pytorchs_state_counts_for_a_tensor_that_the_key_does_not_reach(clock):
    torch = pytest.importorskip("torch")
    op = hc.operator(name="far")(lambda held: clock.spend(0.01) or end_of(held) @ end_of(held))
    op.algorithm(name="sums")(
        lambda held: (end_of(held).data[..., None] * end_of(held).data).sum(1)
    )
    x = torch.ones(3, 3)
    assert op.tune(chain(x)).chosen == "sums"
    with torch.autocast("cpu"):
        assert op(chain(x)).dtype == torch.bfloat16
    with torch.no_grad():
        op(chain(x.requires_grad_()))
    with pytest.warns(hc.HeurcacheWarning, match="gradient"):
        assert op(chain(x)).requires_grad


def test_a_stored_verdict_does_not_speak_of_held_arrays(clock, store):
    op, _ = summing(clock, lambda held: held["x"], lambda x: exact(x[:200]))
    op.tune({"x": ramp(200)})
    hc.cache_clear()
    with pytest.warns(hc.HeurcacheWarning, match="fast is rejected"):
        assert op({"x": ramp(201)}) == 20_301
    hc.cache_clear()
    assert op.explain({"x": ramp(200)}).chosen == "reference"


def test_a_new_process_finds_a_buried_array_at_once(clock, store):
    make, take = FAR["buried"]
    summing(clock, take, lambda x: exact(x[:200]))[0].tune(make(ramp(200)))
    hc.cache_clear()
    op, _ = summing(clock, take, lambda x: exact(x[:200]))
    with pytest.warns(hc.HeurcacheWarning, match="fast is rejected"):
        assert op(make(ramp(201))) == 20_301


def test_a_short_list_that_counts_by_length_is_searched_too(clock):
    op, _ = summing(clock, lambda held: held[1], lambda x: exact(x[:200]))
    hc.configure(mode="heuristic")
    for size in range(2, 40):
        op([ramp(size)] * (2 if size > 2 else 40))
    hc.configure(mode="auto")
    assert "<list[2]" in repr(op.problem([ramp(9), ramp(200)]))
    assert op.tune([ramp(9), ramp(200)]).chosen == "fast"
    with pytest.warns(hc.HeurcacheWarning, match="fast is rejected"):
        assert op([ramp(9), ramp(201)]) == 20_301


@pytest.mark.parametrize("kind", [list, bytes])
def test_the_length_of_other_data_in_a_dict_counts(clock, kind):
    op, _ = summing(clock, lambda held: np.array([*held["x"]]), lambda x: exact(x[:200]))
    assert op.tune({"x": kind(range(200))}).chosen == "fast"
    with pytest.warns(hc.HeurcacheWarning, match="fast is rejected"):
        assert op({"x": kind(range(201))}) == 20_100


def test_a_pass_on_one_array_under_two_names_does_not_vouch_for_two(clock):
    op, _ = summing(clock, lambda held: np.stack([*held.values()]), lambda x: 2 * exact(x[0]))
    x = ramp(4)
    assert op.tune({"x": x, "y": x}).chosen == "fast"
    with pytest.warns(hc.HeurcacheWarning, match="fast is rejected"):
        assert op({"x": x, "y": 2 * x}) == 30


def test_a_log_of_numbers_does_not_keep_an_algorithm_from_serving(clock):
    op, ran = summing(clock, lambda held: held.x)
    held = SimpleNamespace(x=ramp(9), losses=[], name="")
    op.tune(held)
    ran.clear()
    for _ in range(5):
        held.losses += [0.5] * 40
        op(held)
    assert ran == ["fast"] * 5


def test_the_dtypes_of_a_data_frame_count(clock):
    pd = pytest.importorskip("pandas")
    op, _ = summing(clock, lambda table: table["x"].to_numpy(), lambda x: exact(x.astype(int)))
    assert op.tune(pd.DataFrame({"x": np.arange(8)})).chosen == "fast"
    with pytest.warns(hc.HeurcacheWarning, match="fast is rejected"):
        assert op(pd.DataFrame({"x": np.full(8, 0.5)})) == 4


@pytest.mark.parametrize(
    "make",
    [
        lambda call, size: {"x": ramp(size())},
        lambda call, size: {f"word {call}": ramp(size())},
        lambda call, size: {"x": ramp(9), "log": [ramp(size()) for _ in range(2 + call % 7)]},
    ],
    ids=["sizes", "new names", "ragged"],
)
def test_a_right_algorithm_comes_to_serve_held_arrays_that_vary(clock, make):
    op, ran = summing(clock, lambda held: next(iter(held.values())))
    rng = np.random.default_rng(0)
    for call in range(600):
        if call == 400:
            ran.clear()
        op(make(call, lambda: int(rng.integers(50, 500))))
    assert ran.count("reference") < 20


def test_an_array_that_keeps_growing_is_checked_ever_more_rarely(clock):
    op, ran = summing(clock, lambda held: held["x"], lambda x: clock.spend(0.003) or exact(x))
    op.tune({"x": ramp(10)})
    for size in range(11, 1500):
        if size == 500:
            ran.clear()
        assert op({"x": ramp(size)}) == size * (size + 1) // 2
    assert ran.count("fast") < 120


@pytest.mark.parametrize("key", [None, len])
def test_key_says_how_a_holder_counts(clock, key):
    op, ran = summing(clock, lambda held: held["x"], key={"held": key})
    op.tune({"x": ramp(200)})
    ran.clear()
    op({"x": ramp(301)})
    assert ran == ["fast"]


@pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")
def test_a_rule_vouches_only_for_the_calls_for_which_it_names_the_algorithm(clock):
    @hc.operator(heuristic=lambda x: "head" if x.size < 50 else "reference")
    def total(x, held):
        clock.spend(0.002)
        return x.sum() + held["w"].sum()

    total.algorithm(name="head")(lambda x, held: x.sum() + held["w"][:500].sum())
    for size in 10, *np.random.default_rng(0).integers(60, 3000, 900):
        total(np.ones(size), {"w": np.ones(100)})
    assert total.explain(np.ones(1000), {"w": np.ones(100)}).chosen == "head"
    for size in range(1000, 1020):
        assert total(np.ones(size), {"w": np.ones(900)}) == size + 900
