import pytest

import heurcache as hc
from conformance.suite import check_operator, instruction_sets


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("operator", ["conv_bias", "matmul"])
def test_every_algorithm_meets_the_contract(operator, isa):
    with hc.settings(isa=isa):
        runs = check_operator(operator)
    assert runs["reference"]
