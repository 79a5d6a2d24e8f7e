"""An algorithm that is right on separate arrays may be wrong when it overwrites an input."""

import numpy as np
import pytest

import heurcache as hc
from support import ramp, verdict


def written(x, out):
    out[...] = x + 1


def overlaps(function, *args, **options):
    return hc.operator(name="overlaps", **options)(function).problem(*args).overlaps


@pytest.mark.parametrize("kind", ["numpy", "torch"])
@pytest.mark.parametrize(
    ("views", "expected"),
    [
        (lambda a: (a, a), [("x", "at", "out")]),
        (lambda a: (a.T, a), [("x", "at", "out")]),
        (lambda a: (a[1:], a[:-1]), [("x", "after", "out", 24)]),
        (lambda a: (a[:, :-1], a[:, 1:]), [("x", "before", "out", 4)]),
        (lambda a: (a[:3], a[3:]), []),
        (lambda a: (a[:, :3], a[:, 3:]), []),
        (lambda a: (a[:0], a), []),
        (lambda a: ([a[0], (1, a[1])], a[1]), [("x[1]", "at", "out")]),
        (lambda a: ({"w": a}, a), [("x[0]", "at", "out")]),
        (lambda a: ((a, a), a + 1), []),
    ],
)
def test_overlaps_with_a_written_array_are_part_of_the_problem(kind, views, expected):
    a = ramp(6, 6) if kind == "numpy" else pytest.importorskip("torch").from_numpy(ramp(6, 6))
    assert list(overlaps(written, *views(a))) == expected


def test_an_argument_that_the_key_leaves_out_still_overlaps():
    a = ramp(4)
    assert overlaps(written, a, a, key={"x": None}) == (("x", "at", "out"),)


def test_an_operator_that_writes_nothing_has_no_overlaps():
    a = ramp(4)
    assert overlaps(lambda x, y: x + y, a, a) == ()


@pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")
@pytest.mark.parametrize("mode", ["auto", "tune"])
@pytest.mark.parametrize("spread", [1, 200])
def test_a_pass_vouches_only_for_arrays_that_overlap_in_the_same_way(clock, mode, spread):
    ran = []

    @hc.operator(name="add", mutates="total")
    def add(total, x):
        clock.spend(0.01)
        ran.append(False)
        total += x

    @add.algorithm
    def in_halves(total, x):  # Wrong if `x` starts before `total`.
        ran.append(True)
        total[:20] += x[:20]
        total[20:] += x[20:]

    hc.configure(mode=mode)
    rng = np.random.default_rng(0)
    for views, serves in [
        (lambda a: (a[1:], a[:-1].copy()), True),
        (lambda a: (a[1:], a[1:]), True),
        (lambda a: (a[:-1], a[1:]), True),
        (lambda a: (a[1:], a[:-1]), False),
        (lambda a: (a[1:], a[:-1].copy()), True),
    ]:
        last = []
        for size in 51 + rng.integers(spread, size=150 if mode == "auto" else 8):
            total, x = views(ramp(size, dtype=np.complex128))
            expected = total + x
            add(total, x)
            np.testing.assert_array_equal(total, expected)
            last.append(ran[-1])
        assert (sum(last[-8:]) > 4) == serves
    assert "shared memory" in str(add.rules())


SHARED = {
    "same": lambda a: (a, a),
    "reversed": lambda a: (a, a[::-1]),
    "shifted": lambda a: (a[1:], a[:-1]),
    "foreign": lambda a: (a, np.asarray(memoryview(a))),
}


@pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")
@pytest.mark.parametrize("views", SHARED.values(), ids=SHARED)
@pytest.mark.parametrize("sound", [True, False])
@pytest.mark.parametrize("listed", [True, False])
def test_inputs_that_share_memory_are_checked_once(clock, views, sound, listed):
    ran = []

    def spoilt(x, y):
        ran.append("fast")
        return x - y + (not sound and np.may_share_memory(x, y))

    def subtract(x, y):
        ran.append(clock.spend(0.01))
        return x - y

    op = hc.operator(name="subtract")((lambda *both: subtract(*both)) if listed else subtract)
    op.algorithm(name="fast")((lambda *both: spoilt(*both)) if listed else spoilt)
    x, y = views(ramp(41))
    other = views(ramp(41) * 2)[1]
    assert op.tune(x, other).chosen == "fast"
    assert op.problem(x, y) == op.problem(x, other)
    for _ in range(3):
        ran.clear()
        np.testing.assert_array_equal(op(x, y), x - y)
    assert ran == ["fast" if sound else None]


def test_a_pass_on_one_array_twice_does_not_vouch_for_two():
    a = ramp(3, 3)
    fault = verdict(lambda x, y: x @ y.T, lambda x, y: x @ x.T if x is y else x @ y, a, a)
    assert "separate copies" in fault

    def symmetric(x, y):
        if x is not y:
            raise hc.Decline
        return x @ x.T

    assert verdict(lambda x, y: x @ y.T, symmetric, a, a) is None


@pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")
def test_passes_on_aligned_arrays_do_not_vouch_for_others(clock):
    op = hc.operator(name="total")(lambda x: clock.spend(0.01) or x.sum())
    op.algorithm(name="vectors")(lambda x: x[-x.ctypes.data % 16 // 4 :].sum())
    for size in 20, 41:
        assert op.tune(ramp(size)).chosen == "vectors"
    assert op.explain(ramp(30)).chosen == "vectors"
    assert [op(ramp(31)[1:]) for _ in range(3)] == [495] * 3
