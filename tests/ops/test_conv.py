import tracemalloc

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

import heurcache as hc


def close(found, expected):
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def channels_last(x):
    return x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)


def test_groups_dilation_and_stride_give_pytorchs_shape(normal):
    y = hc.conv2d(normal(1, 4, 17, 17), normal(16, 2, 3, 3), stride=2, dilation=3, groups=2)
    assert y.shape == (1, 16, 6, 6)


@pytest.mark.parametrize(("flip", "padding"), [(False, (1, 2)), (True, (2, 1))])
def test_same_padding_puts_the_odd_element_after_unless_flipped(normal, flip, padding):
    x, w = normal(1, 2, 9, 9), normal(3, 2, 4, 4)
    explicit = hc.conv2d(x, w, padding=(padding, padding), flip=flip)
    close(hc.conv2d(x, w, padding="same", flip=flip), explicit)


@pytest.mark.parametrize("mode", ["same", "valid"])
def test_flip_matches_scipy(normal, mode):
    image, kernel = normal(20, 23), normal(4, 5)
    close(
        hc.conv2d(image, kernel, padding=mode, flip=True),
        scipy.signal.convolve2d(image, kernel, mode),
    )


def test_a_2d_kernel_filters_each_channel_separately(normal):
    image, kernel = normal(12, 13, 3), normal(3, 3)
    planes = [scipy.signal.correlate2d(image[..., c], kernel, "valid") for c in range(3)]
    close(hc.conv2d(image, kernel, layout="NHWC"), np.stack(planes, -1))


def test_an_image_gains_a_channel_axis_from_4d_filters(normal):
    assert hc.conv2d(normal(8, 9), normal(5, 1, 3, 3)).shape == (5, 6, 7)
    assert hc.conv2d(normal(8, 9), normal(5, 1, 3, 3), layout="NHWC").shape == (6, 7, 5)


@pytest.mark.parametrize("shape", [(2, 4, 6, 6), (2, 1, 6, 6), (2, 4, 1, 1), (2, 4, 6, 1)])
def test_the_result_is_stored_like_the_input(normal, each_algorithm, shape):
    x, w = normal(*shape), normal(5, shape[1], 3, 3)
    expected = hc.conv_bias.using("reference")(x, w, padding=2)
    assert expected.flags.c_contiguous
    for y in each_algorithm(hc.conv_bias, channels_last(x), w, padding=2):
        assert y.transpose(0, 2, 3, 1).flags.c_contiguous
        close(y, expected)


@pytest.mark.parametrize("shape", [(4,), (4, 1, 1), (1, 4, 1, 1)])
def test_a_bias_may_be_shaped_to_broadcast(normal, shape):
    x, w, bias = normal(2, 3, 6, 6), normal(4, 3, 3, 3), normal(4)
    close(hc.conv2d(x, w, bias.reshape(shape)), hc.conv2d(x, w) + bias[:, None, None])


def test_parameters_may_be_spelled_in_many_ways(normal):
    x, w = normal(1, 2, 9, 9), normal(2, 1, 3, 3)
    expected = hc.conv2d(x, w, None, 2, 1, 1, 2)
    close(hc.conv2d(x, w, None, [2, 2], [[1, 1], 1], (1, 1), np.int64(2)), expected)
    close(hc.conv2d(x, w, None, np.int32(2), (1, 1), 1, 2, out_dtype="float32"), expected)


def test_weights_changed_in_place_are_read_again(normal):
    x, w = normal(1, 16, 12, 12), normal(16, 16, 3, 3)
    for name in hc.conv_bias.algorithms(x, w):
        first = hc.conv2d.using(f"default/{name}")(x, w)
        w *= -1
        close(hc.conv2d.using(f"default/{name}")(x, w), -first)


@pytest.mark.parametrize("store", [np.copy, channels_last])
def test_out_may_be_the_input_or_the_residual(normal, store):
    x, w = normal(1, 16, 12, 12), normal(16, 16, 3, 3)
    expected = hc.conv_bias(x, w, padding=1, z=x)
    for name in hc.conv_bias.algorithms(store(x), w, padding=1, z=store(x)):
        run, y, z = hc.conv_bias.using(name), store(x), store(x)
        assert run(y, w, padding=1, z=y, out=y) is y
        close(y, expected)
        close(run(store(x), w, padding=1, z=z, out=z), expected)


def test_broadcast_inputs_give_what_their_copies_do(normal, each_algorithm):
    shapes = [(2, 16, 9, 9), (16, 16, 3, 3), (16,), (2, 16, 7, 7)]
    parts = [normal(16, 1, 9), normal(16, 1, 3, 1), normal(1), normal(7)]
    x, w, bias, z = map(np.broadcast_to, parts, shapes)
    expected = hc.conv_bias(x.copy(), w.copy(), bias.copy(), z=z.copy())
    for y in each_algorithm(hc.conv_bias, x, w, bias, z=z):
        close(y, expected)


