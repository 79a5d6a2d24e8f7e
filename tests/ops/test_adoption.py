"""Users' algorithms on built-in operators. Each test gets operators of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import heurcache as hc
from support import python

pytestmark = pytest.mark.usefixtures("own_algorithms")


def rejection(report, name):
    return next(c.rejected for c in report.candidates if c.name == name)


def test_arguments_arrive_in_normal_form(normal):
    seen = {}

    @hc.conv_bias.algorithm(when=lambda x, padding: x.ndim == 4 and padding == ((2, 1), (1, 1)))
    def spy(**arguments):
        seen.update(arguments)
        arguments["out"][...] = 1

    image, kernel = normal(8, 9, 3), normal(4, 3)
    y = hc.conv_bias.using("spy")(image, kernel, padding="same", layout="NHWC", flip=True)
    assert_array_equal(y, np.ones((8, 9, 3), np.float32), strict=True)
    assert_array_equal(seen.pop("x"), image.transpose(2, 0, 1)[None])
    assert_array_equal(seen.pop("w"), [[kernel[::-1, ::-1]]] * 3)
    assert seen.pop("out").shape == (1, 3, 8, 9)
    assert seen == {
        "bias": None,
        "stride": (1, 1),
        "padding": ((2, 1), (1, 1)),
        "dilation": (1, 1),
        "groups": 3,
        "layout": "NCHW",
        "flip": False,
        "out_dtype": None,
        "z": None,
        "activation": None,
    }


def test_an_epilogue_that_the_function_does_not_take_is_applied_for_it(normal):
    @hc.conv_bias.algorithm
    def by_einsum(x, w, out):
        np.einsum("nchw,fc->nfhw", x, w[:, :, 0, 0], out=out)

    x, w, bias = normal(2, 3, 5, 5), normal(4, 3, 1, 1), normal(4)
    expected = hc.conv_bias.using("reference")(x, w, bias, activation="relu")
    layer = hc.Conv2d(w, bias, activation="relu")
    assert_allclose(
        hc.conv_bias.using("by_einsum")(x, w, bias, activation="relu"), expected, atol=1e-5
    )
    assert_allclose(layer.using("by_einsum")(x), expected, atol=1e-5)
    assert rejection(layer.tune(x), "by_einsum") is None


def test_a_returned_array_is_copied_to_out(normal):
    @hc.matmul.algorithm(space={"unit": [1]}, workspace=lambda a: a.size)
    def mine(left, right, *, unit, scratch):
        assert scratch.nbytes >= left.size
        return unit * left @ right

    a, b, out = normal(2, 5, 4), normal(5), np.empty((2, 4), np.float32)
    assert hc.matmul.using("mine[unit=1]")(a, b, transpose_a=True, out=out) is out
    assert_allclose(out, a.mT @ b, atol=1e-5)


def test_a_returned_array_of_the_wrong_shape_is_an_error(normal):
    hc.matmul.algorithm(name="short")(lambda a, b: a[:1] @ b)
    with pytest.raises(hc.ArgumentError, match=r"returned an array of shape \(1, 4\)"):
        hc.matmul.using("short")(normal(4, 4), normal(4, 4))


def test_a_built_in_name_is_refused_before_the_first_call_too():
    code = """
import heurcache as hc
try:
    hc.matmul.algorithm(name="blas")(lambda a, b: a @ b)
except hc.ArgumentError as error:
    print(error)
"""
    assert "not built in" in python(code)


def test_quantised_operands_arrive_with_their_types():
    @hc.matmul.algorithm
    def centred(a, b, out):
        out.values[...] = (a.values.astype(int) - a.qtype.zero_point) @ b.values

    a = hc.Quantized(np.full((2, 3), 5), hc.QuantType("uint8", 1, 1))
    b = hc.Quantized(np.full((3, 2), 2), hc.QuantType("int8", [1, 2]))
    assert_array_equal(hc.matmul.using("centred")(a, b).values, 24)


def test_one_wrong_element_or_a_write_to_an_input_is_rejected(normal):
    @hc.matmul.algorithm
    def nearly(a, b, out):
        np.matmul(a, b, out=out)
        out[37, 59] = 100

    @hc.matmul.algorithm
    def scribbles(a, b, out):
        np.matmul(a, b, out=out)
        a[5, 5] = 0

    with pytest.warns(hc.HeurcacheWarning):
        report = hc.matmul.tune(normal(90, 20), normal(20, 90))
    assert "(37, 59)" in rejection(report, "nearly")
    assert "wrote to its input a" in rejection(report, "scribbles")
    assert "is right" not in (rejection(report, "blas") or "")


def test_integers_summed_in_float32_are_rejected():
    @hc.matmul.algorithm
    def through_floats(a, b):
        return a.astype(np.float32) @ b.astype(np.float32)

    a = np.ones((9, 9), np.int64)
    with pytest.warns(hc.HeurcacheWarning, match="through_floats"):
        report = hc.matmul.tune(a, a)
    assert "wrong result" in rejection(report, "through_floats")
    assert rejection(report, "exact_blas") is None
