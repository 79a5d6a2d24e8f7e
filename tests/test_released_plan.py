"""A plan that release 0.1.0 tuned keeps serving its problems, with the algorithms that it names.

It was tuned on one thread with isa="baseline", so that any processor runs its algorithms; the tests
put this machine's identity into a copy. `choices.json` has what the release then chose in frozen
mode. test_released.py says how the files were made.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import heurcache as hc
from fixtures.release_0_1 import program
from heurcache.store.machines import cpu_identity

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
