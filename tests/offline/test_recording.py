import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import heurcache as hc
from heurcache.dispatch import recorder
from heurcache.store.workload import read_workload
from support import ramp

TYPED = '{"operator": "matmul", "arguments": {"a": "float32[9,9]", "b": "float32[9,9]"}}'


@pytest.fixture
def path(tmp_path):
    hc.configure(record=tmp_path / "work.jsonl")
    return tmp_path / "work.jsonl"


def counts(path):
    recorder.flush()
    return {entry.arguments["a"]["shape"][0]: entry.calls for entry in read_workload(path)}


def multiply(size, times=1):
    a = ramp(size, size)
    for _ in range(times):
        result = hc.matmul(a, a)
    np.testing.assert_allclose(result, a @ a, rtol=1e-5)


def test_a_problem_is_on_disk_after_its_first_call_and_ends_as_one_line(path):
    multiply(2)
    assert [entry.calls for entry in read_workload(path)] == [1]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(multiply, [2, 2, 2, 3], [500] * 4))
    assert counts(path) == {2: 1501, 3: 500}
    assert len(path.read_text().splitlines()) == 2


def test_no_array_data_is_recorded(path):
    hc.operator(name="scaled")(lambda a, by: a * by)(np.full(3, 987654321), 0.31415926)
    assert counts(path) == {3: 1}
    assert "987654321" not in path.read_text()
    assert "31415926" not in path.read_text()


def test_trials_are_not_counted_but_later_calls_of_their_problems_are(path):
    @hc.operator(name="square")
    def square(b):
        return b @ b

    square.algorithm(name="nested")(lambda b: hc.matmul(b, b))
    square.tune(ramp(4, 4))
    assert not path.exists()
    multiply(4, 3)
    assert counts(path) == {4: 3}


def test_only_settings_that_were_chosen_are_recorded(path):
    multiply(2)
    with hc.settings(threads=1, precision="strict", budget=9):
        multiply(2)
    recorded = [entry.settings for entry in read_workload(path)]
    assert recorded[1] == {"threads": 1, "precision": "strict"}
    assert recorded[0].keys() <= {"threads"}  # OMP_NUM_THREADS chooses too.


@pytest.mark.parametrize("ending", ["", "\n" + TYPED[:40], "\n\0\0"])
def test_recording_goes_on_from_a_typed_or_half_written_line(path, ending):
    path.write_text(TYPED + ending)
    multiply(2, 30)
    assert counts(path) == {9: 1, 2: 30}
    assert path.read_text().startswith(TYPED + "\n")


@pytest.mark.parametrize("content", [b"import numpy\n", TYPED.encode("utf-16"), b'{\n "format": 1'])
def test_a_file_that_is_no_workload_is_left_alone(path, content):
    path.write_bytes(content)
    with pytest.warns(hc.HeurcacheWarning, match="not a workload"):
        multiply(2)
    assert path.read_bytes() == content


def test_a_file_that_cannot_be_written_costs_one_warning(path):
    path.mkdir()
    with pytest.warns(hc.HeurcacheWarning, match="cannot record to") as caught:
        multiply(2, 50)
        multiply(3, 50)
        recorder.flush()
    assert len(caught) == 1


def test_processes_and_their_forks_add_up_exactly(shell):
    shell.write(
        "app.py",
        """
        import multiprocessing
        import numpy as np
        import heurcache as hc

        def work(times):
            for size in range(1, 11):
                for _ in range(times):
                    hc.matmul(np.ones((size, 2)), np.ones((2, 2)))

        work(103)
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=work, args=[57]) for _ in range(3)]
        for child in children:
            child.start()
        work(20)
        for child in children:
            child.join()
        """,
    )
    for process in [shell.start("app.py", record="work.jsonl", mode="heuristic") for _ in "abc"]:
        assert process.communicate(timeout=120) == ("", "")
    assert counts("work.jsonl") == dict.fromkeys(range(1, 11), 3 * (123 + 3 * 57))
    assert [file.name for file in sorted(shell.folder.iterdir())] == ["app.py", "work.jsonl"]


def test_a_killed_process_leaves_most_of_its_count(shell):
    code = """import heurcache as hc, numpy as np, os
for _ in range(1000): hc.matmul(np.ones((2, 2)), np.ones((2, 2)))
os.kill(os.getpid(), 9)"""
    shell.python("-c", code, code=-signal.SIGKILL, record="work.jsonl")
    assert 800 <= counts("work.jsonl")[2] <= 1000
