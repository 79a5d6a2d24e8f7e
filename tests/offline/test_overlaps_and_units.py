"""Plans tell overlapping arrays and units apart, and those that did not keep serving."""

import json
from dataclasses import replace

import numpy as np
import pytest

import heurcache as hc
from heurcache.dispatch.functions.families import FormerOutline
from heurcache.store.plan_file import read_plan, write_plan
from support import ramp

KERNELS = """
import time
import numpy as np
import heurcache as hc

@hc.operator(name="flip")
def flip(x, out):
    time.sleep(0.003)
    out[...] = x[::-1]

@flip.algorithm
def in_halves(x, out):
    half = len(x) // 2
    out[:half], out[half:] = x[::-1][:half], x[::-1][half:]

def calls():
    a, b, c = (np.arange(1, 44, dtype=np.float32) for _ in range(3))
    return [(a, np.empty_like(a)), (b, b), (c[3:], c[:-3])]
"""


@pytest.mark.parametrize("samples", [0, 1])
def test_offline_trials_share_memory_as_the_recorded_calls_did(shell, samples):
    shell.write("kernels.py", KERNELS)
    record = "from kernels import *\nfor call in calls(): flip(*call)"
    shell.python("-c", record, record="work.jsonl", mode="off", record_samples=samples)
    shell.call("tune work.jsonl --import kernels --store none -o plan.json")
    shell.call("check plan.json work.jsonl --import kernels")
    serve = (
        "from kernels import *\nfor call in calls(): flip(*call); print(flip.explain(*call).chosen)"
    )
    chosen = shell.python("-c", serve, mode="frozen", plan="plan.json", on_miss="error")
    assert chosen.split() == ["in_halves", "reference", "reference"]


def test_a_sample_of_one_array_twice_is_checked_as_that(shell):
    faulty = """
@hc.operator(name="add")
def add(x, y):
    return time.sleep(0.003) or x + y

add.algorithm(name="fast")(lambda x, y: x + y + (x is y))
"""
    shell.write("kernels.py", KERNELS + faulty)
    record = "from kernels import *\na = np.arange(9.0); add(a, a)"
    shell.python("-c", record, record="work.jsonl", mode="off", record_samples=1)
    shell.call("tune work.jsonl --import kernels --store none -o plan.json")
    (record,) = read_plan("plan.json")
    assert [outcome.name for outcome in record.outcomes if outcome.passed] == ["reference"]


def test_a_malformed_overlap_in_a_workload_is_named(shell):
    shell.write("kernels.py", KERNELS)
    shell.workload(("flip", {"x": "float32[4]", "out": "float32[4]", "shared memory": [["x"]]}))
    shell.call("tune work.jsonl --import kernels --store none -o plan.json", code=2)
    assert "'shared memory' is" in shell.err


class Measured(np.ndarray):
    unit = None


def measured(size, unit):
    array = ramp(size).view(Measured)
    array.unit = unit
    return array


@pytest.mark.parametrize("released", [True, False])
@pytest.mark.parametrize("lacking", ["overlap", "unit"])
def test_a_frozen_plan_that_lacks_them_serves_by_an_algorithm_only_if_the_release_made_it(
    shell, store, clock, released, lacking
):
    op = hc.operator(name="copy")(lambda x, out: clock.spend(0.01) or np.copyto(out, x))
    op.algorithm(name="fast")(lambda x, out: np.copyto(out, x))
    separate = measured(64, None), measured(64, None)
    op.tune(*separate)
    shell.call(f"export --store {store} -o plan.json")
    if released:
        (record,), kernels = read_plan("plan.json"), op._definition.kernels
        outcomes = [
            replace(o, version=kernels.named(o.name)[0].format_1_stamp) for o in record.outcomes
        ]
        family = FormerOutline(
            {"x": (spec := op.problem(*separate).values["x"]), "out": spec}
        ).family
        assert list(json.loads(record.problem)) == ["x", "out"]
        write_plan("plan.json", [replace(record, family=family, outcomes=tuple(outcomes))])

    def report(size):
        x = measured(size, "m" if lacking == "unit" else None)
        arguments = x, x if lacking == "overlap" else measured(size, "m")
        op(*arguments)
        return op.explain(*arguments)

    expected = "fast" if released else "reference"
    with hc.settings(mode="frozen", plan="plan.json", on_miss="error"):
        assert (report(64).chosen, report(64).origin) == (expected, "stored")
    with hc.settings(mode="frozen", plan="plan.json"):
        assert report(80).chosen == expected
    with hc.settings(plan="plan.json", store="none"):
        assert report(64).chosen == "reference"
