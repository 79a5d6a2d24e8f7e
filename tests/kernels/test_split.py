"""The limits of float32 as pairs of bfloat16."""

import numpy as np
import pytest

import heurcache as hc
from conformance.suite import forced
from heurcache import _cpu

pytestmark = pytest.mark.skipif("amx" not in _cpu.features(), reason="needs a matrix unit")


@pytest.fixture(autouse=True)
def fast(clean_slate):
    hc.configure(precision="fast")


def test_it_is_not_offered_by_default():
    with hc.settings(precision="default"):
        assert "split_bf16" not in hc.conv_bias.algorithms(*_operands())


def _operands():
    random = np.random.default_rng(0)
    return random.standard_normal((2, 40, 9, 150), "f4"), random.standard_normal(
        (35, 40, 3, 3), "f4"
    )


@pytest.mark.parametrize(
    ("first", "second"), [(1e-36, 1e10), (1e10, 1e-36), (1e-19, 1e-19), (np.inf, 1), (1, np.nan)]
)
def test_values_that_the_unit_would_lose_are_declined(first, second):
    x, w = _operands()
    with pytest.raises(hc.Decline):
        forced(hc.conv_bias, "split_bf16", x * np.float32(first), w * np.float32(second))


@pytest.mark.parametrize("scale", [0, 1e-25, 1, 1e25])
def test_other_magnitudes_keep_their_precision(scale):
    x, w = _operands()
    x *= scale
    expected = hc.conv_bias(x.astype("f8"), w.astype("f8"), padding=1)
    found = forced(hc.conv_bias, "split_bf16", x, w, padding=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * abs(expected).max())


def test_errors_of_one_sign_stay_within_the_contract():
    worst = np.float32(1 + 2.0**-8 - 2.0**-17)  # Its low half is as large as can be.
    x, w = np.full((1, 512, 4, 4), worst), np.full((16, 512, 1, 1), worst)
    np.testing.assert_allclose(
        forced(hc.conv_bias, "split_bf16", x, w), 512 * float(worst) ** 2, 5e-5
    )
