"""Operators and classes that the recorded script defines itself, and so knows as `__main__`'s."""

import json

from heurcache.store.plan_file import read_plan

LIBRARY = """
import heurcache as hc

@hc.operator
def shift(a, edge):
    return a + edge.value
"""
APP = """
import enum, time
import numpy as np
import heurcache as hc
from library import shift

class Options:
    class Edge(enum.Enum):
        WRAP = 1

@hc.operator
def double(a):
    return a * 2

@hc.operator(key={"step": None}, mutates=["a"], inputs=lambda: {"options": Options()})
def grow(a, edge, options, step):
    time.sleep(0.005)
    a *= 2 * step

@grow.algorithm(children=lambda a: double.problem(a))
def nested(a, edge, options, step):
    a[...] = double(a) * step

if __name__ == "__main__":
    a, edge = np.ones(8, "f4"), Options.Edge.WRAP
    grow(a, edge, Options(), 3)
    shift(a, edge)
    report = grow.explain(a, edge, Options(), 3)
    print(*(each.origin for each in (report, *report.children, shift.explain(a, edge))))
"""


def test_a_scripts_sub_operators_and_classes_are_filed_under_its_names(shell):
    shell.write("library.py", LIBRARY)
    shell.write("app.py", APP)
    shell.python("app.py", record="work.jsonl", mode="heuristic")
    with open("work.jsonl", "a") as file:  # Another program imports the same module.
        file.write(json.dumps({"operator": "app.double", "arguments": {"a": "int8[2]"}}) + "\n")
    shell.run("tune work.jsonl --import app -o plan.json --store none")
    names = {record.operator for record in read_plan("plan.json")}
    assert names == {"__main__.grow", "__main__.double", "app.double", "library.shift"}
    origins = shell.python("app.py", plan="plan.json", mode="frozen", on_miss="error")
    assert (origins.split(), shell.err) == (["stored"] * 3, "")
    shell.run("check plan.json work.jsonl --import app")


def test_a_file_whose_name_another_module_has_is_refused(shell):
    shell.write("json.py", "")
    shell.call("kernels --import json.py", code=2)
    assert "the name 'json' is taken" in shell.err
