"""Each kernel on shapes that leave every tile part empty, with results that must be exact."""

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

import heurcache as hc
from conformance import conv, oracle
from cuda_support.gpu import channels_last, get, put, whole_numbers
from cuda_support.instances import MATHS
from heurcache.backends import for_device
from heurcache.opkit.cuda.program import source_type
from heurcache.ops.conv.cuda import depthwise

NAMES = {None: "cuda_tiled", "SplitTf32Product": "split_tf32", "Tf32Product": "tf32"}
TILES = [pytest.param(m, t, id=f"{m.product or m.dtype}-{t}") for m in MATHS for t in m.tiles]


def pinned(operator, math, tile):
    name = NAMES.get(math.product, "tensor_core")
    name = "implicit_gemm" if operator is hc.conv_bias and name == "cuda_tiled" else name
    return operator.using(name if tile == math.tiles[0] else f"{name}[tile={tile}]")


def correlate(x, w, stride=1, padding=0, groups=1):
    x, w = oracle.widen(x), oracle.widen(w)
    return conv.correlate(x, w, (stride,) * 2, ((padding,) * 2,) * 2, (1, 1), groups)


@pytest.mark.parametrize(("math", "tile"), TILES)
def test_each_tile_kernel_is_exact(math, tile):
    exact = {"out_dtype": "f8" if math.dtype == "float64" else "f4"}
    depth = 5 * 128 // np.dtype(math.dtype).itemsize  # More tiles than the pipeline has stages.
    a = whole_numbers(2, 131, depth, dtype=math.dtype)[..., :-3]
    wide = whole_numbers(2, depth - 3, 272, dtype=math.dtype)[..., :-3]
    deep = whole_numbers(2, 269, depth, dtype=math.dtype)[..., :-3].mT
    x = channels_last(whole_numbers(2, 48, 9, 15, dtype=math.dtype))
    w = channels_last(whole_numbers(70, 48, 3, 3, dtype=math.dtype))
    with hc.settings(precision="fast"):
        for b in (wide, deep):
            found = pinned(hc.matmul, math, tile)(put(a), put(b), **exact)
            np.testing.assert_array_equal(get(found), a.astype("f8") @ b.astype("f8"))
        found = pinned(hc.conv_bias, math, tile)(put(x), put(w), padding=1, **exact)
        np.testing.assert_array_equal(get(found), correlate(x, w, padding=1))
    expected = set(math._replace(tiles=(tile,)).instances())
    assert expected <= set(for_device("cuda").device._kernels)


def test_every_tile_is_visited_when_the_last_band_of_blocks_is_short():
    a, b = whole_numbers(64 * 11 + 1, 8), whole_numbers(8, 64 * 2 + 4)
    found = hc.matmul.using("cuda_tiled[tile=64x64]")(put(a), put(b))
    np.testing.assert_array_equal(get(found), a @ b)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(("side", "name"), [(3, "cuda_tiny"), (16, "cuda_tiny[kib=40]")])
def test_tiny_matrices_are_exact_in_a_batch_that_ends_within_a_block(dtype, side, name):
    a, b = (whole_numbers(1001, side, side, dtype=dtype, seed=seed) for seed in (1, 2))
    found = get(hc.matmul.using(name)(put(a), put(b)))
    np.testing.assert_array_equal(found.astype("f8"), a.astype("f8") @ b.astype("f8"))


def test_tiny_matrices_may_be_transposed_or_shared():
    a, b = whole_numbers(5, 3), whole_numbers(300, 7, 3)
    found = hc.matmul.using("cuda_tiny")(put(a), put(b), transpose_b=True)
    np.testing.assert_array_equal(get(found), a @ b.mT)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8"])
@pytest.mark.parametrize("side", [3, 4])
def test_depthwise_and_direct_are_exact_in_both_layouts(dtype, side):
    x, w = whole_numbers(2, 44, 11, 13, dtype=dtype), whole_numbers(44, 1, side, side, dtype=dtype)
    for name in ("cuda_depthwise", "cuda_depthwise[pixels=1]", "cuda_direct"):
        for image in (x, channels_last(x), channels_last(np.tile(x, (1, 2, 1, 1)))[:, :44]):
            found = hc.conv_bias.using(name)(put(image), put(w), stride=2, padding=1, groups=44)
            np.testing.assert_array_equal(get(found).astype("f8"), correlate(x, w, 2, 1, 44))


@pytest.mark.parametrize("store", [np.asarray, channels_last])
def test_pointwise_layers_fuse_everything_without_workspace(store):
    x, z = (
        store(whole_numbers(3, 24, 6, 8, dtype="f2")),
        store(whole_numbers(3, 40, 6, 8, dtype="f2")),
    )
    w, bias = whole_numbers(40, 24, 1, 1, dtype="f2"), whole_numbers(40, dtype="f2")
    with hc.settings(workspace_limit=0):
        convolve = hc.conv_bias.using("tensor_core")
        found = convolve(put(x), put(w), put(bias), z=put(z), activation="relu")
    np.testing.assert_array_equal(
        get(found), np.maximum(correlate(x, w) + bias[:, None, None] + z, 0)
    )


def test_a_pointwise_layer_can_pin_its_matmul():
    x, w = whole_numbers(2, 12, 5, 7), whole_numbers(9, 12, 1, 1)
    found = hc.conv2d.using("default/cuda_pointwise/cuda_direct")(put(x), put(w))
    np.testing.assert_array_equal(get(found), correlate(x, w))


def test_four_batch_axes_that_do_not_merge_are_covered():
    a, b = whole_numbers(2, 1, 3, 1, 5, 8), whole_numbers(1, 3, 1, 2, 8, 4)
    for name in ("cuda_direct", "cuda_tiled"):
        np.testing.assert_array_equal(get(hc.matmul.using(name)(put(a), put(b))), a @ b)