@pytest.mark.parametrize(
    ("x", "w", "shape"),
    [
        ((0, 3, 8, 8), (4, 3, 3, 3), (0, 4, 8, 8)),
        ((2, 3, 8, 8), (0, 3, 3, 3), (2, 0, 8, 8)),
        ((2, 0, 8, 8), (3, 3), (2, 0, 8, 8)),
        ((2, 3, 0, 8), (4, 3, 3, 3), (2, 4, 0, 8)),
    ],
)
def test_empty_problems_have_the_right_shape_and_are_not_measured(normal, x, w, shape):
    before = hc.conv_bias.cache_info().tunings
    with hc.settings(mode="tune"):
        assert hc.conv2d(normal(*x), normal(*w), padding="same").shape == shape
    assert hc.conv_bias.cache_info().tunings == before


@pytest.mark.parametrize(("x", "w"), [((1, 0, 2, 2), (2, 0, 1, 1)), ((1, 3, 0, 0), (2, 3, 1, 1))])
def test_a_sum_over_no_input_leaves_the_bias(normal, x, w):
    y = hc.conv2d(normal(*x), normal(*w), [1, 2], padding=1)
    assert y.size
    assert_array_equal(y, np.broadcast_to([[[[1]], [[2]]]], y.shape))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_bad_pixel_spoils_only_the_outputs_that_read_it(normal, each_algorithm, value):
    image, kernel = normal(128, 128), normal(31, 31)
    image[64, 64] = value
    for y in each_algorithm(hc.conv_bias, image, kernel, padding="same"):
        assert (~np.isfinite(y)).sum() == 961
    x, w = normal(1, 16, 24, 24), normal(16, 16, 3, 3)
    x[0, 3, 10, 10] = value
    for y in each_algorithm(hc.conv_bias, x, w, padding=1):
        assert (~np.isfinite(y)).sum() == 16 * 9


def test_a_huge_finite_pixel_overflows_no_more_than_the_direct_sum(normal, each_algorithm):
    for x, w in [(normal(128, 128), normal(31, 31)), (normal(1, 16, 24, 24), normal(16, 16, 3, 3))]:
        x[..., 12, 12].flat[0] = -3.4e38
        for y in each_algorithm(hc.conv_bias, x, w / 8, padding="same"):
            assert np.isfinite(y).all()


@pytest.mark.parametrize("limit", [100_000, 1_000_000])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_every_algorithm_stays_within_the_workspace_limit(normal, limit, dtype):
    x, w = normal(1, 24, 40, 40, dtype=dtype), normal(32, 24, 3, 3, dtype=dtype)
    out = hc.conv_bias(x, w, activation="relu")
    with hc.settings(workspace_limit=limit):
        for name in hc.conv_bias.algorithms(x, w, activation="relu", out=out):
            run = hc.conv_bias.using(name)
            run(x, w, activation="relu", out=out)
            tracemalloc.start()
            run(x, w, activation="relu", out=out)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak <= limit + 50_000, name


def test_a_limit_of_zero_still_has_an_answer(normal):
    x, w = normal(1, 8, 10, 10, dtype=">f4"), normal(8, 8, 3, 3)
    expected = hc.conv2d(x, w)
    with hc.settings(workspace_limit=0):
        close(hc.conv2d(x, w), expected)


def test_a_large_filter_is_planned_within_the_limit():
    image, kernel = hc.TensorSpec((2048, 2048)), hc.TensorSpec((127, 127))
    with hc.settings(workspace_limit="256MB"):
        report = hc.conv_bias.explain(image, kernel)
    usable = [candidate for candidate in report.candidates if not candidate.rejected]
    assert usable
    assert all(candidate.workspace <= 256e6 for candidate in usable)


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_an_input_of_more_than_2_to_the_31_elements_is_indexed_rightly(each_algorithm, dtype):
    try:
        x = np.zeros((1, 1, 1 << 16, (1 << 15) + 8), dtype)  # Only the pages touched take memory.
    except MemoryError:
        pytest.skip("needs 4 GiB of address space")
    stride = x.shape[2] - 1, x.shape[3] - 1
    x[0, 0, :: stride[0], :: stride[1]] = [[1, 2], [3, 4]]
    with hc.settings(workspace_limit="16MB"):
        for y in each_algorithm(hc.conv_bias, x, np.ones((1, 1, 1, 1), dtype), stride=stride):
            assert y.tolist() == [[[[1, 2], [3, 4]]]]


@pytest.mark.parametrize("store", [np.copy, channels_last])
def test_batch_invariant_bits_do_not_depend_on_the_batch(normal, store):
    x, w = store(normal(5, 16, 14, 14)), normal(24, 16, 3, 3)
    with hc.settings(batch_invariant=True):
        assert_array_equal(hc.conv2d(x, w)[3:4], hc.conv2d(x[3:4], w))
        for name in {*hc.conv_bias.algorithms(x, w)} & {*hc.conv_bias.algorithms(x[3:4], w)}:
            run = hc.conv_bias.using(name)
            assert_array_equal(run(x, w)[3:4], run(x[3:4], w), err_msg=name)


def test_conv2d_delegates_to_conv_bias_and_that_to_matmul(normal):
    x, w = normal(1, 4, 8, 8), normal(4, 4, 3, 3)
    assert list(hc.conv2d.algorithms(x, w)) == ["default"]
    assert hc.conv2d.explain(x, w).children[0].chosen == hc.conv_bias.explain(x, w).chosen
    close(hc.conv2d.using("default/im2col/blas")(x, w), hc.conv2d(x, w))
