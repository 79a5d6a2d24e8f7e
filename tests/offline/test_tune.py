import json
import os
import pickle
import signal
import time

import pytest

from heurcache.offline import schedule
from heurcache.offline.isolation import Job, tune_entry
from heurcache.store.plan_file import read_plan
from heurcache.store.workload import read_workload

KERNELS = """
import ctypes, os, time
import numpy as np
import heurcache as hc

print("a module may print")

@hc.operator
def double(a):
    time.sleep(0.003)
    return a * 2

@double.algorithm
def added(a):
    return a + a
"""
APP = """
import json
import numpy as np
import heurcache as hc
from kernels import double

@hc.operator
def gram(a, scale=1.0):
    __import__("time").sleep(0.01)
    return double.using("added")(a @ a.T) * scale

@gram.algorithm
def undeclared(a, scale):
    return hc.matmul(a, a * 2, transpose_b=True) * scale

def quantised(array, storage):
    return hc.Quantized(array.astype(storage), hc.QuantType(storage, 0.5))

def origins(report):
    return [report.origin, *(origin for child in report.children for origin in origins(child))]

if __name__ == "__main__":
    x, w = np.ones((2, 4, 8, 8), "f4"), np.ones((4, 4, 3, 3), "f4")
    requantised = {"out_dtype": hc.QuantType("uint8", 2.0, 1)}
    found = []
    for settings, op, args, kwargs in [
        ({}, hc.conv2d, (x, w), {"padding": [1, 1], "out_dtype": np.float16}),
        ({}, hc.Conv2d(w, w[:, 0, 0, 0], activation="relu"), (x[:, :, ::-1],), {}),
        ({}, hc.conv2d, (quantised(x, "uint8"), quantised(w, "int8")), requantised),
        ({"threads": 3, "reproducible": True}, hc.matmul, (x[0, 0].T, x[0]), {}),
        ({"batch_invariant": True}, hc.conv2d, (x, w), {"stride": 2}),
        ({}, double, (x,), {}),
        ({}, gram, (x[0, 0], 3.0), {}),
    ]:
        with hc.settings(**settings):
            op(*args, **kwargs)
            report = op.explain(*args, **kwargs)
            found.append([report.path, origins(report)[: 2 if settings else None]])
    print(json.dumps(found))
"""


def doubles(shell, *sizes):
    return shell.workload(*(("kernels.double", {"a": f"float32[{size}]"}) for size in sizes))


def outcomes(record):
    return {outcome.name: outcome for outcome in record.outcomes}


def test_record_tune_and_freeze(shell, tmp_path):
    shell.write("kernels.py", KERNELS)
    shell.write("app.py", APP.replace('double.using("added")(a @ a.T)', "2 * (a @ a.T)"))
    shell.python("app.py", record="work.jsonl", mode="heuristic")
    recorded = (shell.folder / "work.jsonl").read_bytes()

    deployed = {"plan": "plan.json", "mode": "frozen", "on_miss": "error"}
    command = "tune work.jsonl --import app --budget 5m -o plan.json --json"
    summary = shell.run(command, record="work.jsonl", store="none", **deployed)
    assert (summary["tuned"], summary["failed"]) == (7, 0)
    assert "[7/7]" in shell.err
    assert (shell.folder / "work.jsonl").read_bytes() == recorded

    first, second = (shell.python("app.py", **deployed).splitlines()[-1] for _ in range(2))
    assert first == second
    paths, origins = zip(*json.loads(first), strict=True)
    assert paths[-2:] == ("added", "undeclared")
    assert {origin for tree in origins for origin in tree} == {"stored"}
    assert len(list(shell.folder.iterdir())) == 4
    assert not (tmp_path / "cache").exists()
    assert shell.run("check plan.json work.jsonl --import app --json", **deployed)["ok"]


