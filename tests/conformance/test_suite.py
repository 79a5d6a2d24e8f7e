"""The suite fails for each fault that it is there to find."""

import itertools
import types

import numpy as np
import pytest

import heurcache as hc
from conformance import cases, oracle, suite


@pytest.fixture
def check(monkeypatch):
    """Checks an operator that doubles, with the given function as a built-in algorithm."""

    def generate(draw):
        x = draw.values(draw.size(20), "f8")
        return cases.Case({"x": x}, oracle.Expected(2 * x, x.dtype, direct=1e-300))

    def check(function, **options):
        hc.operator(name="double")(lambda x: 2 * x).algorithm(name="rival", **options)(function)
        for algorithm in itertools.chain(*hc.registry.kernels("double").values()):
            algorithm.builtin = True
        return suite.check_operator("double", problems=40)

    monkeypatch.setattr(suite, "generator_of", lambda name: generate)
    monkeypatch.setattr(suite, "MOST_DRAWS", 60)
    return check


def test_a_right_algorithm_passes(check):
    assert check(lambda x: x + x) == {"reference": 40, "rival": 40}


@pytest.mark.parametrize("factor", [2.0001, np.nan])
def test_a_wrong_algorithm_fails(check, factor):
    with pytest.raises(AssertionError, match="rival on"):
        check(lambda x: factor * x)


def test_an_algorithm_that_accepts_nothing_fails(check):
    with pytest.raises(AssertionError, match=r"rival solved 0 .* declined 0"):
        check(lambda x: x + x, when=lambda x: False)


def test_an_algorithm_that_declines_most_values_fails(check):
    calls = itertools.count()

    def reluctant(x):
        if next(calls) % 4:
            raise hc.Decline
        return x + x

    with pytest.raises(AssertionError, match=r"rival solved 15 .* declined 45"):
        check(reluctant)


@pytest.mark.parametrize("folder", ["unheard_of", "matmul"])
def test_a_built_in_without_generated_problems_fails(monkeypatch, folder):
    module = types.ModuleType(f"heurcache.ops.{folder}.operator")
    monkeypatch.setitem(suite.BUILT_INS, "newcomer", lambda: module)
    with pytest.raises(AssertionError, match=rf"newcomer\(draw\) in tests/conformance/{folder}.py"):
        suite.generator_of("newcomer")
