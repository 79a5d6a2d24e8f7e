"""Trials stay within the process's limits, and keep nothing of the caller's alive."""

import gc
import sys
import warnings
import weakref

import numpy as np
import pytest

import heurcache as hc
from heurcache.model import machine
from support import python, ramp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", 0), ("RLIMIT_DATA", 5)])
def test_what_passes_under_the_heuristic_with_little_memory_passes_while_tuning(limit, field):
    code = f"""
    import resource, warnings, numpy as np, heurcache as hc

    warnings.simplefilter("error")
    x, w = np.ones((1, 1, 500, 500), "f"), np.ones((1, 1, 5, 5), "f")
    with hc.settings(mode="heuristic"):
        hc.conv2d(x, w)
    used = int(open("/proc/self/statm").read().split()[{field}]) * resource.getpagesize()
    resource.setrlimit(resource.{limit}, (used + (24 << 20), resource.RLIM_INFINITY))
    for mode in ("auto", "tune"):
        hc.configure(mode=mode)
        assert all(hc.conv2d(x, w)[0, 0, 9, 9] == 25 for _ in range(100))
    print(hc.conv2d.explain(x, w))
    """
    assert "more memory than is free" in python(code)


PEAK = """
import sys, time, numpy as np, heurcache as hc

skew, now = 0.0, time.perf_counter
time.perf_counter = lambda: now() + skew

@hc.operator(name="outer")
def outer(a, b):
    global skew
    skew += 1000
    return a * b

outer.algorithm(name="commuted")(lambda a, b: (b + 1e-15) * a if len(b) % 2 else b * a)
hc.configure(mode=sys.argv[1])
a, b = (np.ones(shape) for shape in eval(sys.argv[2]))
for _ in range(int(sys.argv[3])):
    assert abs(outer(a, b)[3, 3] - 1) < 1e-9
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.parametrize(
    ("mode", "shapes", "calls"),
    [
        ("tune", "(4000, 1), 4000", 1),
        ("tune", "(4000, 1), 4001", 1),
        ("auto", "(4000, 1), 4000", 12),
        ("auto", "(3000,) * 2, 1", 12),
    ],
)
def test_trials_at_most_double_the_peak(mode, shapes, calls):
    untuned = int(python(PEAK, "heuristic", shapes, 1))
    assert int(python(PEAK, mode, shapes, calls)) <= 2 * untuned


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "9000", "memory.stat": "anon 3000\nfile 5500\nshmem 5000"}),
        ("0::/", {"memory.max": "max", "memory.high": "4000", "memory.stat": "anon 3000"}),
        (
            "4:memory:/",
            {
                "memory/memory.limit_in_bytes": "9000",
                "memory/memory.stat": "shmem 1\ntotal_rss 3000\ntotal_shmem 5000",
            },
        ),
    ],
)
def test_a_containers_shared_memory_and_soft_limit_count(tmp_path, monkeypatch, membership, files):
    (tmp_path / "memory").mkdir()
    for name, text in {**files, "own": membership}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(machine, "_OWN_CGROUPS", str(tmp_path / "own"))
    assert machine.free_memory() == 1000


def decline(x, w):
    raise hc.Decline


def users_operator():
    op = hc.operator(name="scaled")(lambda x, w: x * w.sum())
    op.algorithm(name="right")(lambda x, w: w.sum() * x)
    op.algorithm(name="wrong")(lambda x, w: x)
    op.algorithm(name="raising", priority=1)(lambda x, w: next(iter(())))
    op.algorithm(name="declining", priority=2)(decline)
    op.algorithm(name="refusing", when=lambda x: 1 / 0)(lambda x, w: x)
    return op


@pytest.mark.parametrize("how", ["auto", "tune", "asked"])
@pytest.mark.parametrize("make", [lambda: hc.conv2d, lambda: hc.matmul, users_operator])
def test_arguments_are_freed_without_the_cycle_collector(make, how, store):
    hc.configure(mode="auto" if how == "asked" else how, budget=0.2)
    op, x, w = make(), ramp(2, 2, 8, 8), ramp(2, 2, 8, 8)
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            result = op.tune(x, w) if how == "asked" else [op(x, w) for _ in range(50)].pop()
        references = [weakref.ref(x), weakref.ref(w), weakref.ref(result)]
        del x, w, result
        assert [reference() is None for reference in references] == [True] * 3
    finally:
        gc.enable()


def test_the_arrays_of_trials_are_freed_without_the_cycle_collector():
    code = """
    import gc, tracemalloc, numpy as np, heurcache as hc

    hc.configure(budget=0.2, store="none")
    hc.conv2d.tune(np.ones((1, 4, 30, 30), "f"), np.ones((4, 4, 3, 3), "f"))
    gc.disable()
    tracemalloc.start()
    hc.conv2d.tune(np.ones((1, 4, 500, 500), "f"), np.ones((4, 4, 3, 3), "f"))
    arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    print(sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([arrays]).traces))
    """
    assert int(python(code)) < np.float32().nbytes * 500 * 500
