"""A built-in operator that gains a parameter still finds what the release stored."""

import inspect
import json
from pathlib import Path

import pytest

import heurcache as hc
from heurcache.model.problem import Problem
from heurcache.offline.problems import built_in, entry_of, pose
from heurcache.store import open_store
from heurcache.store.plan_file import PlanFile, read_plan
from heurcache.store.workload import read_workload

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDS = [
    record
    for path in ("plan-format-1.json", "release_0_1/plan.json")
    for record in read_plan(FIXTURES / path)
    if built_in(record.operator)
]


def with_a_new_parameter(problem, value, default=1):
    """Return the problem as a later version poses it, whose operator also takes `extra`."""
    now = problem.owner

    def function():
        pass

    extra = inspect.Parameter("extra", inspect.Parameter.KEYWORD_ONLY, default=default)
    parameters = [*now.signature.parameters.values(), extra]
    function.__signature__ = now.signature.replace(parameters=parameters)
    later = type(now)(now.name, function, now.host_reference, None)
    return Problem(problem.operator, {**problem.values, "extra": value}, later)


def test_the_releases_rankings_are_found_after_a_parameter_is_added(location):
    assert {record.operator for record in RECORDS} >= {"conv_bias", "matmul"}
    store = open_store(location)
    store.put(RECORDS)
    for record in RECORDS:
        text = with_a_new_parameter(pose(entry_of(record)), 1).text
        assert text == record.problem
        for source in (store, PlanFile(RECORDS)):
            assert source.get(record.identity, record.operator, text).outcomes == record.outcomes


@pytest.mark.parametrize("default", [None, False, "zeros", (0, 0.5)])
def test_the_releases_workload_poses_the_same_problems_after_a_parameter_is_added(default):
    entries = [
        e for e in read_workload(FIXTURES / "workload-format-1.jsonl") if built_in(e.operator)
    ]
    assert len(entries) == 3
    for problem in map(pose, entries):
        assert with_a_new_parameter(problem, default, default).text == problem.text


def test_conv2d_spells_each_parameter_that_the_release_did():
    problem = hc.conv2d.problem(hc.TensorSpec((4, 4)), hc.TensorSpec((3, 3)))
    names = "x w bias stride padding dilation groups layout flip out_dtype out"
    assert " ".join(json.loads(problem.text)) == names


@pytest.mark.parametrize("value", [2, True, 1.0, None])
def test_a_new_parameter_is_named_at_any_other_value(value):
    problem = pose(entry_of(RECORDS[0]))
    expected = f'{problem.text[:-1]},"extra":{json.dumps(value)}}}'
    assert with_a_new_parameter(problem, value).text == expected


def test_a_users_defaults_are_named_since_they_may_change():
    scale = hc.operator(lambda x, factor=2: x * factor, name="scale")
    assert scale.problem(3).text == '{"x":3,"factor":2}'