def test_candidates_that_crash_or_hang_are_rejected_and_the_rest_go_on(shell):
    bad = """
@double.algorithm(when=lambda a: a.size == 4)
def segfaults(a):
    ctypes.string_at(0)

@double.algorithm(when=lambda a: a.size == 4)
def exits(a):
    os._exit(0)

@double.algorithm(when=lambda a: a.size == 4)
def hangs_with_the_gil(a):
    ctypes.PyDLL(None).sleep(600)

@double.algorithm
def declines(a):
    raise hc.Decline
"""
    shell.write("kernels.py", KERNELS + bad)
    doubles(shell, 4, 2)
    command = "tune work.jsonl --import kernels.py --timeout 1s -o plan.json --json"
    assert shell.call(command)["tuned"] == 2
    assert "rejected segfaults: crashed" in shell.err
    small, large = read_plan("plan.json")
    assert small.outcomes[0].name == large.outcomes[0].name == "added"
    failed = {name: o.reason for name, o in outcomes(large).items() if o.status == "failed"}
    assert failed.keys() == {"segfaults", "exits", "hangs_with_the_gil"}
    assert "signal 11" in failed["segfaults"]
    assert "exit code 0" in failed["exits"]
    assert failed["hangs_with_the_gil"].startswith("hung")
    assert shell.call(command)["known"] == 2


def test_a_crash_in_a_sub_operator_is_blamed_on_the_sub_operator(shell):
    nested = """
double.algorithm(name="aborts")(lambda a: os.abort())
quadruple = hc.operator(name="quadruple")(lambda a: a * 4)
quadruple.algorithm(name="twice", children=lambda a: double.problem(a))(lambda a: double(double(a)))
"""
    shell.write("kernels.py", KERNELS + nested)
    (entry,) = read_workload(shell.workload(("quadruple", {"a": "float32[4]"})))
    call = pickle.loads(pickle.dumps((tune_entry, entry, Job(imports=("kernels",)))))
    parent, child = call[0](*call[1:]).records
    assert outcomes(parent)["twice"].status == "timed"
    assert (child.operator, outcomes(child)["aborts"].status) == ("kernels.double", "failed")


def test_a_problem_that_cannot_be_tuned_fails_the_command_but_not_the_others(shell):
    shell.write("kernels.py", KERNELS + "hc.operator(name='fatal')(lambda a: os.abort())")
    shell.workload(("fatal", {"a": "float32[64]"}), ("kernels.double", {"a": "float32[4]"}))
    shell.call("tune work.jsonl --import kernels -o plan.json", code=1)
    assert "work.jsonl, line 1" in shell.err
    assert [record.operator for record in read_plan("plan.json")] == ["kernels.double"]


@pytest.mark.parametrize(("stop", "store"), [(signal.SIGKILL, "none"), (signal.SIGINT, "s.db")])
def test_a_stopped_run_is_taken_up_where_it_was(shell, stop, store):
    waits = """
@double.algorithm
def waits(a):
    while a.size == 2 and not os.path.exists("go"):
        with open("pid", "w") as file:
            file.write(str(os.getpid()))
        time.sleep(0.01)
    return a * 2
"""
    shell.write("kernels.py", KERNELS + waits)
    doubles(shell, 8, 4, 2)
    command = f"tune work.jsonl --import kernels -o plan.json --store {store} --json"
    with shell.start("-m", "heurcache", *command.split()) as process:
        deadline = time.monotonic() + 60
        while not os.path.exists("pid") and time.monotonic() < deadline:
            time.sleep(0.01)
        process.send_signal(stop)
        assert process.wait(60) == {signal.SIGKILL: -9, signal.SIGINT: 130}[stop]
        shell.write("go", "")
        process.communicate(timeout=60)  # The pipes close only when the worker has gone too.
    summary = shell.call(command)
    assert [problem["status"] for problem in summary["problems"]] == ["known", "known", "tuned"]
    assert len(read_plan("plan.json")) == 3
    assert not os.path.exists("plan.json.partial")


