"""`hc.linear_filter`. The conformance suite covers its borders, types and layouts."""

import functools
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from astropy import convolution
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import heurcache as hc
from heurcache import _cpu

EXAMPLE = Path(__file__).parents[2] / "examples" / "deconvolve_stack.py"

rng = np.random.default_rng(0)

each_native = pytest.mark.parametrize("name", ["direct", "fft"])
each_algorithm = pytest.mark.parametrize("name", ["direct", "fft", "reference"])


@pytest.fixture(autouse=True)
def without_trials():
    with hc.settings(mode="heuristic"):
        yield


def bell(sigma, radius):
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return weights / weights.sum()


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("border", ["reflect", "constant", "nearest", "mirror", "wrap"])
def test_it_follows_scipy(border, flip):
    x, factors = rng.random((9, 4, 30)), (rng.random(4), rng.random(7))
    theirs = ndimage.convolve if flip else ndimage.correlate
    shared = {"axes": (0, 2), "cval": 1.5, "origin": (-2, 1)}
    expected = theirs(x, np.outer(*factors), mode=border, **shared)
    for kernel in factors, np.outer(*factors), np.outer(*factors).tolist():
        assert_allclose(hc.linear_filter(x, kernel, border=border, flip=flip, **shared), expected)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("border", ["reflect", "constant", "nearest", "mirror", "wrap"])
def test_factors_far_longer_than_the_array_are_folded(border, flip):
    x, origins = rng.integers(0, 99, (1, 4, 5)), (0, -900, 7)
    factors = tuple(rng.integers(-99, 99, taps, np.int8) for taps in (1500, 1800, 2001))
    theirs, expected = ndimage.convolve1d if flip else ndimage.correlate1d, x
    for axis, factor in enumerate(factors):
        expected = theirs(expected * 1.0, factor, axis, mode=border, origin=origins[axis])
    options = {"border": border, "origin": origins, "flip": flip}
    assert max(hc.linear_filter.problem(x, factors, **options).values["taps"]) <= 11
    assert_array_equal(hc.linear_filter(x, factors, **options), expected)
    blurs = [m.gaussian_filter(x * 1.0, 40, mode=border, cval=3) for m in (hc.ndimage, ndimage)]
    assert_allclose(*blurs)


@each_algorithm
def test_an_integer_result_is_rounded_to_even_and_saturates(name):
    run, x = hc.linear_filter.using(name), np.array([1, 3, 5, 100, 200], np.uint8)
    assert_array_equal(run(x, [2]), np.array([2, 6, 10, 200, 255], np.uint8), strict=True)
    assert_array_equal(run(x, [-2], out_dtype="i1"), [-2, -6, -10, -128, -128])
    assert_array_equal(run(x, [0.26]), [0, 1, 1, 26, 52])
    assert_array_equal(
        run(np.array([0.5, 1.5, np.nan, np.inf]), [1], out_dtype="u1"), [0, 2, 0, 255]
    )


def test_integer_sums_stay_exact_beyond_what_floats_hold():
    x = np.full(50, 65535, np.uint16)
    assert_array_equal(hc.linear_filter(x, [999, 1001, 7], out_dtype="i8"), 65535 * 2007)
    assert_array_equal(hc.linear_filter(np.full(9, 2**60 + 1), [3, -1, -1]), 2**60 + 1)
    assert_array_equal(hc.linear_filter(np.full(9, 2**62), [3, 1, 1]), 2**63 - 1)
    found = hc.linear_filter(np.zeros(2, "u8"), [1, 0], border="constant", cval=2**64 - 3)
    assert found.tolist() == [2**64 - 3, 0]


