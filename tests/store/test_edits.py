"""What is measured again after a program's source has been edited."""

import functools

import pytest

import heurcache as hc
from heurcache.dispatch.functions.version import version_of
from support import python, ramp

REFERENCE = """
@hc.operator(name="double")
def double(x):
    return ran("reference", 0.004, x) * 2
"""
ADD = """
@double.algorithm
def add(x):
    return ran("add", 0.001, x) + x
"""
SHIFT = """
@double.algorithm
def shift(x):
    return ran("shift", 0.002, x) * 4 / 2
"""
MOVED_ADD = '''

@double.algorithm
def add(x):
    """Adds it to itself."""
    # Addition is cheap.
    return (
        ran("add", 0.001, x)
        + x
    )
'''
NEW = ADD.replace("add", "new").replace("0.001", "0.0005")


@pytest.fixture
def start(store, clock):
    """Runs a program afresh. Returns the choice, its origin and the algorithms that ran."""

    def start(*parts):
        names = set()

        def ran(name, seconds, x):
            names.add(name)
            clock.spend(seconds)
            return x

        program = {"hc": hc, "ran": ran}
        exec("".join(parts), program)
        with hc.settings(mode="tune"):
            assert (program["double"](ramp(8)) == ramp(8) * 2).all()
            report = program["double"].explain(ramp(8))
        return report.chosen, report.origin, names

    assert start(REFERENCE, ADD, SHIFT) == ("add", "measured", {"reference", "add", "shift"})
    return start


def test_reordering_moving_and_commenting_measure_nothing(start):
    assert start("\n\n", REFERENCE, SHIFT, MOVED_ADD) == ("add", "stored", {"add"})


def test_removing_the_winner_promotes_the_next_without_measuring(start):
    assert start(REFERENCE, SHIFT) == ("shift", "stored", {"shift"})
    assert start(REFERENCE, ADD, SHIFT) == ("add", "stored", {"add"})


def test_only_an_edited_algorithm_is_measured_again(start):
    # The reference runs too, to give the expected result.
    edited = SHIFT.replace("0.002", "0.0002")
    assert start(REFERENCE, ADD, edited) == ("shift", "measured", {"reference", "shift"})
    assert start(REFERENCE, ADD, edited) == ("shift", "stored", {"shift"})


def test_only_an_added_algorithm_is_measured(start):
    assert start(REFERENCE, ADD, SHIFT, NEW) == ("new", "measured", {"reference", "new"})


def test_an_edit_that_breaks_the_winner_is_caught(start):
    with pytest.warns(hc.HeurcacheWarning, match="add is rejected"):
        assert start(REFERENCE, ADD.replace("+ x", "- x"), SHIFT)[0] == "shift"


def test_editing_the_reference_checks_everything_again(start):
    assert start(REFERENCE.replace("* 2", "* 2.0"), ADD, SHIFT)[2] == {"reference", "add", "shift"}


def version(source, **names):
    exec(source, names)
    return version_of(names["f"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f = lambda x: x + 1", "f = lambda x: x + 1.0"),
        ("f = lambda x: x < 1", "f = lambda x: x <= 1"),
        ("f = lambda a, b: a - b", "f = lambda b, a: a - b"),
        ("f = lambda x: x.sum(axis=0)", "f = lambda x: x.sum(out=0)"),
        ("f = lambda x: [v * 2 for v in x]", "f = lambda x: [v * 3 for v in x]"),
        ("f = lambda x, *, tile=8: x", "f = lambda x, *, tile=16: x"),
        ("def f(x):\n if x:\n  a()\n b()", "def f(x):\n if x:\n  a()\n  b()"),
    ],
)
def test_a_change_of_behaviour_changes_the_version(before, after):
    assert version(before) != version(after)


def test_a_version_does_not_depend_on_where_a_module_was_imported():
    body = "def f(x):\n return math.sqrt(x)"
    assert version(f"import math\n{body}") == version(body)


def test_a_version_looks_through_wrappers_and_counts_partial_arguments():
    def body(x, tile):
        return x * tile

    assert version_of(functools.cache(body)) == version_of(body)
    assert version_of(functools.partial(body, tile=1)) != version_of(
        functools.partial(body, tile=2)
    )


def test_a_version_is_the_same_in_every_process():
    code = """
        from heurcache.dispatch.functions.version import version_of
        print(version_of(lambda x, log=object(): x in {"a", "b", "c", "d"} and f"{x!r}"))
    """
    assert python(code, PYTHONHASHSEED=1) == python(code, PYTHONHASHSEED=2)
