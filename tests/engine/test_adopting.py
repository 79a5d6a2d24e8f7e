"""An author's own rule, and the hints that a library ships."""

import json

import pytest

import heurcache as hc
from families import POOL, crossing, log_uniform, loss
from heurcache.store import open_store
from heurcache.store.plan_file import write_plan
from support import Doubler


def by_size(x):
    return "bulk" if x.size >= 1000 else "reference"


@pytest.mark.parametrize(
    "settings", [{}, {"mode": "heuristic"}, {"mode": "frozen"}, {"reproducible": True}]
)
def test_the_authors_rule_serves_from_the_first_call(clock, settings):
    hc.configure(**settings)
    double = crossing(clock, options={"heuristic": by_size})
    served = [double.served_by(POOL[:size]) for size in (5000, 50, 7001, 51)]
    assert served == ["bulk", "reference"] * 2
    assert sum(double.runs.values()) == 4
    with hc.settings(mode="off"):
        assert double.served_by(POOL[:5000]) == "reference"


def test_a_good_rule_is_hardly_slowed_and_a_bad_one_is_overruled(clock):
    assert loss(crossing(clock, options={"heuristic": by_size}), log_uniform(3000)) < 1.03
    wrong = crossing(clock, options={"heuristic": lambda: "bulk"})
    loss(wrong, log_uniform(3000))
    assert wrong.op.explain(POOL[:101]).chosen == "reference"


def test_when_still_applies_to_the_rules_choice(clock):
    double = Doubler(clock, options={"heuristic": lambda: "even"})
    double.add("even", 0.001, when=lambda x: x.size % 2 == 0)
    served = [double.served_by(POOL[:size]) for size in (10, 11, 12, 13)]
    assert served == ["even", "reference"] * 2


@pytest.mark.parametrize("rule", [lambda x: "absent", lambda x: [], lambda x: 1 / 0])
def test_a_broken_rule_costs_one_warning_and_the_family_learns_without_it(clock, rule):
    double = Doubler(clock, fast=0.001, options={"heuristic": rule})
    with pytest.warns(hc.HeurcacheWarning, match="heuristic=") as caught:
        assert [double.served_by(POOL[:size]) for size in (10, 11, 12)] == ["reference"] * 3
        for size in log_uniform(500):
            double.op(POOL[:size])
    assert len(caught) == 1
    assert double.runs["reference"] < 100


@pytest.fixture
def shipped(clock, store, tmp_path):
    double = crossing(clock)
    for size in (31, 201, 2501, 20_001):
        double.op.tune(POOL[:size])
    write_plan(tmp_path / "hints.json", open_store(str(store)).records())
    hc.configure(store="none")
    return tmp_path / "hints.json"


def test_hints_are_rankings_on_their_own_machine_and_a_guess_on_another(clock, shipped):
    assert crossing(clock, options={"hints": shipped}).op.explain(POOL[:2501]).origin == "stored"
    plan = json.loads(shipped.read_text())
    plan["machines"][0]["identity"]["cpu"] = "another"
    shipped.write_text(json.dumps(plan))
    double = crossing(clock, options={"hints": shipped})
    report = double.op.explain(POOL[:20_001])
    assert (report.chosen, report.origin) == ("bulk", "predicted")
    double.times["bulk"] = lambda x: 1e-4 * x.size
    loss(double, log_uniform(500))
    assert double.op.explain(POOL[:10_001]).chosen == "reference"


@pytest.mark.parametrize("content", [None, b"", b"\xff{", b'{"format": 99}', b"[]"])
def test_hints_that_cannot_be_read_are_ignored(clock, tmp_path, content):
    if content is not None:
        (tmp_path / "hints.json").write_bytes(content)
    double = crossing(clock, options={"hints": tmp_path / "hints.json"})
    assert double.served_by(POOL[:5000]) == "reference"
