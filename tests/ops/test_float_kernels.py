"""What the generated problems are too small or too random to show about the float32 kernels."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import heurcache as hc
from heurcache import _cpu
from heurcache.dispatch.registry import lookup

rng = np.random.default_rng(0)

# (algorithm, kernel, stride): every scheme.
WINOGRAD = [
    ("winograd_f2", 3, 1),
    ("winograd_f2", 5, 1),
    ("winograd_f2", 7, 1),
    ("winograd_f4x2", 3, 1),
    ("winograd_f4", 3, 1),
    ("winograd_f4", 5, 1),
    ("winograd_f6", 3, 1),
    ("winograd_strided", 3, 2),
    ("winograd_strided", 5, 2),
    ("winograd_strided", 7, 2),
    ("winograd_strided", 9, 2),
    ("winograd_strided[points=8]", 5, 2),
    ("winograd_strided[points=8]", 7, 2),
    ("winograd_strided[points=8]", 11, 4),
]

# (algorithm, shape of x, shape of w, stride), each large enough for several blocks and threads.
LARGE = [
    ("implicit_gemm", (3, 40, 23, 31), (50, 40, 3, 3), 1),
    ("implicit_gemm", (1, 24, 2, 1300), (64, 24, 1, 1), 1),
    ("implicit_gemm", (5, 256, 6, 7), (144, 256, 3, 3), 2),
    ("implicit_gemm", (2, 48, 30, 30), (48, 16, 2, 3), 1),
    ("first_layer", (2, 3, 61, 1100), (24, 3, 5, 5), 2),
    ("winograd_f2", (1, 128, 7, 7), (200, 128, 3, 3), 1),
    ("winograd_f4", (2, 160, 19, 45), (72, 160, 3, 3), 1),
    ("winograd_f4", (2, 63, 33, 29), (60, 21, 3, 3), 1),
    ("winograd_f6", (1, 64, 50, 70), (64, 32, 3, 3), 1),
    ("winograd_strided", (2, 48, 41, 66), (40, 48, 3, 3), 2),
    ("winograd_strided[points=8]", (1, 3, 120, 131), (64, 3, 7, 7), 2),
    ("depthwise", (2, 80, 45, 250), (80, 1, 3, 3), 1),
    ("depthwise", (1, 1100, 19, 21), (1100, 1, 5, 5), 2),
    ("grouped", (2, 44, 40, 37), (44, 4, 3, 3), 2),
    ("few_channel", (2, 20, 40, 300), (3, 20, 3, 3), 1),
    ("few_channel", (1, 4, 70, 1200), (10, 2, 4, 5), 2),
]


def normal(shape):
    return rng.standard_normal(shape, np.float32)


def channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def direct(x, w, stride=1, padding=0):
    """The direct sums in float64."""
    groups = x.shape[1] // w.shape[1]
    x = np.pad(x.astype("f8"), [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    batch, _, height, width = windows.shape[:4]
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(batch, groups, -1, height * width)
    with np.errstate(invalid="ignore"):
        sums = w.astype("f8").reshape(groups, len(w) // groups, -1) @ columns
    return sums.reshape(batch, len(w), height, width)


def native(name, x, w, stride, out):
    """Plan the kernel itself, so that no other algorithm can stand in for it."""

    def tensor(array):
        return "float32", array.shape, tuple(step // 4 for step in array.strides)

    operands = [tensor(x), tensor(w), None, None, tensor(out)]
    name, _, option = name.partition("[")
    isa, options = _cpu.instruction_sets()[0], {"points": 8} if option else {}
    return _cpu.plan("conv", name, isa, 1, operands, {"stride": (stride, stride)}, options)


@pytest.mark.parametrize("isa", _cpu.instruction_sets())
@pytest.mark.parametrize(("name", "x_shape", "w_shape", "stride"), LARGE)
def test_blocks_and_threads_cover_the_result(name, x_shape, w_shape, stride, isa):
    x, w, bias = normal(x_shape), normal(w_shape), normal(w_shape[0])
    options = {"stride": stride, "padding": w_shape[2] // 2}
    sums = direct(x, w, **options)
    z = normal(sums.shape)
    expected = np.maximum(sums + bias[:, None, None] + z, 0)
    options |= {"groups": x_shape[1] // w_shape[1], "activation": "relu"}
    first, last = np.ascontiguousarray, channels_last
    for threads, read, write in (
        (1, last, last),
        (3, last, last),
        (2, first, last),
        (5, first, first),
    ):
        with hc.settings(isa=isa, threads=threads):
            for call in (
                lambda x, **rest: hc.conv_bias.using(name)(x, w, bias, **options, **rest),
                hc.Conv2d(w, bias, **options).using(name),
            ):
                out = write(np.full(z.shape, np.nan, np.float32))
                call(read(x), z=write(z), out=out)
                assert np.abs(out - expected).max() < 1e-5 * w[0].size


@pytest.mark.parametrize("isa", _cpu.instruction_sets())
@pytest.mark.parametrize(
    ("channels", "w_shape"),
    [(440, (48, 440, 1, 1)), (3, (32, 3, 7, 7)), (32, (32, 1, 9, 9)), (32, (32, 4, 5, 5))],
)
def test_a_large_bias_is_rounded_into_a_long_sum_once(channels, w_shape, isa):
    x, w = normal((1, channels, 12, 12)), normal(w_shape)
    bias = np.full(len(w), 3e6, np.float32)  # Floats there are a quarter apart.
    expected = direct(x, w) + 3e6
    options = {"groups": channels // w_shape[1], "out": channels_last(normal(expected.shape))}
    for image in (x, channels_last(x)):
        with hc.settings(isa=isa, precision="strict"):
            for name in hc.conv_bias.algorithms(image, w, bias, **options):
                found = hc.conv_bias.using(name)(image, w, bias, **options)
                assert np.abs(found - expected).max() < 0.13, name


def test_a_fused_expansion_rounds_a_large_bias_once():
    x, w = channels_last(normal((1, 96, 12, 12))), normal((32, 96, 1, 1))
    centre = np.zeros((32, 1, 3, 3), np.float32)
    centre[..., 1, 1] = 1
    ring = lookup("heurcache.expand_depthwise").using("ring")
    found = ring(x, w, np.full(32, 3e6, np.float32), centre, None, 1, 1)
    assert np.abs(found - direct(x, w) - 3e6).max() < 0.13


@pytest.mark.parametrize(("name", "kernel", "stride"), WINOGRAD)
@pytest.mark.parametrize("channels", [4, 40])
@pytest.mark.parametrize("draw", [normal, lambda shape: rng.random(shape, np.float32)])
def test_winograd_stays_within_1e_5_of_the_largest_sum(name, kernel, stride, channels, draw):
    x, w = draw((1, channels, 24 * stride, 24 * stride)), draw((16, channels, kernel, kernel))
    error = hc.conv_bias.using(name)(x, w, stride=stride) - direct(x, w, stride)
    assert np.abs(error).max() < 1e-5 * direct(abs(x), abs(w), stride).max()


@pytest.mark.parametrize(("name", "kernel", "stride"), WINOGRAD)
def test_winograd_meets_its_bound_when_all_channels_are_alike(name, kernel, stride):
    """Then the rounding errors of the sum over channels do not cancel."""
    channels = 2048 // stride**2

    def signs(*shape):
        return (np.sign(normal(shape)) * rng.uniform(1, 1.01, shape)).astype(np.float32)

    x, w = signs(1, 1, 12 + 6 * kernel, 12 + 6 * kernel), signs(16, 1, kernel, kernel)
    result = hc.conv_bias.using(name)(x.repeat(channels, 1), w.repeat(channels, 1), stride=stride)
    error = result / channels - direct(x, w, stride)
    assert np.abs(error).max() < 1e-4 * np.abs(w).sum((1, 2, 3)).max()


@pytest.mark.parametrize(("name", "kernel", "stride"), WINOGRAD)
@pytest.mark.parametrize("value", [np.nan, np.inf, -3.4e38])
def test_winograd_declines_a_wild_value_wherever_it_is(name, kernel, stride, value):
    size = kernel + 8 * stride
    x, w = normal((1, 5, size, size)), normal((3, 5, kernel, kernel))
    out = np.empty((1, 3, 9, 9), np.float32)
    planned = native(name, x, w, stride, out)
    assert planned(x, w, None, None, out)
    for array in (x, w):
        for place in np.ndindex(array.shape[2:]):
            kept, array[-1, -1][place] = array[-1, -1][place], value
            assert not planned(x, w, None, None, out)
            array[-1, -1][place] = kept


@pytest.mark.parametrize(
    ("name", "w_shape"),
    [
        ("implicit_gemm", (16, 16, 3, 3)),
        ("first_layer", (16, 4, 3, 3)),
        ("depthwise", (16, 1, 3, 3)),
        ("grouped", (16, 4, 3, 3)),
        ("few_channel", (2, 16, 3, 3)),
    ],
)
def test_nans_reach_only_what_the_padded_sum_reaches(name, w_shape):
    x, w = channels_last(normal((1, 16, 9, 9))), normal(w_shape)
    x[0, 5, 4, 4], w[1, 0, 0, 0] = np.nan, np.inf
    result = hc.conv_bias.using(name)(x, w, padding=1, groups=16 // w_shape[1], activation="relu")
    np.testing.assert_allclose(result, np.maximum(direct(x, w, padding=1), 0), atol=1e-4)


@pytest.mark.parametrize("isa", _cpu.instruction_sets())
@pytest.mark.parametrize("channels", [3, 512])
def test_a_large_dilation_stages_only_the_rows_that_it_reads(channels, isa):
    x, w = normal((1, channels, 7, 34)), normal((4, channels, 3, 3))
    spread = np.zeros((4, channels, 41, 3), np.float32)
    spread[:, :, ::20] = w
    expected = direct(np.pad(x, [(0, 0), (0, 0), (19, 19), (0, 0)]), spread)

    def options(dilation):
        return {"padding": (dilation - 1, 0), "dilation": (dilation, 1)}

    def workspace(dilation):
        report = hc.conv_bias.explain(x, w, **options(dilation))
        return next(c.workspace for c in report.candidates if c.name == "implicit_gemm")

    with hc.settings(isa=isa, threads=1):
        result = hc.conv_bias.using("implicit_gemm")(x, w, **options(20))
        # The result has the same shape, and the window spans 3,960 more rows.
        assert workspace(2000) == workspace(20)
    np.testing.assert_allclose(result, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["winograd_f2", "winograd_f4", "winograd_f6"])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last])
@pytest.mark.parametrize(
    ("size", "dilation", "padding"),
    [(25, (2, 3), 2), (13, (4, 1), 0), (3, (7, 5), 9), (9, (4, 4), 1)],
)
def test_winograd_takes_a_dilation(name, layout, size, dilation, padding):
    x, w, bias = layout(normal((2, 16, size, size + 1))), normal((24, 16, 3, 3)), normal(24)
    spread = np.zeros((24, 16, *(2 * d + 1 for d in dilation)), np.float32)
    spread[:, :, :: dilation[0], :: dilation[1]] = w
    sums = direct(x, spread, padding=padding)
    z = layout(normal(sums.shape))
    result = hc.conv_bias.using(name)(x, w, bias, 1, padding, dilation, z=z)
    np.testing.assert_allclose(result, sums + bias[:, None, None] + z, atol=1e-3)


def test_callers_share_one_threaded_plan():
    w = normal((32, 32, 3, 3))
    layer = hc.Conv2d(w, padding=1).using("winograd_f4")

    def check(x):
        expected = direct(x, w, padding=1)
        with hc.settings(threads=3):
            return max(np.abs(layer(x) - expected).max() for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(check, [normal((1, 32, 40, 40)) for _ in range(4)])) < 1e-3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_computes_on_threads_of_its_own():
    x, layer = normal((1, 32, 40, 40)), hc.Conv2d(normal((32, 32, 3, 3))).using("implicit_gemm")
    with hc.settings(threads=2):
        expected = layer(x)
        if (child := os.fork()) == 0:
            try:
                os._exit(int(not np.array_equal(layer(x), expected)))
            finally:
                os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
