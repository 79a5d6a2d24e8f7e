import pytest

import heurcache as hc
from conformance.suite import PROBLEMS, check_operator, instruction_sets
from heurcache.dispatch.registry import BUILT_INS


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("operator", BUILT_INS)
def test_every_algorithm_meets_the_contract(operator, isa):
    # Private operators take few types and have few algorithms.
    problems = PROBLEMS // 5 if operator.startswith("heurcache.") else PROBLEMS
    with hc.settings(isa=isa):
        assert check_operator(operator, problems=problems)
