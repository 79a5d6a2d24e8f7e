"""Layouts that a network gives its layers, and that generated problems seldom have."""

import numpy as np
import pytest

import heurcache as hc
from conformance.suite import forced, instruction_sets


def _slice_of_channels(values):
    """Return the same NCHW values as some channels of a wider channels-last buffer."""
    batch, channels, *image = values.shape
    wide = np.full((batch, *image, channels + 24), np.nan, "f4").transpose(0, 3, 1, 2)
    wide[:, 8 : 8 + channels] = values
    return wide[:, 8 : 8 + channels]


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize(
    ("channels", "filters", "side", "stride", "groups"),
    [(3, 16, 3, 2, 1), (3, 72, 7, 2, 1), (4, 40, 4, 4, 1), (200, 136, 1, 1, 1), (72, 72, 5, 1, 72)],
)
def test_wide_images_reach_a_slice_of_channels(isa, channels, filters, side, stride, groups):
    random = np.random.default_rng(0)
    x = random.standard_normal((2, channels, 11, 261), "f4")
    w = random.standard_normal((filters, channels // groups, side, side), "f4")
    options = {"stride": stride, "padding": (side - 1) // 2, "groups": groups, "activation": "silu"}
    expected = hc.conv_bias(x.astype("f8"), w.astype("f8"), **options)
    x = x if channels <= 4 else _slice_of_channels(x)
    layer, out = hc.Conv2d(w, **options), _slice_of_channels(expected)
    names = {"line_gemm", "split_bf16", "depthwise_ring"}
    with hc.settings(isa=isa, threads=3, precision="fast"):
        names &= set(layer.algorithms(x, out=out))
        assert names
        for name in names:
            out[...] = np.nan
            forced(layer, name, x, out=out)
            np.testing.assert_allclose(out, expected, atol=2e-5 * expected.max(), err_msg=name)
            assert np.isnan(out.base).sum() == out.base.size - out.size
