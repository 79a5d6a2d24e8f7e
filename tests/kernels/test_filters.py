"""The image filters, above all on pixels that a transform would spread."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage, signal

import heurcache as hc
from heurcache import _cpu

EXAMPLE = Path(__file__).parents[2] / "examples" / "filter_image.py"

rng = np.random.default_rng(0)

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True, params=_cpu.instruction_sets())
def each_instruction_set(request):
    with hc.settings(isa=request.param, mode="heuristic"):
        yield


def fft(image, kernel):
    return hc.conv_bias.using("fft")(image, kernel, padding="same")


def assert_like_direct_sum(result, image, kernel):
    """Each result must be as accurate as the pixels in its own window, or ordinary ones, allow."""
    image, kernel = image.astype(float), kernel.astype(float)
    ordinary = np.median(np.abs(image[np.isfinite(image)]))
    with np.errstate(all="ignore"):
        expected = signal.correlate2d(image, kernel, "same")
        scale = signal.correlate2d(
            np.abs(image) + ordinary, np.abs(kernel), "same", fillvalue=ordinary
        )
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~finite], expected[~finite])
    error = np.abs(result[finite] - expected[finite]) / scale[finite]
    assert error.max() <= 84 * np.finfo(result.dtype).eps


@each_float
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_bad_pixel_reaches_exactly_its_window(value, dtype):
    image, kernel = rng.random((512, 512)).astype(dtype), rng.random((31, 31)).astype(dtype) + 1
    image[256, 256] = value
    result = fft(image, kernel)
    assert np.count_nonzero(~np.isfinite(result)) == 961
    np.testing.assert_array_equal(result[241:272, 241:272], value)


@each_float
def test_infinities_meet_zero_weights_and_each_other_as_in_the_direct_sum(dtype):
    image, kernel = rng.random((90, 130)).astype(dtype), rng.integers(-1, 2, (9, 13)).astype(dtype)
    image.flat[rng.choice(image.size, 45)] = [np.inf, -np.inf, np.nan] * 15
    image[0, 0] = image[-1, -1] = np.inf
    assert_like_direct_sum(fft(image, kernel), image, kernel)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(np.float32, -3.4e38), (np.float32, 1e20), (np.float64, -1.7e308), (np.float64, 1e30)],
)
def test_a_huge_pixel_spoils_nothing_outside_its_window(dtype, value):
    image, kernel = rng.random((90, 130)).astype(dtype), rng.random((11, 11)).astype(dtype)
    image[40, 70] = value
    assert_like_direct_sum(fft(image, kernel), image, kernel)


def test_a_region_of_huge_pixels_does_not_overflow():
    image, kernel = rng.random((70, 90), np.float32), rng.random((9, 9), np.float32) / 81
    image[:, :50] = -3.4e38
    assert_like_direct_sum(fft(image, kernel), image, kernel)


def each_algorithm(image, kernel, **options):
    for name in hc.conv_bias.algorithms(image, kernel, **options):
        if name not in ("reference", "im2col"):  # These are plain sums, and slow.
            yield name, hc.conv_bias.using(name)(image, kernel, **options)


@each_float
@pytest.mark.parametrize("fill", [1e20, -3e38, 1e7, 65535])
@pytest.mark.parametrize("shape", [(31, 31), (3, 3), (1, 45)])
def test_a_region_of_fill_values_spoils_nothing_outside_its_windows(shape, fill, dtype):
    image, kernel = np.full((100, 300), 100, dtype), np.full(shape, 1 / np.prod(shape), dtype)
    image[:, 100:104] = image[70:, 200:] = fill
    clean = signal.correlate(image != 100, np.ones(shape), "valid") < 0.5
    for name, result in each_algorithm(image, kernel):
        tolerance = 1e-5 if dtype == np.float32 else 1e-12
        np.testing.assert_allclose(result[clean], 100, tolerance, err_msg=name)


@each_float
def test_each_result_is_as_accurate_as_its_own_window_allows(dtype):
    slope = np.logspace(-36, 36, 400) * (rng.random((40, 400)) + 0.1)
    image, kernel = slope.astype(dtype), rng.standard_normal((5, 9)).astype(dtype)
    error = np.abs(fft(image, kernel) - signal.correlate2d(image.astype(float), kernel, "same"))
    largest = ndimage.maximum_filter(image.astype(float), kernel.shape, mode="constant")
    assert (error / largest).max() < np.abs(kernel).sum() * (1e-4 if dtype == np.float32 else 1e-11)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("size", [3, 25])
def test_results_keep_the_sign_of_the_image_and_the_kernel(size, sign):
    image = np.full((128, 256), sign, np.float32)
    image[:, 100:160] = 0
    kernel = np.outer(*[signal.windows.gaussian(size, size / 14)] * 2).astype(np.float32)
    for name, result in each_algorithm(image, kernel):
        assert (result * sign).min() >= 0, name
        assert not result[:, 100 : 161 - size].any(), name


@pytest.mark.parametrize("name", ["conv1d", "conv3d", "conv_transpose1d", "conv_transpose2d"])
def test_filters_of_other_ranks_keep_the_sign_too(name):
    operator, rank = getattr(hc, name), int(name[-2])
    x = rng.random((1, 1, *[6] * (rank - 1), 200), np.float32)
    x[..., 50:83] = 0
    w = rng.random((1, 1, *[3] * rank), np.float32)
    for algorithm in operator.algorithms(x, w):
        result = operator.using(algorithm)(x, w)
        assert result.min() >= 0 and not result[..., 52:81].any(), algorithm


@pytest.mark.parametrize("types", [("?", "u1"), ("?", "i1"), ("u1", "?")])
def test_a_bool_operand_beside_an_8_bit_one_gives_counts(types):
    image, kernel = (rng.random((40, 50)) < 0.8).astype(types[0]), np.ones((21, 21), types[1])
    counts = signal.correlate2d(image.astype("i4"), kernel.astype("i4"), "valid")
    assert counts.max() > 255
    for name in hc.conv_bias.algorithms(image, kernel):
        np.testing.assert_array_equal(hc.conv_bias.using(name)(image, kernel), counts, strict=True)


def test_a_masked_region_grows_by_exactly_the_kernel():
    image, kernel = rng.random((300, 400), np.float32), rng.random((21, 15), np.float32)
    mask = ndimage.uniform_filter(rng.random(image.shape), 40) > 0.51
    image[mask] = np.nan
    reached = ndimage.maximum_filter(mask, kernel.shape, mode="constant")
    np.testing.assert_array_equal(np.isnan(fft(image, kernel)), reached)


@pytest.mark.parametrize(
    ("pixels", "weights"), [(1e-30, 1), (1e25, 1e-25), (1e-25, 1e20), (1e33, 1)]
)
def test_accuracy_does_not_depend_on_the_units(pixels, weights):
    image = rng.random((60, 70), np.float32) * np.float32(pixels)
    kernel = rng.random((7, 7), np.float32) * np.float32(weights)
    assert_like_direct_sum(fft(image, kernel), image, kernel)


def test_a_kernel_that_is_not_finite_goes_to_a_direct_sum():
    hc.configure(threads=1)  # On many, a direct sum is the first choice.
    image, kernel = rng.random((200, 200), np.float32) + 1, rng.random((31, 31), np.float32)
    assert hc.conv_bias.explain(image, kernel).chosen.startswith("fft")
    kernel[3, 4] = np.inf
    np.testing.assert_array_equal(hc.conv_bias(image, kernel), np.inf)


def test_a_large_filter_keeps_to_a_small_workspace():
    image, kernel = np.ones((2048, 2048), np.float32), np.ones((127, 127), np.float32)
    with hc.settings(workspace_limit=8 << 20, threads=2):
        np.testing.assert_allclose(hc.conv2d(image, kernel), 127 * 127, rtol=1e-5)
        assert hc.conv_bias.explain(image, kernel).chosen.startswith("fft")


@pytest.mark.parametrize("name", ["filter", "fft"])
def test_interleaved_colours_do_not_mix(name):
    image, kernel = rng.random((40, 75, 3), np.float32), rng.random((5, 7), np.float32)
    image[20, 0, 1] = np.nan
    result = hc.conv_bias.using(name)(image, kernel, padding="same", layout="NHWC")
    for colour in range(3):
        assert_like_direct_sum(result[..., colour], image[..., colour], kernel)


def test_strict_precision_rules_out_the_transform():
    image, kernel = np.ones((200, 200), np.float32), np.ones((31, 31), np.float32)
    with hc.settings(precision="strict"):
        names = hc.conv_bias.algorithms(image, kernel)
    assert "filter" in names
    assert not any(name.startswith("fft") for name in names)


def test_the_example_blurs_around_holes(tmp_path, monkeypatch):
    image = np.full((80, 90), 3.0)
    image[40, 45] = np.nan
    np.save(tmp_path / "image.npy", image)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["filter_image.py", "image.npy", "--save", "results.npz"])
    with hc.settings(budget=0.05):
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    with np.load("results.npz") as results:
        assert np.isnan(results["blur"]).sum() == 5 * 5
        assert np.isnan(results["psf"]).sum() == 41 * 41
        np.testing.assert_allclose(results["psf_filled"], 3.0, rtol=1e-5)
