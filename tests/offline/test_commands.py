import json
import re
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import pytest

import heurcache as hc
from heurcache.cli import COMMANDS
from heurcache.store.plan_file import read_plan, write_plan
from heurcache.store.transfer import load_records
from support import Doubler, ramp

FIXTURE = Path(__file__).parents[1] / "fixtures" / "plan-format-1.json"


@pytest.fixture
def double(shell, store, clock):
    """Two problems in the store and in plan.json, and other machines in others.json."""
    double = Doubler(clock, fast=0.001, slow=0.002)
    for size in (4, 8):
        double.op.tune(ramp(size))
    shell.call("export -o plan.json")
    shutil.copy(FIXTURE, "others.json")
    return double


@pytest.mark.parametrize("command", [name.rstrip("_") for name in COMMANDS])
def test_help_has_an_example_and_the_exit_codes(shell, command):
    text = shell.call(f"{command} --help")
    assert f"heurcache {command}" in text.partition("examples:")[2]
    assert "--json" in text
    assert "exit codes" in text


def test_info_describes_the_machine_the_store_and_cuda(shell, double, store):
    from heurcache.backends.cuda import diagnose

    data = shell.call(f"info --json --store {store}")
    assert data["cuda"] == diagnose()
    assert data["store"] == {"location": str(store), "problems": 2, "machines": 1}
    assert data["machine"]["cpu"] in shell.call("info")


def test_show_lists_choices_and_filters_them(shell, double):
    problems = shell.call("show --json")["problems"]
    assert [(p["arguments"]["x"]["shape"], p["chosen"]) for p in problems] == [
        ([4], "fast"),
        ([8], "fast"),
    ]
    text = shell.call("show plan.json others.json --other-machines --candidates")
    assert "blocked[tile=64]" in text
    assert "rejected: crashed" in text
    assert "double" not in text
    assert shell.call("show plan.json others.json --operator matmul").endswith("\n1 problem\n")


def test_samples_are_shown_as_such_and_do_not_cover_a_workload(shell, store, clock):
    double = Doubler(clock, fast=0.001)
    for size in (101 + 37 * step % 100 for step in range(60)):
        double.op(ramp(size))
    problems = shell.call("show --json")["problems"]
    assert {problem["sampled"] for problem in problems} == {True}
    assert "(fast)" in shell.call("show")
    shell.call("export -o plan.json")
    report = shell.call("check plan.json --json")
    assert report["findings"] == []
    assert report["checks"]["real"] > 0
    shell.workload(("double", problems[0]["arguments"]))
    for option in ("", "--any-machine"):
        assert "is not in the plan" in shell.call(f"check plan.json work.jsonl {option}", code=1)
    double.add("fast", 0.001, version=2)
    assert "fast has changed" in shell.call("check plan.json", code=1)


def test_names_from_files_stay_text(shell):
    record = replace(read_plan(FIXTURE)[0], operator="[/bold]:smile:\x1b[2J\ud800")
    write_plan("plan.json", [record])
    assert r"[/bold]:smile:\x1b[2J\ud800(" in shell.call("show plan.json")


def test_a_name_that_the_locale_cannot_encode_is_escaped(shell, monkeypatch):
    write_plan("plan.json", [replace(read_plan(FIXTURE)[0], operator="naïve")])
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"na\xefve(" in shell.run("show plan.json")


def test_kernels_lists_the_dispatch_table(shell, double):
    table = shell.call("kernels double --json")
    assert {kernel["name"] for kernel in table["double"]["kernels"]} == {*double.times}
    assert "im2col" in shell.call("kernels conv_bias --backend cpu")
    shell.call("kernels absent", code=2)


def test_an_imported_plan_serves_calls_and_importing_twice_changes_nothing(shell, double):
    assert shell.call("import plan.json others.json --store new.db --json")["imported"] == 4
    before = load_records("new.db")
    assert shell.call("import plan.json --store new.db --json") == {"imported": 0, "known": 2}
    assert load_records("new.db") == before
    hc.cache_clear()
    assert double.op.explain(ramp(4)).origin == "stored"


def test_a_plan_with_sorted_keys_is_imported_under_the_names_of_real_calls(shell):
    shell.write("sorted.json", json.dumps(json.loads(FIXTURE.read_text()), sort_keys=True))
    shell.call("import sorted.json --operator matmul --store new.db")
    assert load_records("new.db") == read_plan(FIXTURE)[1:]


def test_merge_keeps_every_machine_and_the_newer_ranking(shell, double):
    old = read_plan("plan.json")[0]
    write_plan("new.json", [replace(old, outcomes=old.outcomes[1:2], updated=old.updated + 9)])
    for sources in ("plan.json others.json new.json", "new.json others.json plan.json"):
        assert shell.call(f"merge {sources} -o all.json --json")["machines"] == 3
        merged = next(record for record in read_plan("all.json") if record.problem == old.problem)
        assert [outcome.name for outcome in merged.outcomes] == ["slow", "fast", "reference"]


def test_exporting_nothing_fails_and_writes_nothing(shell, double):
    shell.call("export -o none.json --operator matmul", code=1)
    assert not (shell.folder / "none.json").exists()