def test_split_tf32_keeps_the_bits_that_plain_tf32_drops():
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 64, 512)).astype("f4")
    exact = a.astype("f8") @ b.T
    with hc.settings(precision="fast"):
        split, plain = (
            np.abs(get(hc.matmul.using(name)(put(a), put(b.T))) / exact - 1).max()
            for name in ("split_tf32", "tf32")
        )
    assert split < 2e-6 < 1e-5 < plain < 1e-3


@pytest.mark.parametrize("name", ["split_tf32", "tf32"])
def test_tf32_keeps_infinities_and_the_largest_float(name):
    a = np.zeros((3, 8), "f4")
    a[:, 0] = np.inf, -np.inf, np.finfo("f4").max
    with hc.settings(precision="fast"):
        found = get(hc.matmul.using(name)(put(a), put(np.full((8, 4), 0.3, "f4"))))
    np.testing.assert_allclose(found[:, 0], a[:, 0] * 0.3, rtol=1e-3)


def test_eight_bit_extremes_do_not_saturate():
    a, b = np.full((4, 64), 255, "u1"), np.full((64, 4), 127, "i1")
    assert (get(hc.matmul(put(a), put(b))) == 2_072_640).all()


@pytest.mark.parametrize("activation", [None, "relu"])
def test_quantised_results_match_the_cpu_bit_for_bit(activation):
    random = np.random.default_rng(0)
    x, w, z = (
        random.integers(-128, 128, shape).astype("i1")
        for shape in [(2, 32, 9, 9), (20, 32, 3, 3), (2, 20, 7, 7)]
    )
    bias = random.integers(-9999, 9999, 20).astype("i4")
    scales = random.uniform(0.01, 0.02, 20)

    def arguments(place):
        return {
            "x": hc.Quantized(place(x), hc.QuantType("int8", 0.03)),
            "w": hc.Quantized(place(w), hc.QuantType("int8", scales)),
            "bias": place(bias),
            "z": hc.Quantized(place(z), hc.QuantType("int8", 0.2, 5)),
            "activation": activation,
            "out_dtype": hc.QuantType("uint8", 0.7, 100),
        }

    expected = hc.conv_bias(**arguments(np.asarray)).values
    assert len(np.unique(expected)) > 100
    names = hc.conv_bias.algorithms(**arguments(put))
    assert {"tensor_core", "cuda_direct"} <= set(names)
    for name in names:
        found = hc.conv_bias.using(name)(**arguments(put))
        np.testing.assert_array_equal(get(found.values), expected, err_msg=name)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_cublaslt_adds_the_bias_and_z(dtype):
    x, w = whole_numbers(2, 32, 5, 7, dtype=dtype), whole_numbers(40, 24, 1, 1, dtype=dtype)
    x, bias = channels_last(x)[:, :24], whole_numbers(40, dtype=dtype)
    z = channels_last(whole_numbers(2, 40, 5, 7, dtype=dtype))
    convolve, sums = hc.conv_bias.using("blas_fused"), correlate(x, w)
    np.testing.assert_array_equal(get(convolve(put(x), put(w))).astype("f8"), sums)
    out = put(z)
    convolve(put(x), put(w), put(bias), z=out, out=out)
    np.testing.assert_array_equal(get(out).astype("f8"), sums + bias[:, None, None] + z)


@pytest.mark.parametrize(("dtype", "stride"), [("f2", 1), ("f2", 2), ("f8", 1)])
def test_a_sliding_depthwise_window_is_exact_on_lines_of_any_length(dtype, stride):
    w, bias = whole_numbers(40, 1, 3, 3, dtype=dtype), whole_numbers(40, dtype=dtype)
    for width in (2, 8, 21):
        x = channels_last(whole_numbers(3, 40, 7, width, dtype=dtype))
        sums = correlate(x, w, stride, 1, 40)
        z = channels_last(whole_numbers(*sums.shape, dtype=dtype))
        options = {"stride": stride, "padding": 1, "groups": 40, "activation": "relu"}
        found = hc.conv_bias.using("cuda_depthwise")(put(x), put(w), put(bias), z=put(z), **options)
        np.testing.assert_array_equal(get(found), np.maximum(sums + bias[:, None, None] + z, 0))
    sliding = depthwise.sliding_instance(source_type(x.dtype), stride)
    assert for_device("cuda").device.has_loaded(sliding)


@pytest.mark.parametrize("store", [np.asarray, channels_last])
@pytest.mark.parametrize("activation", [None, "relu"])
def test_the_common_epilogue_keeps_nans_and_infinities(store, activation):
    x, w = store(whole_numbers(2, 8, 9, 8, dtype="f2")), whole_numbers(136, 8, 1, 1, dtype="f2")
    bias = whole_numbers(136, dtype="f2")
    bias[[1, 70, 135]] = np.nan, np.inf, -np.inf
    found = hc.conv_bias.using("tensor_core")(put(x), put(w), put(bias), activation=activation)
    sums = correlate(x, w) + bias[:, None, None]
    np.testing.assert_array_equal(get(found), np.maximum(sums, 0) if activation else sums)


def test_split_tf32_sums_a_whole_tile_again_if_it_met_an_extreme_value():
    a, b = whole_numbers(256, 160), np.full((160, 64), 0.25, "f4")
    a[[0, 50, 100, 127], 3] = np.inf, -np.inf, np.finfo("f4").max, np.nan
    found = get(hc.matmul.using("split_tf32")(put(a), put(b)))
    np.testing.assert_allclose(found, a.astype("f8") @ b, rtol=1e-6)
