import pytest

import heurcache as hc
from conformance.suite import check_operator, instruction_sets
from heurcache.dispatch.registry import BUILT_INS


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("operator", BUILT_INS)
def test_every_algorithm_meets_the_contract(operator, isa):
    with hc.settings(isa=isa):
        assert check_operator(operator)
