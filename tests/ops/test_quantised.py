import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import heurcache as hc
from heurcache import Quantized, QuantType


def filled(shape, value, *qtype):
    return Quantized(np.full(shape, value), QuantType(*qtype))


def test_the_result_is_int32_at_the_product_of_the_scales():
    y = hc.matmul(filled((2, 3), 5, "uint8", 0.5, 1), filled((3, 2), 2, "int8", [0.25, 2]))
    assert y.qtype == QuantType("int32", [0.125, 1])
    assert_array_equal(y.values, np.full((2, 2), 24, np.int32), strict=True)
    assert_array_equal(y.dequantize(), np.array([[3, 24]] * 2, np.float32), strict=True)


def test_requantising_rounds_ties_to_even_and_saturates(each_algorithm):
    a = Quantized([[1], [3], [5], [-1], [-3], [127], [-128]], QuantType("int8", 1))
    b = Quantized([[1, 100]], QuantType("int8", 1))
    for y in each_algorithm(hc.matmul, a, b, out_dtype=QuantType("int8", 2, 1)):
        assert y.values.T.tolist() == [
            [1, 3, 3, 1, -1, 65, -63],
            [51, 127, 127, -49, -128, 127, -128],
        ]


def test_padding_is_the_zero_point(each_algorithm):
    x, w = filled((1, 2, 3, 3), 9, "uint4", 1, 9), filled((2, 2, 3, 3), 7, "int8", 1)
    for y in each_algorithm(hc.conv_bias, x, w, padding=2):
        assert_array_equal(y.values, 0)


def test_scales_are_read_on_each_call_of_one_problem():
    b = filled((3, 2), 2, "int8", 1)
    results, misses = [], []
    for scale, zero in [(1, 1), (2, 3)]:
        y = hc.matmul(
            filled((2, 3), 5, "uint8", scale, zero), b, out_dtype=QuantType("int8", 4 / scale)
        )
        results.append(int(y.values[0, 0]))
        misses.append(hc.matmul.cache_info().misses)
    assert results == [6, 12]
    assert misses[0] == misses[1]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_dequantised_results_match_float_convolution(layout):
    random = np.random.default_rng(0)
    scales = np.array([0.1, 0.2, 0.3, 0.4])
    x = Quantized(random.integers(0, 256, (4, 4, 4, 4)), QuantType("uint8", 0.05, 120))
    w = Quantized(random.integers(0, 16, (4, 4, 1, 1)), QuantType("uint4", scales, [7, 8, 9, 6]))
    bias = Quantized([5, -5, 50, 0], QuantType("int32", np.float32(0.05) * scales.astype("f4")))
    expected = hc.conv2d(x.dequantize(), w.dequantize(), bias.dequantize(), layout=layout)
    assert_allclose(hc.conv2d(x, w, bias, layout=layout).dequantize(), expected, atol=1e-4)
    assert_allclose(
        hc.conv2d(x, w, bias.values, layout=layout, out_dtype="f4"), expected, atol=1e-4
    )


def test_an_int32_z_is_added_exactly(each_algorithm):
    x, w = filled((1, 1, 2, 2), 1, "int8", 0.5), filled((1, 1, 1, 1), 1, "int8", 0.5)
    for y in each_algorithm(hc.conv_bias, x, w, z=filled((1, 1, 2, 2), 2**30, "int32", 0.25)):
        assert_array_equal(y.values, 2**30 + 1)


def test_a_bias_at_another_scale_is_an_error_on_a_warm_call_too():
    x, w = filled((1, 1, 2, 2), 1, "int8", 0.5), filled((1, 1, 1, 1), 1, "int8", 0.5)
    hc.conv2d(x, w, filled(1, 3, "int32", 0.25))
    with pytest.raises(hc.ArgumentError, match=r"conv2d: bias's scale is 0.5; .* 0.25"):
        hc.conv2d(x, w, filled(1, 3, "int32", 0.5))


def test_a_stated_axis_must_be_that_of_the_output_channels():
    a, b = (
        filled((2, 2), 1, "int8", 1),
        Quantized(np.ones((2, 2), int), QuantType("int8", [1, 2]), axis=0),
    )
    assert b.dequantize().tolist() == [[1, 1], [2, 2]]
    assert hc.matmul(a, b, transpose_b=True).dequantize().tolist() == [[2, 4], [2, 4]]
    with pytest.raises(hc.ArgumentError, match="b's axis is 0; expected 1"):
        hc.matmul(a, b)


A, B = filled((2, 3), 1, "int8", 1), filled((3, 4), 1, "int8", 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QuantType("int4", 1), "storage is 'int4'"),
        (lambda: QuantType("int8", 0), "scale is 0"),
        (lambda: QuantType("int8", np.nan), "scale is nan"),
        (lambda: QuantType("int8", np.ones((2, 2))), "one for each channel"),
        (lambda: QuantType("uint4", 1, 16), "zero_point is 16.*0 to 15"),
        (lambda: QuantType("int8", 1, 0.5), "zero_point is 0.5"),
        (lambda: QuantType("int8", [1, 2], [1, 2, 3]), "or 2 as in scale"),
        (lambda: filled(2, 16, "uint4", 1), "values is 16"),
        (lambda: filled(2, 200, "int8", 1), "values is 200"),
        (lambda: filled(2, 0.5, "int8", 1), "float64.*integers"),
        (lambda: filled(2, 0, "int8", [1, 2, 3]), "an axis of 3"),
        (lambda: hc.matmul(A, B.values), "b is .*expected a Quantized"),
        (lambda: hc.matmul(A, filled((3, 4), 1, "int32", 1)), "b's storage"),
        (lambda: hc.matmul(filled((2, 3), 1, "int8", [1, 2]), B), "a is .*one scale"),
        (lambda: hc.matmul(A, filled((3, 4), 1, "int8", [1, 2, 3])), "b's number of scales is 3"),
        (lambda: hc.matmul(A.values, B.values, out_dtype=A.qtype), "not Quantized"),
        (lambda: hc.matmul(A, B, out_dtype=np.int8), "a QuantType or a float"),
        (lambda: hc.matmul(A, B, out=np.empty((2, 4), np.int32)), "Quantized int32"),
        (lambda: hc.matmul(A, B, out=filled((2, 4), 0, "int32", 2)), "out's scale is 2"),
    ],
)
def test_bad_quantisation_is_refused(call, message):
    with pytest.raises(hc.Error, match=message):
        call()
