"""A plan that release 0.1.0 tuned keeps serving its problems, with the algorithms that it names.

It was tuned on one thread with isa="baseline", so that any processor runs its algorithms; the tests
put this machine's identity into a copy. `choices.json` has what the release then chose in frozen
mode. test_released.py says how the files were made.
"""

import itertools
import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import heurcache as hc
from fixtures.release_0_1 import program
from heurcache.cli import main
from heurcache.dispatch.functions import format_1, version
from heurcache.dispatch.registry import operators
from heurcache.store.machines import cpu_identity
from heurcache.tuning.search import OUT_OF_TIME

FOLDER = Path(program.__file__).parent
CHOICES = json.loads((FOLDER / "choices.json").read_text())

pytestmark = pytest.mark.filterwarnings("error::heurcache.HeurcacheWarning")
same_python = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="default versions hash the bytecode of Python 3.11"
)


@pytest.fixture(autouse=True)
def plan(clean_slate, tmp_path):
    hc.configure(isa="baseline", threads=1)
    content = json.loads((FOLDER / "plan.json").read_text())
    content["machines"][0]["identity"] = json.loads(cpu_identity())
    path = tmp_path / "plan.json"
    path.write_text(json.dumps(content))
    hc.configure(mode="frozen", plan=path, on_miss="error")
    return path


@pytest.fixture
def raised_versions(monkeypatch):
    for name in ("conv2d", "conv_bias", "matmul"):
        for algorithm in set(itertools.chain(*hc.registry.kernels(name).values())):
            monkeypatch.setitem(vars(algorithm), "version", f"{algorithm.version}1")


@pytest.fixture
def other_hashes(monkeypatch):
    monkeypatch.setattr(version, "version_of", lambda *given: f"v{format_1.version_of(*given)}")
    monkeypatch.setattr(version, "basis_of", lambda *given: f"b{format_1.basis_of(*given)}")


@pytest.fixture
def import_program(monkeypatch):
    """Returns a function that defines the program's operators anew, with one edit of its source."""
    for name, operator in list(operators.items()):
        monkeypatch.setitem(operators, name, operator)  # Puts the originals back afterwards.

    def run(old="", new=""):
        source, module = (FOLDER / "program.py").read_text(), types.ModuleType(program.__name__)
        assert old in source
        exec(source.replace(old, new), vars(module))
        return module

    return run


def built_in_calls(kind):
    if kind == "torch":
        return program.built_in_calls(pytest.importorskip("torch").from_numpy)
    return program.built_in_calls(np.asarray) | program.quantised_calls()


def assert_served_as_planned(kind, calls):
    chosen = {}
    with np.load(FOLDER / "results.npz") as results:
        for name, (operator, args, kwargs) in calls.items():
            result, right = operator(*args, **kwargs), results[name]
            values = np.asarray(result.values if isinstance(result, hc.Quantized) else result)
            # The stored levels were rounded in float64, so a tie may fall the other way.
            allowed = 1 if name == "quantised_layer" else 1e-4 * np.abs(right).max()
            np.testing.assert_allclose(values, right, rtol=0, atol=allowed, err_msg=name)
            report = operator.explain(*args, **kwargs)
            chosen[name] = report.path, report.origin
    assert chosen == {name: (path, "stored") for name, path in CHOICES[kind].items()}


@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_built_in_operators_are_served_as_planned(kind):
    assert_served_as_planned(kind, built_in_calls(kind))


@same_python
def test_a_users_operators_are_served_as_planned():
    assert_served_as_planned("own", program.own_calls())


def test_a_problem_that_was_not_planned_is_still_an_error():
    with pytest.raises(hc.PlanError, match="is not in"):
        hc.matmul(program.wave(3, 5), program.wave(5, 3))


@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_built_ins_keep_their_places_when_their_versions_rise(raised_versions, kind):
    assert_served_as_planned(kind, built_in_calls(kind))


