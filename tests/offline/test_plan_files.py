import itertools
import json
import os
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heurcache as hc
from heurcache.store import Outcome, Record, machines, plan_file
from heurcache.store.plan_file import open_plan, read_plan, write_plan
from heurcache.store.record import UNCHECKED
from heurcache.store.transfer import load_records
from records import MACHINE, failed, record, timed
from saved_files import SAVED_AS, damaged_json, spliced
from support import Doubler, ramp

FIXTURE = Path(__file__).parents[1] / "fixtures" / "plan-format-1.json"
TEXT = FIXTURE.read_text()
CPU = (
    '{"backend":"cpu","blas":"scipy-openblas 0.3","cpu":"Example CPU (25/1)","isa":"avx2",'
    '"numpy":"2.4","threads":"8"}'
)
GPU = '{"backend":"cuda","capability":"9.0","driver":"12.8","gpu":"Example GPU","runtime":"12.8"}'
RECORDS = [
    Record(
        CPU,
        "geometry.cdist",
        '{"a":{"shape":[100,8],"dtype":"float32","strides":[4,400]},"p":2,"eps":{"type":"float"}}',
        "3f2a9c",
        (100.0, 8.0, 2.0),
        (
            Outcome("blocked[tile=64]", "a1+b2", "timed", 1.25e-4, 4096, reproducible=False),
            Outcome("reference", "c3+b2", "timed", 0.004, reason="dropped early"),
            Outcome("gemm", "d4+b2", "failed", reason="crashed: Segmentation fault (signal 11)"),
            Outcome("loops", "e5+b2", "skipped", reason="not tried: the budget ran out"),
        ),
        0.5,
        1790000000.25,
    ),
    Record(
        GPU,
        "matmul",
        '{"a":{"shape":[64,32],"dtype":"float16","device":"cuda:0"},'
        '"b":{"shape":[32,16],"dtype":"float16","device":"cuda:0"},'
        '"transpose_a":false,"transpose_b":false,"out_dtype":null,"out":null}',
        "float16",
        (1.0, 64.0, 32.0, 16.0),
        (Outcome("blas", "1", "timed", 8e-6, estimate=6e-6),),
        0.125,
        1790000100.0,
    ),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "plan.json"


def read(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_plan(path)


def test_format_1_opens_whole():
    assert read_plan(FIXTURE) == RECORDS


def test_the_same_records_give_the_same_bytes_in_any_order(path):
    write_plan(path, RECORDS)
    first = path.read_text()
    write_plan(path, reversed(read_plan(path)))
    assert path.read_text() == first
    assert sum('"status"' in line for line in first.splitlines()) == 5


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(path, saved):
    assert read(path, SAVED_AS[saved](TEXT)) == RECORDS


def test_a_formatter_may_sort_the_keys(path):
    read(path, json.dumps(json.loads(TEXT), sort_keys=True, indent=4))
    found = open_plan(str(path), CPU).get(CPU, "geometry.cdist", RECORDS[0].problem)
    assert found.outcomes == RECORDS[0].outcomes


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 2, "new": 0', "reads up to 1; upgrade"),
        ('"seconds": 0.004', '"seconds": -1', "outcomes[1].seconds: found -1"),
        ('"seconds": 0.004', '"seconds": NaN', "found nan"),
        ('"seconds": 0.004,', "", 'has "seconds" exactly when'),
        ('"status": "failed"', '"status": "lost"', "expected timed, failed or skipped"),
        ('"name": "loops"', '"name": "gemm"', "gemm is listed twice"),
        ('"float32"', '"float33"', "arguments.a.dtype: found 'float33'"),
        ('"spent": 0.125', '"spend": 0.125', "spend: no such key"),
        ("1790000000.25", "1790000000250", "expected seconds since 1970"),
        ('"p": 2,', '"p": 2,,', "bad JSON"),
        ('"p": 2,', '"p": 2, "p": 3,', "appears twice"),
        ('"p": 2', '"p": ' + "[" * 200 + "]" * 200, "nested deeper than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_reported_with_file_line_and_cause(path, large, old, new, cause):
    line = TEXT[: TEXT.index(old)].count("\n") + 1
    with pytest.raises(hc.FileFormatError, match=rf"plan.json, line {line}\b.*{re.escape(cause)}"):
        read(path, TEXT.replace(old, new, 1))
    with pytest.raises(hc.FileFormatError, match=rf"0.json, line {line}\b.*{re.escape(cause)}"):
        large(TEXT.replace(old, new, 1))


def test_files_past_the_limits_are_refused(path):
    with pytest.raises(hc.FileFormatError, match="nested deeper than the limit"):
        read(path, "[" * 1_000_000)
    os.truncate(path, plan_file.MAX_BYTES + 1)
    with pytest.raises(hc.FileFormatError, match="larger than the limit of 256 MiB"):
        read_plan(path)


def test_a_failed_write_leaves_the_old_plan_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "plan.json"
    write_plan(path, RECORDS)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*plan\.json"):
        write_plan(path, RECORDS[:1])
    assert (read_plan(path), list(tmp_path.iterdir())) == (RECORDS, [path])


def test_writing_keeps_a_link_and_the_permissions(tmp_path):
    path, link = tmp_path / "plan.json", tmp_path / "link.json"
    path.touch(0o640)
    link.symlink_to(path)
    write_plan(link, RECORDS)
    assert (read_plan(path), path.stat().st_mode & 0o777) == (RECORDS, 0o640)


_NAMES = st.text(max_size=6).map(lambda text: f"<{text}>")
_TIMES = st.integers(1, 9999).map(lambda n: float(f"{n}e-7"))
_OUTCOMES = st.builds(
    Outcome, _NAMES, _NAMES, st.just("timed"), _TIMES, st.integers(0, 2**40), st.none() | _NAMES
) | st.builds(Outcome, _NAMES, _NAMES, st.sampled_from(["failed", "skipped"]))
_RECORDS = st.builds(
    Record,
    st.sampled_from([CPU, GPU]),
    _NAMES,
    st.sampled_from([record.problem for record in RECORDS] + ["{}", '{"s":" int8[2]"}']),
    _NAMES,
    st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=3).map(tuple),
    st.lists(_OUTCOMES, max_size=3, unique_by=lambda outcome: outcome.name).map(tuple),
)


@settings(max_examples=50, deadline=None, database=None)
@given(st.lists(_RECORDS, max_size=4, unique_by=plan_file.name_of))
def test_any_records_come_back_as_written(path, records):
    write_plan(path, records)
    assert set(read_plan(path)) == set(records)


@settings(max_examples=100, deadline=None, database=None)
@given(spliced(TEXT.encode()) | damaged_json(TEXT))
def test_a_damaged_file_is_read_or_refused_with_its_line(path, content):
    try:
        records = read(path, content)
    except hc.FileFormatError as error:
        assert re.search(r"plan\.json, line \d", str(error))
    else:
        write_plan(path, records)
        assert {plan_file.name_of(r) for r in read_plan(path)} == {
            plan_file.name_of(r) for r in records
        }


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Opens any text as a plan file that counts as large."""
    monkeypatch.setattr(plan_file, "LARGE_BYTES", 0)
    paths = (tmp_path / f"{number}.json" for number in itertools.count())

    def opened(content):
        (path := next(paths)).write_bytes(content.encode() if isinstance(content, str) else content)
        return plan_file.cached_plan(str(path), lazy=True)

    return opened


def test_a_large_plan_decodes_only_what_is_used_and_what_has_a_new_verdict(path, large):
    records = [record(size, timed("a", 0.5), timed("b", 0.75)) for size in range(1, 200)]
    records[70] = record(71, timed("a", 0.5), timed("c", 0.75, reason=UNCHECKED))
    records[90] = record(91, timed("a", 0.5), failed("b"))
    write_plan(path, records)
    with mock.patch.object(plan_file, "_record", wraps=plan_file._record) as decode:
        plan = large(json.dumps(json.loads(path.read_text()), sort_keys=True))
        assert plan.get(*records[9].name).outcomes == records[9].outcomes
        assert [r.sizes for r in plan.near(MACHINE, "op", "f", 5, 1)] == [(32,), (33,)]
    assert plan.verdicts(MACHINE, "op") == {("a", "1"): 1, ("b", "1"): 1, ("b\tf", "1"): 0}
    assert decode.call_count == 6


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_large_plan_as_people_save_it_reads_as_the_clean_one(large, saved):
    assert list(large(SAVED_AS[saved](TEXT)).records()) == RECORDS


def test_a_plan_for_other_machines_is_an_error_that_names_the_difference():
    with hc.settings(plan=FIXTURE), pytest.raises(hc.PlanError, match=r"cpu 'Example CPU.*\(here"):
        hc.matmul(ramp(2, 2), ramp(2, 2))


def test_a_plan_for_another_thread_count_is_an_error(tmp_path):
    with hc.settings(threads=3):
        write_plan(tmp_path / "plan.json", [replace(RECORDS[0], identity=machines.cpu_identity())])
    hc.configure(plan=tmp_path / "plan.json", mode="frozen", threads=1)
    with pytest.raises(hc.PlanError, match=r"has threads '3' \(here '1'\)"):
        hc.matmul(ramp(2, 2), ramp(2, 2))


def test_a_missing_plan_is_an_error(tmp_path):
    with hc.settings(plan=tmp_path / "gone"), pytest.raises(hc.PlanError, match="gone: No such"):
        hc.matmul(ramp(2, 2), ramp(2, 2))


def test_a_plan_may_have_only_this_cpu_or_only_this_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(machines, "gpu_identities", lambda: iter([GPU]))
    here, path = machines.cpu_identity(), str(tmp_path / "plan.json")
    write_plan(path, [RECORDS[1]])
    assert open_plan(path, here).verdicts(here, "matmul") == {}
    write_plan(path, [replace(RECORDS[0], identity=here)])
    assert open_plan(path, GPU).verdicts(GPU, "matmul") == {}


def test_a_frozen_plan_predicts_the_rest_and_ignores_the_store(store, clock, tmp_path):
    double = Doubler(
        clock, 1.0, small=lambda x: 1e-3 + x.size * 1e-5, large=lambda x: 1e-2 + x.size * 1e-7
    )
    for size in (8, 32, 128, 8192, 32768):
        double.op.tune(ramp(size))
    write_plan(tmp_path / "plan.json", load_records(str(store)))
    double.times["large"] = 1e-6
    assert double.op.tune(ramp(20)).chosen == "large"

    hc.cache_clear()
    hc.configure(mode="frozen", plan=tmp_path / "plan.json")
    before, runs = store.read_bytes(), double.runs.total()
    served = [double.served_by(np.ones(size, "f4")) for size in (32, 20, 20000)]
    assert served == ["small", "small", "large"]
    assert [double.op.explain(ramp(size)).origin for size in (32, 20)] == ["stored", "predicted"]
    assert (store.read_bytes(), double.runs.total()) == (before, runs + 3)
