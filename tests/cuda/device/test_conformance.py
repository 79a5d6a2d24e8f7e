import pytest

from conformance import cases
from conformance.suite import check_operator
from cuda_support.gpu import get, put

# Those that promote to a type that GPUs take.
TYPES = set(cases.TYPES) - {"complex64", "complex128", "int16", "uint64", "bool"}


OTHER_RANKS = ["conv1d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


@pytest.mark.parametrize("operator", ["conv_bias", "matmul", *OTHER_RANKS])
def test_every_algorithm_meets_the_contract(operator):
    problems = 24 if operator in OTHER_RANKS else 150
    runs = check_operator(
        operator,
        put=put,
        get=get,
        dtypes=sorted(TYPES),
        backends=("cuda", "cuda_vendor"),
        awkward=True,
        problems=problems,
        exempt=("torch", "torch_fused", "blas_fused"),
    )
    assert runs["cuda_direct"] > problems / 2