def test_the_plan_still_predicts_when_versions_rise(raised_versions):
    with hc.settings(on_miss="predict"):
        assert hc.matmul.explain(program.wave(25, 40), program.wave(40, 16)).origin == "predicted"


@pytest.mark.parametrize("source", ["plan", "store"])
def test_a_learning_mode_measures_a_built_in_again_when_its_version_rises(
    raised_versions, plan, store, source
):
    if source == "store":
        assert main(["import", str(plan), "--store", str(store)]) == 0
        hc.configure(plan=None)
    hc.configure(mode="tune", on_miss=None, budget=0.01)
    operator, args, _ = built_in_calls("numpy")["matmul"]
    operator(*args)
    assert operator.explain(*args).origin == "measured"


@pytest.mark.parametrize("lack", ["stale", "out of time"])
def test_what_a_plan_lacks_is_measured_once_and_then_read_from_the_store(plan, store, lack):
    content = json.loads(plan.read_text())
    for problem in content["machines"][0]["problems"]:
        problem["spent"] = 0
        for outcome in problem["outcomes"][1:]:
            if lack == "stale":
                outcome["version"] = "0"
            else:
                outcome.update(status="skipped", seconds=None, reason=OUT_OF_TIME)
    plan.write_text(json.dumps(content))
    hc.configure(mode="tune", on_miss=None, budget=0.05)
    operator, args, _ = built_in_calls("numpy")["matmul"]
    for origin in "measured", "stored":
        hc.cache_clear()
        operator(*args)
        assert operator.explain(*args).origin == origin


@same_python
@pytest.mark.parametrize("mode", ["frozen", "auto"])
def test_unchanged_functions_keep_their_places_when_hashed_otherwise(
    other_hashes, import_program, mode
):
    calls = import_program().own_calls()
    for operator, _, _ in calls.values():
        assert operator._definition.basis != operator._definition.format_1_basis
    hc.configure(mode=mode)
    assert_served_as_planned("own", calls)


@same_python
def test_check_and_prune_find_nothing_stale_in_functions_that_are_hashed_otherwise(
    other_hashes, import_program, plan, capsys
):
    import_program()
    content = json.loads(plan.read_text())
    (machine,) = content["machines"]
    machine["problems"] = [p for p in machine["problems"] if p["operator"].endswith("row_sums")]
    plan.write_text(json.dumps(content))
    assert main(["check", str(plan)]) == 0
    assert main(["prune", str(plan)]) == 0
    assert "removed 0 of 1 problem, and stale results from 0" in capsys.readouterr().out


@same_python
def test_an_algorithm_added_after_a_call_is_predicted_from_the_plan(other_hashes, import_program):
    own = import_program("@amplify.algorithm\n", "")
    hc.configure(on_miss="predict")
    x = own.wave(301, dtype=np.float64)
    assert own.amplify.explain(x).chosen == "reference"
    own.amplify.algorithm(own.whole)
    assert own.amplify.explain(x).chosen == "whole"


@same_python
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("amplify", "return GAIN * rectify(x)", "return rectify(x) * GAIN"),
        ("accumulate", "version=7", "version=8"),
    ],
)
def test_an_algorithm_that_has_changed_is_stale(other_hashes, import_program, name, old, new):
    operator, args, _ = import_program(old, new).own_calls()[name]
    with pytest.warns(hc.HeurcacheWarning, match=f"{CHOICES['own'][name]}' of .* has changed"):
        operator(*args)
    assert operator.explain(*args).chosen == "reference"


@same_python
def test_an_operator_that_has_changed_is_not_in_the_plan(other_hashes, import_program):
    operator, args, _ = import_program("[sum(row) for", "[max(row) for").own_calls()["row_sums"]
    with pytest.warns(hc.HeurcacheWarning, match="has changed"), pytest.raises(hc.PlanError):
        operator(*args)
