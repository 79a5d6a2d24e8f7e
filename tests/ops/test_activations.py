"""Each activation's own error, over the whole range of its input."""

import numpy as np
import pytest

import heurcache as hc
from conformance import oracle
from conformance.suite import instruction_sets

_SIZES = np.concatenate(
    [np.linspace(0, 12, 2400), np.geomspace(1e-30, 3e38, 798), [np.inf, np.nan]]
)
_INPUTS = np.concatenate([_SIZES, -_SIZES]).astype("f4").reshape(1, 10, 10, 64)


@pytest.mark.parametrize("activation", ["relu", *oracle.CURVES], ids=str)
@pytest.mark.parametrize(("dtype", "bound"), [("f4", 5e-7), ("f8", 2e-14)])
def test_every_form_follows_the_formula(activation, dtype, bound):
    x, w = _INPUTS.astype(dtype), np.ones((64, 1, 1, 1), dtype)
    with np.errstate(over="ignore"):
        expected = oracle.activate(_INPUTS.astype("f8"), activation).astype(dtype)
    names = ["reference", "filter", *["depthwise"] * (dtype == "f4")]
    for isa in instruction_sets():
        for name in names:
            with hc.settings(isa=isa):
                run = hc.conv_bias.using(name)
                found = run(x, w, groups=64, layout="NHWC", activation=activation)
            np.testing.assert_allclose(found, expected, bound / 2, bound / 2, err_msg=name + isa)


def test_layers_that_differ_only_in_slope_keep_their_own():
    x, w = -np.ones((1, 1, 2, 2), "f4"), np.ones((1, 1, 1, 1), "f4")
    for slope in (0.5, 0.25, 0, np.float32(2)):
        assert (hc.Conv2d(w, activation=("leaky_relu", slope))(x) == -slope).all()
        assert (hc.conv_bias(x, w, activation=["leaky_relu", slope]) == -slope).all()
