import pytest

from conformance import cases
from conformance.suite import check_operator
from cuda_support.gpu import get, put

# Those that promote to a type that GPUs take.
TYPES = set(cases.TYPES) - {"complex64", "complex128", "int16", "uint64", "bool"}


@pytest.mark.parametrize("operator", ["conv_bias", "matmul"])
def test_every_algorithm_meets_the_contract(operator):
    runs = check_operator(
        operator,
        put=put,
        get=get,
        dtypes=sorted(TYPES),
        backends=("cuda", "cuda_vendor"),
        awkward=True,
        problems=150,
        exempt=("torch",),
    )
    assert runs["cuda_direct"] > 75
