"""The 8-bit convolutions, which must agree with the reference in every bit."""

import numpy as np
import pytest

import heurcache as hc
from heurcache import _cpu

rng = np.random.default_rng(0)

each_kernel = pytest.mark.parametrize("name", ["int8", "int8_winograd"])


@pytest.fixture(autouse=True, params=_cpu.instruction_sets())
def each_instruction_set(request):
    with hc.settings(isa=request.param, mode="heuristic"):
        yield


def quantised(shape, storage, scale, zero_point):
    low, high = {"int8": (-128, 128), "uint8": (0, 256), "uint4": (0, 16)}[storage]
    values = rng.integers(low, high, shape, np.int8 if low else np.uint8)
    return hc.Quantized(values, hc.QuantType(storage, scale, zero_point))


@each_kernel
def test_the_largest_sums_are_exact(name):
    x = hc.Quantized(np.full((1, 917, 4, 4), 255, np.uint8), hc.QuantType("uint8", 1.0))
    w = hc.Quantized(np.full((2, 917, 3, 3), -128, np.int8), hc.QuantType("int8", 1.0, 127))
    np.testing.assert_array_equal(hc.conv_bias.using(name)(x, w).values, -917 * 9 * 255 * 255)


@pytest.mark.parametrize(("dtype", "middle"), [(np.int8, 0), (np.uint8, 128)])
@pytest.mark.parametrize("large", [64, 65, 127, -64, -65, -128])
def test_a_few_large_weights_do_not_saturate(dtype, middle, large):
    """One filter has only such weights, and another has a pair of them at each end."""
    x = np.full((1, 300, 5, 11), 255, np.uint8)
    w = np.full((130, 300, 1, 1), middle + 64 * np.sign(large), dtype)
    w[70], w[-1, [0, 1, -2, -1]] = middle + large, middle + large
    expected = np.broadcast_to(255 * w.sum(1, int), (1, 130, 5, 11))
    np.testing.assert_array_equal(hc.conv_bias.using("int8")(x, w), expected)
    np.testing.assert_array_equal(hc.Conv2d(w).using("int8")(x), expected)


@pytest.mark.parametrize("storage", ["int8", "uint8"])
@pytest.mark.parametrize("options", [{"padding": 1}, {"stride": 2, "dilation": 2}, {"groups": 2}])
@pytest.mark.parametrize(("weights", "middle"), [("int8", 0), ("uint8", 128)])
def test_mostly_small_weights_give_the_references_results(storage, options, weights, middle):
    x = quantised((2, 22, 9, 21), storage, 0.02, 120 + 128 * (storage == "uint8"))
    values = rng.normal(0, 35, (38, 22 // options.get("groups", 1), 3, 3))
    values = middle + values.round().clip(-128, 127)
    zeros = middle + rng.integers(-5, 5, 38)
    w = hc.Quantized(values.astype(weights), hc.QuantType(weights, 0.01, zeros))
    layer = hc.Conv2d(w, **options, out_dtype=np.float32)
    np.testing.assert_array_equal(layer.using("int8")(x), layer.using("reference")(x))


def test_winograd_refuses_sums_that_could_overflow_and_direct_sums_wrap():
    x, w = np.full((1, 4000, 3, 3), 255, np.uint8), np.full((1, 4000, 3, 3), 255, np.uint8)
    assert "int8_winograd" not in hc.conv_bias.algorithms(x, w)
    assert hc.conv_bias.using("int8")(x, w).item() == 36_000 * 255 * 255 - 2**32


@each_kernel
@pytest.mark.parametrize("storage", ["int8", "uint8", "uint4", "int32"])
@pytest.mark.parametrize("activation", [None, "relu", "hswish"])
@pytest.mark.parametrize("residual", [False, True])
def test_a_layer_requantises_as_the_reference_does(name, storage, activation, residual):
    x = quantised((2, 11, 9, 10), "uint8", 0.02, 131)
    w = quantised((19, 11, 3, 3), "int8", rng.uniform(0.002, 0.01, 19), rng.integers(-5, 5, 19))
    z = quantised((2, 19, 9, 10), "uint8", 0.03, 100) if residual else None
    bias = rng.integers(-9000, 9000, 19, np.int32)
    result = hc.QuantType(storage, 0.07, 0 if storage == "int32" else 3)
    layer = hc.Conv2d(w, bias, padding=1, activation=activation, out_dtype=result)
    expected = layer.using("reference")(x, z)
    np.testing.assert_array_equal(layer.using(name)(x, z).values, expected.values, strict=True)


@each_kernel
def test_padding_is_the_zero_point(name):
    x = hc.Quantized(np.full((1, 3, 5, 5), 77, np.uint8), hc.QuantType("uint8", 1.0, 77))
    w = quantised((4, 3, 3, 3), "int8", 1.0, 0)
    np.testing.assert_array_equal(hc.conv_bias.using(name)(x, w, padding=2).values, 0)
