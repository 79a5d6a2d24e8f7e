"""The kernels that keep 8-bit integers and 16-bit floats in their own types."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view

import heurcache as hc
from heurcache import _cpu

rng = np.random.default_rng(0)

INTEGER = ["int8_dot", "int8_amx"]
BFLOAT = ["bfloat16_dot", "bfloat16_amx"]

# (shape of x, shape of w, stride): several bands, blocks of filters, and items for threads.
LAYERS = [
    ((2, 40, 37, 41), (150, 40, 3, 3), 1),
    ((1, 3, 61, 150), (24, 3, 7, 7), 2),
    ((1, 1100, 9, 9), (1000, 1100, 1, 1), 1),
    ((1, 72, 50, 47), (80, 72, 1, 1), 1),
    ((1, 64, 15, 17), (96, 32, 3, 3), 3),
    ((1, 16, 9, 31), (117, 16, 1, 1), 2),
    ((1, 1, 5, 83), (16, 1, 3, 3), 1),
    ((1, 7, 5, 83), (33, 7, 1, 1), 1),
]
DEPTHWISE = [((1, 150, 31, 45), (150, 1, size, size), s) for size in (3, 5, 7) for s in (1, 2)]


@pytest.fixture
def name(request):
    if request.param in _cpu.unavailable_kernels(_cpu.instruction_sets()[0]):
        pytest.skip("the processor lacks the feature")
    return request.param


def cases(names):
    dense = [(name, *layer) for name in names for layer in LAYERS]
    return dense + [("narrow_depthwise", *layer) for layer in DEPTHWISE]


def direct(x, w, stride):
    size, groups = w.shape[2], x.shape[1] // w.shape[1]
    padded = np.pad(x.astype("f8"), [(0, 0)] * 2 + [(size // 2, size // 2)] * 2)
    windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
    pairs = zip(np.split(windows, groups, 1), np.split(w.astype("f8"), groups), strict=True)
    sums = [np.tensordot(a, b, ((1, 4, 5), (1, 2, 3))) for a, b in pairs]
    return np.concatenate(sums, 3).transpose(0, 3, 1, 2)


def channels_last(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("name", "x_shape", "w_shape", "stride"), cases(INTEGER), indirect=["name"]
)
def test_quantised_results_equal_those_of_the_portable_kernel(name, x_shape, w_shape, stride):
    filters, groups = w_shape[0], x_shape[1] // w_shape[1]
    bias = rng.integers(-9999, 9999, filters, np.int32)
    for threads, order, x_type, w_type, zeros, activation in (
        (1, channels_last, "uint8", "int8", 0, None),
        (3, channels_last, "int8", "uint8", rng.integers(100, 150, filters), "relu"),
        (2, np.asarray, "int8", "int8", -3, None),
    ):
        x, w = (rng.integers(0, 256, shape, np.uint8) for shape in (x_shape, w_shape))
        x = hc.Quantized(order(x.view(x_type)), hc.QuantType(x_type, 0.01, 17))
        w = hc.Quantized(w.view(w_type), hc.QuantType(w_type, rng.uniform(1, 2, filters), zeros))
        result = hc.QuantType(x_type, np.sqrt(w.values[0].size), 5)
        options = {"groups": groups, "activation": activation, "out_dtype": result}
        layer = hc.Conv2d(w, bias, stride, w_shape[2] // 2, **options)
        with hc.settings(threads=threads):
            np.testing.assert_array_equal(
                layer.using(name)(x).values, layer.using("int8")(x).values
            )


@pytest.mark.parametrize(
    ("name", "x_shape", "w_shape", "stride"),
    cases([*BFLOAT, "bfloat16_pairs", "widened"]),
    indirect=["name"],
)
def test_bfloat16_sums_are_rounded_once(name, x_shape, w_shape, stride):
    """Sums of small integers are exact in any order."""
    x, w = (rng.integers(-9, 10, shape).astype(bfloat16) for shape in (x_shape, w_shape))
    expected = direct(x, w, stride).astype(bfloat16)
    layer = hc.Conv2d(w, None, stride, w_shape[2] // 2, groups=x_shape[1] // w_shape[1])
    for threads, order in ((1, channels_last), (3, channels_last), (2, np.asarray)):
        with hc.settings(threads=threads):
            assert (layer.using(name)(order(x)) == expected).all()


@pytest.mark.parametrize("name", BFLOAT, indirect=True)
@pytest.mark.parametrize(
    ("left", "right"), [(-130, 100), (100, -130), (-66, -66), (-120, -12), (-57, -56), (-56, -56)]
)
def test_subnormal_factors_and_sums_are_kept(name, left, right):
    a = (rng.integers(-7, 8, (70, 50)) * 2.0**left).astype(bfloat16)
    b = (rng.integers(-7, 8, (50, 90)) * 2.0**right).astype(bfloat16)
    b[:, :40] = np.where(b[:, :40] == 0, 0, 2.0**right)
    expected = (a.astype("f8") @ b.astype("f8")).astype("f4")
    assert expected.any()
    np.testing.assert_array_equal(hc.matmul.using(name)(a, b, out_dtype="f4"), expected)
    layer = hc.Conv2d(b.T[:, :, None, None], out_dtype="f4").using(name)
    np.testing.assert_array_equal(layer(a.T[None, :, None])[0, :, 0].T, expected)


@pytest.mark.parametrize("name", BFLOAT, indirect=True)
@pytest.mark.parametrize("column", [0, 37, 98, 99])
def test_one_subnormal_in_a_colour_image_is_kept(name, column):
    x = channels_last(np.zeros((1, 3, 2, 100), bfloat16))
    x[0, 2, 1, column], w = 2.0**-130, np.full((16, 3, 3, 3), 2.0**100, bfloat16)
    np.testing.assert_array_equal(hc.conv_bias.using(name)(x, w, padding=1), direct(x, w, 1))


@pytest.mark.parametrize("name", BFLOAT, indirect=True)
def test_a_nan_reaches_only_the_windows_that_hold_it(name):
    x, w = channels_last(np.ones((1, 3, 9, 9), bfloat16)), np.ones((40, 3, 3, 3), bfloat16)
    x[0, 1, 4, 0] = np.nan
    result = hc.conv_bias.using(name)(x, w, padding=1).astype("f8")
    np.testing.assert_array_equal(result, direct(x, w, 1))


@pytest.mark.parametrize("name", INTEGER, indirect=True)
def test_extreme_bytes_wrap_and_never_saturate(name):
    a, b = np.full((3, 70_000), 255, np.uint8), np.full((70_000, 20), -128, np.int8)
    assert (hc.matmul.using(name)(a, b) == np.int64(255 * -128 * 70_000).astype(np.int32)).all()


@pytest.mark.parametrize("name", INTEGER + BFLOAT, indirect=True)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_large_product_is_covered_by_its_blocks(name, transposed):
    a, b = rng.integers(-9, 10, (101, 1030)), rng.integers(-9, 10, (1030, 1100))
    dtype, result = (np.int8, "i4") if name in INTEGER else (bfloat16, "f4")
    expected = a.astype("f4") @ b.astype("f4")
    a, b = a.astype(dtype), b.astype(dtype, "F" if transposed else "C")
    for threads in (1, 3):
        with hc.settings(threads=threads):
            assert (hc.matmul.using(name)(a, b, out_dtype=result) == expected).all()


@pytest.mark.parametrize("name", INTEGER, indirect=True)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("columns", [16, 32, 80, 83])
def test_slices_are_read_and_written_in_place(name, dtype, columns):
    a = rng.integers(0, 256, (250, 45), np.uint8).view(dtype)[::-2, 1:41]
    b, whole = rng.integers(-128, 128, (40, columns), np.int8), np.zeros((140, 100), np.int32)
    out = hc.matmul.using(name)(a, b, out=whole[2:127, 3 : 3 + columns])
    np.testing.assert_array_equal(out, a.astype(int) @ b)
    assert np.count_nonzero(whole) == np.count_nonzero(out)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("depth", [32, 1])
def test_a_16_bit_convolution_makes_no_whole_copy(dtype, depth):
    x = hc.TensorSpec((16, 32, 256, 256), dtype)
    layer = hc.Conv2d(np.ones((32, depth, 3, 3), dtype), padding=1, groups=32 // depth)
    with hc.settings(workspace_limit="2MiB", threads=1):
        assert ("widened" if depth > 1 else "narrow_depthwise") in layer.algorithms(x)


def test_a_cap_on_the_instruction_set_takes_its_features_away():
    if "baseline" not in _cpu.instruction_sets():
        pytest.skip("the baseline was not built")
    assert _cpu.unavailable_kernels("baseline") == {*INTEGER, *BFLOAT, "split_bf16"}
    a = np.ones((8, 8), np.int8)
    with hc.settings(isa="baseline"):
        assert not {*INTEGER} & {*hc.matmul.algorithms(a, a)}