@each_algorithm
@pytest.mark.parametrize("dtype", ["u1", "f8", "c16"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_complex_factors_stand_for_their_outer_product(rank, dtype, name):
    x = (rng.random((9,) * rank + (2,)) * 99 @ [1, 1j if dtype == "c16" else 1]).astype(dtype)
    factors = tuple(rng.random((taps, 2)) @ [1, 1j] for taps in (3, 4, 5)[:rank])
    full = functools.reduce(np.multiply.outer, factors)
    found = hc.linear_filter.using(name)(x, factors, border="constant", cval=2, flip=True)
    assert_allclose(found, ndimage.convolve(x * 1.0, full, mode="constant", cval=2), 1e-5)


@each_algorithm
def test_a_zero_in_a_factor_makes_a_term_with_a_border_of_nans(name):
    options = {"border": "constant", "cval": np.nan, "out_dtype": "f4"}
    found = hc.linear_filter.using(name)(np.ones(4, "u1"), ([0, 1, 1],), **options)
    assert_allclose(found, [np.nan, 2, 2, np.nan], 1e-6)


@pytest.mark.parametrize("isa", _cpu.instruction_sets())
@pytest.mark.parametrize("kernel", [bell(1, 4), bell(10, 40), np.full(51, 1 / 51)], ids=len)
def test_an_8_bit_blur_is_within_a_level_and_mostly_rounds_alike(kernel, isa):
    x = np.repeat(rng.integers(0, 256, (60, 12, 3), np.uint8), 40, axis=1)
    exact = ndimage.correlate1d(ndimage.correlate1d(x * 1.0, kernel, 0), kernel, 1)
    for precision, most, share in ("default", 0.95, 0.04), ("strict", 0.501, 0.001):
        with hc.settings(isa=isa, precision=precision):
            found = hc.linear_filter(x, (kernel, kernel), axes=(0, 1))
        assert np.abs(found - exact).max() <= most
        assert np.mean(found != np.rint(exact)) < share


@each_native
@pytest.mark.parametrize("fill", [1e20, -3e38, np.inf, np.nan])
@pytest.mark.parametrize("box", [True, False])
@pytest.mark.parametrize("shape", [(301,), (31, 31), (7, 9, 13)], ids=len)
def test_fill_values_spoil_only_the_results_whose_windows_hold_them(shape, box, fill, name):
    x = np.full([5 * size for size in shape], 100, np.float32)
    x[..., 20:24] = x[len(x) // 2] = fill
    kernel = np.ones(shape) if box else rng.random(shape) + 0.5
    found = hc.linear_filter.using(name)(x, kernel / kernel.sum())
    reached = ndimage.maximum_filter(x != 100, shape)
    assert_allclose(found[~reached], 100, 1e-5)
    assert_array_equal(np.isfinite(found[reached]), np.isfinite(fill))


@each_native
@pytest.mark.parametrize("box", [True, False])
def test_no_result_is_negative_if_no_input_is(box, name):
    x = rng.random((120, 200), np.float32) ** 20
    x[:, 60:120] = x[50:90] = 0
    found = hc.linear_filter.using(name)(x, np.ones((25, 25)) if box else rng.random((25, 25)) ** 9)
    assert found.min() == 0
    assert not found[:, 72:108].any()


@each_algorithm
def test_a_nan_under_a_zero_weight_is_no_term_as_in_scipy(name):
    x, disc = rng.random((60, 70)), np.hypot(*np.ogrid[-9:10, -9:10]) < 9
    x[30, 30] = np.nan
    assert_allclose(hc.linear_filter.using(name)(x, disc), ndimage.correlate(x, disc))


def test_a_bool_image_gives_counts_or_truth_values():
    x, ones = rng.random((40, 50)) < 0.01, np.ones((9, 9), np.uint8)
    counts = ndimage.correlate(x.astype("i4"), ones)
    assert_array_equal(hc.linear_filter(x, ones, out_dtype="i4"), counts, strict=True)
    assert_array_equal(hc.linear_filter(x, ones), counts > 0, strict=True)


def test_a_separable_kernel_is_noticed_on_each_call():
    x, factor = rng.random((90, 200), np.float32), np.array([1, 4, 6, 4, 1] * 4, np.float32) / 64
    run, kernel = hc.linear_filter.using("fft"), np.outer(factor, factor)
    assert_array_equal(run(x, kernel), hc.linear_filter.using("direct")(x, (factor, factor)))
    kernel[3, 5] *= 1.01
    assert_allclose(run(x, kernel), ndimage.correlate(x, kernel), 2e-6)


@each_algorithm
@pytest.mark.parametrize("separable", [False, True])
@pytest.mark.filterwarnings("ignore:nan_treatment")
def test_interpolation_follows_astropy_deep_into_holes(separable, name):
    x, factor = rng.random((80, 90), np.float32), 2 * bell(1.5, 8)
    x[rng.random(x.shape) < 0.1] = x[20:50, 30:60] = np.nan
    full = np.outer(factor, factor) * (1 if separable else rng.random((17, 17)) + 1)
    expected = convolution.convolve(x, full, normalize_kernel=False)
    kernel = (factor, factor) if separable else full
    found = hc.linear_filter.using(name)(x, kernel, border="constant", flip=True, nan="interpolate")
    assert np.isnan(expected).sum() >= 14 * 14
    assert_allclose(found, expected, 1e-4)


@pytest.mark.parametrize("masked", [np.ma.array, Masked])
def test_masked_elements_are_left_out_only_on_request(masked):
    values = np.full((6, 6), 10, np.uint16)
    values[2, 2] = 999
    x = masked(values, mask=values > 10)
    found = hc.linear_filter(x, np.ones((3, 3)), nan="interpolate")
    assert_array_equal(found, np.full((6, 6), 90, np.uint16), strict=True)
    with pytest.raises(hc.ArgumentTypeError, match="mask"):
        hc.linear_filter(x, np.ones((3, 3)))


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        (np.ones(3), {}, "number of axes is 1; expected 2"),
        ((np.ones(3),), {}, "number of axes is 1; expected 2"),
        ((np.ones(3), np.ones((3, 3))), {}, "one axis"),
        (np.ones((3, 0)), {}, "at least one weight"),
        (np.ones((3, 3)), {"axes": (1, -1)}, "different axes"),
        (np.ones(3), {"axes": 2}, "different axes"),
        (np.ones((3, 3)), {"border": "zeros"}, "'reflect', 'constant'"),
        (np.ones((3, 3)), {"origin": 2}, "-1 to 1"),
        (np.ones((3, 3)), {"cval": "a"}, "a number"),
        (np.ones((3, 3)), {"cval": 1j}, "complex only if x is"),
        (np.ones((3, 3)), {"out": np.zeros((5, 5), "f4")}, "out's type"),
        (np.ones((3, 3), complex), {"out_dtype": float}, "a complex type"),
        ([[1, 0, -1]], {"nan": "interpolate"}, "the kernel's sum"),
    ],
)
def test_a_bad_argument_is_named(kernel, options, message):
    with pytest.raises(hc.Error, match=message):
        hc.linear_filter(np.ones((5, 5)), kernel, **options)


def test_it_filters_in_place_and_keeps_a_tensor_a_tensor():
    torch = pytest.importorskip("torch")
    x, kernel = torch.rand(20, 30), torch.rand(3, 3)
    expected = ndimage.correlate(x.numpy(), kernel.numpy())
    assert_allclose(hc.linear_filter(x, kernel).numpy(), expected, 1e-5)
    assert hc.linear_filter(x, (torch.ones(1).bfloat16(),) * 2).equal(x)
    assert hc.linear_filter(x, kernel, out=x) is x
    assert_allclose(x.numpy(), expected, 1e-5)


@pytest.mark.parametrize("dtype", ["f4", "u1", "c8"])
@pytest.mark.parametrize("kernel", [(bell(1, 3),) * 2, np.ones((5, 4), int)], ids=type)
def test_every_algorithm_passes_its_trials(kernel, dtype):
    report = hc.linear_filter.tune(np.ones((40, 50), dtype), kernel, flip=True)
    passed = {row.name for row in report.candidates if row.seconds}
    assert passed >= {"direct", "fft"}, report


@pytest.mark.parametrize("kernel", [(np.full(15, 1 / 15),) * 2, rng.random((31, 31))], ids=type)
def test_threads_change_no_bit(kernel):
    x = rng.random((700, 600), np.float32)
    with hc.settings(threads=3):
        shared = hc.linear_filter(x, kernel)
    with hc.settings(threads=1):
        assert_array_equal(hc.linear_filter(x, kernel), shared)


def test_it_is_an_operator_whose_methods_take_the_public_arguments():
    op, x, kernel = hc.linear_filter, rng.random((8, 9)), (np.ones(3), np.ones(4))
    specs = [hc.TensorSpec(array.shape, array.dtype) for array in (x, *kernel)]
    assert isinstance(op, hc.Operator)
    assert op.problem(specs[0], tuple(specs[1:]), cval=1) == op.problem(x, kernel, cval=2)
    assert hc.make_key(op.name, x, kernel, cval=1) == hc.make_key(op.name, x, kernel, cval=2)
    op.verify(x, kernel, border="constant", cval=1)
    op.cache_clear()
    with hc.settings(mode="tune", budget=0.02):
        assert op.tune(x, kernel).chosen in str(op.rules())
        op(x, kernel)
    assert op.cache_info().tunings == 1
    with pytest.raises(hc.ArgumentTypeError, match="keyword argument 'mode'"):
        op(x, kernel, mode="reflect")
    with pytest.raises(hc.ArgumentError, match="no algorithms of your own"):
        op.algorithm(lambda x: x)


def test_it_can_be_pickled():
    assert pickle.loads(pickle.dumps(hc.linear_filter)) is hc.linear_filter
    pinned = pickle.loads(pickle.dumps(hc.linear_filter.using("reference")))
    assert pinned.explain([1.0, 2.0], [1]).chosen == "reference"


def test_the_example_recovers_a_blurred_point(tmp_path, monkeypatch):
    psf, scene = np.einsum("i,j,k", *[bell(1, 3)] * 3), np.ones((15, 20, 20))
    scene[7, 10, 10] = 1000
    monkeypatch.chdir(tmp_path)
    np.save("psf.npy", psf)
    np.save("stack.npy", ndimage.convolve(scene, psf, mode="constant"))
    arguments = ["stack.npy", "psf.npy", "--iterations", "60", "--save", "result.npy"]
    monkeypatch.setattr("sys.argv", [EXAMPLE.name, *arguments])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert np.load("stack.npy").max() < 100 < 500 < np.load("result.npy")[7, 10, 10]
