import pytest

import heurcache as hc
from conformance.suite import PROBLEMS, check_operator, instruction_sets
from heurcache.dispatch.registry import BUILT_INS


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("operator", BUILT_INS)
def test_every_algorithm_meets_the_contract(operator, isa):
    # The others have few algorithms, or share them.
    problems = PROBLEMS if operator in ("conv2d", "conv_bias", "matmul") else PROBLEMS // 5
    with hc.settings(isa=isa):
        assert check_operator(operator, problems=problems)
