import warnings

import pytest

import heurcache as hc
from heurcache.store.plan_file import write_plan
from heurcache.store.transfer import load_records
from support import Doubler, ramp


@pytest.fixture
def plan(clock, store, tmp_path):
    doubler = Doubler(clock)
    doubler.add("quick", 0.001, version=1)
    doubler.op.tune(ramp(8))
    write_plan(tmp_path / "plan.json", load_records(str(store)))
    hc.configure(mode="frozen", plan=tmp_path / "plan.json")


@pytest.mark.parametrize("size", [8, 9], ids=["planned", "predicted"])
@pytest.mark.parametrize(("version", "fate"), [(2, "has changed"), (None, "no longer exists")])
def test_a_frozen_plan_that_is_stale_costs_one_warning(plan, clock, size, version, fate):
    doubler = Doubler(clock)
    if version:
        doubler.add("quick", 0.001, version=version)
    with pytest.warns(hc.HeurcacheWarning, match=f"is stale: 'quick' of double {fate}") as caught:
        assert [doubler.served_by(ramp(n)) for n in (size, size, 10)] == ["reference"] * 3
    assert len(caught) == 1


def test_a_current_plan_costs_no_warning_whatever_is_ruled_out(plan, clock):
    doubler = Doubler(clock)
    doubler.add("quick", 0.001, version=1)
    with warnings.catch_warnings(action="error"):
        assert [doubler.served_by(ramp(n)) for n in (8, 9)] == ["quick"] * 2
        with hc.settings(batch_invariant=True):
            assert doubler.served_by(ramp(8)) == "reference"
        doubler.op.using("reference")(ramp(8))