def test_only_what_changed_is_measured_again_and_check_follows(shell):
    def kernels(*bodies):
        log = "open('log', 'a').write('%s\\n')"
        more = "".join(
            f"@double.algorithm\ndef {name}(a):\n    {log % name}\n    return {body}\n"
            for name, body in bodies
        )
        shell.write("kernels.py", KERNELS + more)
        shell.write("log", "")

    doubles(shell, 4)
    tune = "tune work.jsonl --import kernels -o plan.json --store none"
    kernels(("kept", "a * 2"), ("edited", "a * 2"), ("removed", "a * 2"))
    shell.call(tune)
    kernels(("kept", "a * 2"), ("edited", "2 * a"))
    findings = shell.call("check plan.json --import kernels --json", code=1)["findings"]
    assert {f["cause"] for f in findings} == {"edited has changed", "removed no longer exists"}
    shell.call(tune)
    assert "edited" in (shell.folder / "log").read_text()
    assert outcomes(*read_plan("plan.json")).keys() == {"reference", "added", "kept", "edited"}
    kernels(("kept", "a * 2"), ("edited", "2 * a"), ("new", "a * 2"))
    assert "never measured with new" in shell.call("check plan.json --import kernels", code=1)


def test_the_budget_goes_to_the_costliest_problems(shell):
    square = [{"a": f"float32[{n},{n}]", "b": f"float32[{n},{n}]"} for n in (8, 16, 64)]
    calls = [{"calls": 10**6}, {"calls": 2, "seconds": 0.1}, {}]
    shell.workload(*(("matmul", *line) for line in reversed([*zip(square, calls, strict=True)])))
    problems = shell.call("tune work.jsonl --budget 0.1ms -o plan.json --json")["problems"]
    found = [(problem["arguments"]["a"]["shape"][0], problem["status"]) for problem in problems]
    assert found == [(8, "tuned"), (16, "left"), (64, "left")]
    assert shell.call("check plan.json work.jsonl", code=1).count("is not in the plan") == 2


def test_gpu_problems_are_ordered_on_a_machine_that_may_have_no_gpu(shell):
    arrays = [{"shape": [n, n], "device": "cuda"} for n in (8, 512)]
    out_dtype = {"class": "numpy.float16"}
    path = shell.workload(*(("matmul", {"a": a, "b": a, "out_dtype": out_dtype}) for a in arrays))
    work = schedule.ranked(read_workload(path))
    assert [entry.arguments["a"]["shape"][0] for entry, _ in work] == [512, 8]


def test_a_share_grows_with_cost_and_never_passes_the_budget():
    shares = [schedule.share(100, cost, 10, 3) for cost in (9, 1, 0)]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(100)
    assert [schedule.share(seconds, 1, 10, 3) for seconds in (0.5, -1)] == [0.5, 0]


def test_a_plan_keeps_its_other_machines(shell):
    shell.workload(("matmul", {"a": "float32[4,4]", "b": "float32[4,4]"}))
    shell.call("tune work.jsonl --threads 3 -o plan.json")
    shell.call("tune work.jsonl --threads 1 --threads 2 -o plan.json")
    threads = {json.loads(record.identity)["threads"] for record in read_plan("plan.json")}
    assert threads == {"1", "2", "3"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (("absent.op", {}), "--import"),
        (("matmul", {"a": "float32[2,3]"}), "'b' is missing"),
        (("matmul", {"a": "float32[2,3]", "b": "float32[2,3]"}), "matmul: "),
        (("matmul", {"a": 1, "c": 2}), "no parameter 'c'"),
    ],
)
def test_a_line_that_poses_no_problem_stops_the_command_before_any_trial(shell, line, cause):
    shell.workload(("matmul", {"a": "float32[2,2]", "b": "float32[2,2]"}), line)
    shell.call("tune work.jsonl -o plan.json", code=2)
    assert "work.jsonl, line 2: " in shell.err
    assert cause in shell.err
    assert os.listdir() == ["work.jsonl"]


def test_an_output_that_is_no_plan_is_not_overwritten(shell):
    before = shell.workload(("matmul", {"a": "float32[2,2]", "b": "float32[2,2]"})).read_text()
    shell.call("tune work.jsonl -o work.jsonl", code=2)
    assert (shell.folder / "work.jsonl").read_text() == before


def test_an_output_that_is_a_folder_is_refused_before_any_trial(shell):
    shell.workload(("matmul", {"a": "float32[2,2]", "b": "float32[2,2]"}))
    shell.call("tune work.jsonl -o .", code=2)
    assert shell.err == "heurcache: error: cannot write .: it is a folder\n"