@pytest.mark.parametrize("source", ["", "all.json"])
def test_prune_removes_only_what_it_is_asked_to(shell, double, source):
    shell.call("import others.json --operator geometry.cdist")
    shell.call("export -o all.json")

    def left():
        problems = shell.call(f"show {source} --json")["problems"]
        return sorted((problem["operator"], problem["chosen"]) for problem in problems)

    everything = left()
    assert shell.call(f"prune {source} --operator double --dry-run --json")["removed"] == 2
    assert shell.call(f"prune {source} --older-than 1d --this-machine --json")["removed"] == 0
    assert left() == everything
    double.add("fast", 0.001, version=2)
    assert shell.call(f"prune {source} --json")["trimmed"] == 2
    assert left() == [*[("double", "slow")] * 2, ("geometry.cdist", "blocked[tile=64]")]
    shell.call(f"prune {source} --other-machines")
    assert left() == [("double", "slow")] * 2
    shell.call(f"prune {source} --older-than 0s")
    assert left() == []


def test_check_tells_stale_incomplete_and_foreign_plans_from_good_ones(shell, double):
    def kinds(arguments, code=1):
        findings = shell.call(f"check {arguments} --json", code=code)["findings"]
        return [finding["kind"] for finding in findings]

    shell.workload(("double", {"x": "float32[4]"}))
    shell.workload(("double", {"x": "float32[5]"}), name="more.jsonl")
    assert kinds("plan.json work.jsonl", code=0) == []
    assert kinds("plan.json work.jsonl more.jsonl") == ["incomplete"]

    elsewhere = read_plan(FIXTURE)[0].identity
    write_plan("far.json", [replace(r, identity=elsewhere) for r in read_plan("plan.json")])
    assert kinds("far.json work.jsonl") == ["machine"]
    assert kinds("far.json work.jsonl --any-machine", code=0) == []
    assert kinds("far.json more.jsonl --any-machine") == ["incomplete"]

    double.add("newer", 0.001)
    assert kinds("plan.json work.jsonl") == kinds("far.json work.jsonl --any-machine") == ["stale"]


def test_bench_times_one_problem_and_leaves_the_store_alone(shell, store):
    data = shell.call("bench conv2d 1x4x8x8 Float32[4,4,3,3] stride=(2,1) padding=same --json")
    assert data["arguments"]["stride"] == [2, 1]
    assert data["chosen"] == data["outcomes"][0]["name"]
    assert data["seconds"] > 0
    assert not store.exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("bench matmul 2x2 2x2 a=2x2", "a is given twice"),
        ("bench matmul 2x2 2x2 --threads many", "threads is 'many'"),
        ("bench conv2d 1x3x8x8 4x4x3x3", "expected 4 channels"),
        ("show gone.json", "gone.json: No such file"),
        ("show --import absent", "cannot import absent"),
        ("tune work.jsonl --budget soon", "not a time"),
        ("prune --store none", "--store"),
    ],
)
def test_bad_input_gives_a_message_and_exit_code_2(shell, command, cause):
    shell.call(command, code=2)
    assert cause in shell.err


@pytest.mark.parametrize(
    "command",
    [
        "info --json --store URL",
        "show URL --json",
        "export -o plan.json --store URL",
        "check URL",
        "show --stor=URL --unknown URL",
        "show --store httpURL",
    ],
)
@pytest.mark.parametrize("url", ["redis://me:hunter2@SERVER", "redis://SERVER?password=hunter2"])
def test_a_password_reaches_no_output(shell, command, url):
    with socket.socket() as closed:  # Bound and not listening, so that it refuses.
        closed.bind(("127.0.0.1", 0))
        url = url.replace("SERVER", f"127.0.0.1:{closed.getsockname()[1]}")
        shell.call(command.replace("URL", url), code=0 if "info" in command else 2)
    assert "hunter2" not in shell.out + shell.err


def test_a_merge_of_nothing_fails_and_writes_no_plan(shell):
    shell.call(f"merge {FIXTURE} --operator absent -o plan.json", code=1)
    assert not (shell.folder / "plan.json").exists()


@pytest.mark.parametrize("command", ["export --store s.db", f"merge {FIXTURE}", "report"])
def test_an_output_never_replaces_a_workload_a_store_or_a_newer_plan(shell, command):
    shell.call(f"import {FIXTURE} --store s.db")
    shell.workload(("matmul", {"a": "float32[2,2]", "b": "float32[2,2]"}))
    shell.write("newer.json", '{"format": 2, "machines": []}')
    for path in list(shell.folder.iterdir()):
        before = path.read_bytes()
        shell.call(f"{command} -o {path.name}", code=2)
        assert path.read_bytes() == before


@pytest.mark.parametrize("command", ["show --store", "show", "prune", "export -o p.json --store"])
def test_a_damaged_store_is_named_in_the_error(shell, command):
    shell.write("broken.db", "SQLite format 3\0" + "x" * 200)
    shell.call(f"{command} broken.db", code=2)
    assert re.search(r"the store \S*broken.db has a fault", shell.err)


def test_tuning_fails_if_its_results_have_nowhere_to_go(shell):
    shell.workload(("matmul", {"a": "float32[2,2]", "b": "float32[2,2]"}))
    shell.call("tune work.jsonl --budget 0.1ms --store work.jsonl/store.db", code=2)
    assert "store.db" in shell.err
