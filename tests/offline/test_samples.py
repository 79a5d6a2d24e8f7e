"""Offline trials use recorded values, and a failure on real values outranks other passes."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import heurcache as hc
from heurcache.dispatch import recorder
from heurcache.store import Outcome, Record, samples
from heurcache.store.plan_file import read_plan, write_plan
from support import ramp

KERNELS = """
import time
import numpy as np
import heurcache as hc

@hc.operator(name="total")
def total(a):
    time.sleep(0.003)
    return a.sum()

@total.algorithm
def in_floats(a):
    return np.int64(a.astype(np.float32).sum())

@total.algorithm
def reversed_(a):
    time.sleep(0.001)
    return a[::-1].sum()

def run():
    for size in 100, 200:
        total(10**13 + np.arange(size))
"""


def outcomes(path, name):
    return [o for record in read_plan(path) for o in record.outcomes if o.name == name]


def test_samples_expose_what_generated_inputs_do_not_in_the_whole_family(shell):
    shell.write("kernels.py", KERNELS)
    record = "-c", "import kernels; kernels.run()"
    shell.python(*record, record="work.jsonl", mode="off")
    assert not (shell.folder / "work.jsonl.samples").exists()
    tune = "tune work.jsonl --import kernels --store none -o plan.json"
    shell.call(tune)
    assert {(o.status, o.inputs) for o in outcomes("plan.json", "in_floats")} == {
        ("timed", "generated")
    }
    report = shell.call("check plan.json work.jsonl --import kernels")
    assert "checks: 4 on generated inputs" in report
    assert "note: in_floats serves total(" in report

    shell.python(*record, record="work.jsonl", mode="off", record_samples=1)
    for command in tune, f"{tune} --force":
        shell.call(command)
        assert [o.failed_on_real_inputs for o in outcomes("plan.json", "in_floats")] == [True] * 2
        assert [o.inputs for o in outcomes("plan.json", "reversed_")] == ["real", "generated"]
    checked = shell.call("check plan.json work.jsonl --import kernels --json")
    assert checked["checks"] == {"real": 3, "generated": 1, "unknown": 0}


def test_a_failure_in_the_store_reaches_a_plan_of_other_sizes(shell, store):
    shell.write("kernels.py", KERNELS)
    real = "import kernels, numpy; kernels.total.tune(10**13 + numpy.arange(100))"
    shell.python("-c", real, store=store)
    shell.workload(("total", {"a": "int64[200]"}))
    shell.call("tune work.jsonl --import kernels -o plan.json")
    assert [o.status for o in outcomes("plan.json", "in_floats")] == ["failed"]


def test_samples_check_an_algorithm_that_is_added_to_a_built_in(shell):
    shell.write(
        "kernels.py",
        """
        import numpy as np, heurcache as hc
        hc.conv_bias.algorithm(name="finite")(lambda x, w: np.nan_to_num(x * w))
        """,
    )
    with hc.settings(record="work.jsonl", record_samples=1, mode="off"):
        hc.conv2d(np.where(ramp(5, 5) > 9, np.nan, 1), np.ones((1, 1)))
    recorder.flush()
    shell.run("tune work.jsonl --import kernels --store none --budget 1s -o plan.json")
    (outcome,) = outcomes("plan.json", "finite")
    assert outcome.failed_on_real_inputs
    assert "nan" in outcome.reason


def ranking(size, updated, *outcomes, identity='{"backend":"cpu"}'):
    return Record(identity, "f", f'{{"n":{size}}}', "family", (size,), outcomes, 1.0, updated)


FAILED = Outcome("quick", "1", "failed", reason="wrong result: 1, not 2", inputs="real")
PASSED = Outcome("quick", "1", "timed", 0.001, inputs="generated")
REFERENCE = Outcome("reference", "1", "timed", 0.01, inputs="generated")


@pytest.mark.parametrize("order", ["old.json new.json", "new.json old.json"])
@pytest.mark.parametrize("command", ["merge", "import"])
def test_an_older_real_failure_outranks_newer_generated_passes(shell, store, command, order):
    write_plan("old.json", [ranking(1, 10, REFERENCE, FAILED)])
    newer = [ranking(size, 20, PASSED, REFERENCE) for size in (1, 2)]
    mended = ranking(3, 20, replace(PASSED, version="2"), REFERENCE)
    write_plan("new.json", [*newer, mended, replace(newer[1], identity='{"backend":"other"}')])
    if command == "merge":
        shell.call(f"merge {order} -o plan.json")
    else:
        for source in order.split():
            shell.call(f"import {source}")
        shell.call("export -o plan.json")
    winners = [record.outcomes[0].name for record in read_plan("plan.json")]
    assert winners == ["reference", "reference", "quick", "reference"]


@pytest.fixture
def recorded(tmp_path):
    """Returns the samples that calls have left."""
    workload = str(tmp_path / "work.jsonl")
    hc.configure(record=workload, record_samples=2, mode="off")
    return lambda: [samples.read_sample(path).values for path in samples.files_beside(workload)]


def test_a_family_keeps_its_first_distinct_arguments_as_they_were_before_the_call(recorded):
    @hc.operator(mutates="a")
    def scale(a, factor, items, word, out):
        a *= factor

    for size in 5, 5, 6, 7:
        scale(ramp(size), 0.5, [ramp(2), 1.5], "word", np.empty(3))
    first, second = recorded()
    assert list(first) == ["a", "factor", "items"]
    assert (first["a"].tolist(), len(second["a"])) == ([1, 2, 3, 4, 5], 6)
    assert (type(first["factor"]), first["items"][1]) == (float, 1.5)


@pytest.mark.parametrize(
    "value", [{"a": 1}, np.array([None]), np.array(["secret"]), np.broadcast_to(1.0, 10**8)]
)
def test_what_is_not_plain_or_is_too_large_costs_one_warning(recorded, value):
    op = hc.operator(name="length")(lambda a: len(a))
    with pytest.warns(hc.HeurcacheWarning, match="gave no sample") as caught:
        assert op(value) == op(value) == len(value)
    assert (len(caught), recorded()) == (1, [])


def rewritten(content, **members):
    with np.load(io.BytesIO(content)) as old, io.BytesIO() as new:
        kept = {name: a for name, a in {**old, **members}.items() if a is not None}
        np.savez(new, **kept)
        return new.getvalue()


def expanding(content):
    with io.BytesIO() as new:
        with zipfile.ZipFile(new, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("array0.npy", bytes(70 << 20))
        return new.getvalue()


def manifest(data):
    return np.frombuffer(json.dumps(data).encode(), np.uint8)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"", "not a zip file"),
        (lambda content: content[:-40], "not a zip file"),
        (lambda content: content.replace(ramp(2).tobytes(), bytes(8)), "Bad CRC"),
        (lambda content: rewritten(content, array0=np.array([print])), "allow_pickle"),
        (lambda content: rewritten(content, array0=None), "lacks the array"),
        (lambda content: rewritten(content, manifest=None), "no manifest"),
        (lambda content: rewritten(content, manifest=manifest({"format": 2})), "format"),
        (expanding, "limit of 64 MiB"),
    ],
)
def test_a_damaged_sample_is_named_before_anything_is_tuned(shell, damage, cause):
    with hc.settings(record="work.jsonl", record_samples=1, mode="off"):
        hc.matmul(ramp(3, 3), ramp(3, 3))
    (path,) = (shell.folder / "work.jsonl.samples").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    shell.call("tune work.jsonl -o plan.json", code=2)
    assert path.name in shell.err
    assert cause in shell.err
