"""`heurcache.ndimage` and `heurcache.signal` against SciPy, on generated arguments.

HEURCACHE_TEST_PROBLEMS and HEURCACHE_TEST_SEED set how many calls each function gets, and which.
"""

import inspect
import warnings

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

import heurcache as hc
from conformance.cases import Generator
from conformance.suite import PROBLEMS, SEED
from heurcache import ndimage, signal
from support import python

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-wrap"]
TYPES = ["f8", "f4", "u1", "i2", "u2", "i4", "i8", "c8", "c16"]
FUNCTIONS = [(ndimage, scipy.ndimage, name) for name in ndimage.__all__]
FUNCTIONS += [(signal, scipy.signal, name) for name in signal.__all__]

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def without_trials():
    with hc.settings(mode="heuristic"):
        yield


class Arguments(Generator):
    """Now and then it draws an invalid value."""

    def usually(self, value, *invalid):
        return self.pick(invalid) if self.chance(0.02) else value

    def array(self, shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind in "iu":  # Beyond this, SciPy's casts depend on the processor.
            limits = np.iinfo(dtype if dtype.itemsize < 4 else "i2")
            return self.store(self.random.integers(limits.min, limits.max, shape).astype(dtype))
        return self.store(self.values(shape, dtype))

    def for_axes(self, count, make, *invalid):
        value = [make() for _ in range(self.usually(count, count + 1))]
        return self.usually(value if self.chance(0.3) else make(), *invalid)

    def ndimage(self, name, parameters):
        ndim = self.pick([1, 2, 3, 4], [3, 6, 3, 1])
        x = self.array(
            [self.size([200, 40, 12, 6][ndim - 1]) for _ in range(ndim)], self.pick(TYPES)
        )
        axes = [int(a) - ndim * self.chance(0.3) for a in self.random.permutation(ndim)]
        axes = axes[: self.size(ndim)] if "axes" in parameters and self.chance(0.3) else None
        single = name.endswith("1d")
        count = 1 if single else len(axes or x.shape)

        def several(make, *invalid):
            return (
                self.usually(make(), *invalid) if single else self.for_axes(count, make, *invalid)
            )

        def mode():
            return self.pick(MODES)

        shape = [self.size(20 if single else 5) for _ in range(self.usually(count, count + 1))]
        weights = self.random.integers(-4, 5, shape) * self.pick([1, 0.3, 1j], [5, 5, 1])
        drawn = {
            "input": x,
            "weights": self.usually(weights, np.zeros(0)),
            "sigma": several(lambda: self.pick([0.4, 1, 2.3] + [0] * (not single)), 0.1),
            "size": several(lambda: self.size(14), 0),
            "axis": self.usually(self.size(ndim) - 1 - ndim * self.chance(0.5), ndim, 0.5),
            "axes": self.usually(axes, [0, 0], [ndim]) if "axes" in parameters else None,
            "mode": self.usually(mode(), "none")
            if "weights" in parameters
            else several(mode, "none"),
        }
        optional = {
            "output": self.usually(self.pick([np.float64, "f4", np.zeros(x.shape)]), np.zeros(99)),
            "cval": self.pick([0, 3, 2.5, -1.0]),
            "origin": several(lambda: self.pick([-1, 0, 1]), 30),
            "order": several(lambda: self.pick([0, 1, 2, 3]), -1),
            "truncate": self.pick([1.0, 2.5]),
            "radius": several(lambda: self.size(6), -1, 1.5),
        }
        drawn |= {name: value for name, value in optional.items() if self.chance(0.3)}
        return {name: value for name, value in drawn.items() if name in parameters}

    def signal(self, name, parameters):
        ndim = self.usually(2, 1) if name.endswith("2d") else self.pick([1, 2, 3], [3, 3, 1])
        shapes = [[self.size([300, 24, 7][ndim - 1]) for _ in range(ndim)] for _ in range(2)]
        axes = None
        if self.chance(0.5):
            axes = [int(a) for a in self.random.permutation(ndim)[: self.size(ndim)]]
            for axis in {*range(ndim)} - {*axes} if "axes" in parameters else ():
                shapes[self.pick([0, 1])][axis] = self.pick([1, shapes[0][axis], shapes[1][axis]])
        dtype = self.pick(TYPES)
        drawn = {
            "in1": self.array(shapes[0], dtype),
            "in2": self.array(
                self.usually(shapes[1], [2] * 4), self.pick([dtype, self.pick(TYPES)])
            ),
            "mode": self.usually(self.pick(["full", "same", "valid"]), "none"),
            "method": self.usually(self.pick(["auto", "direct"]), "none"),
            "axes": self.usually(axes, [], [0, 0], [5], [0.5]),
            "boundary": self.usually(self.pick(["fill", "wrap", "symm"]), "none"),
            "fillvalue": self.usually(self.pick([0, 0, 3, 1.5]), [1, 2]),
        }
        return {name: value for name, value in drawn.items() if name in parameters}


def outcome(function, arguments):
    if isinstance(arguments.get("output"), np.ndarray):
        arguments = {**arguments, "output": arguments["output"].copy()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result = function(**arguments)
        except Exception as error:
            return error
    assert not isinstance(arguments.get("output"), np.ndarray) or result is arguments["output"]
    return result


def compare(name, arguments, found, expected):
    if isinstance(expected, Exception) or isinstance(found, Exception):
        assert isinstance(found, type(expected)), f"{found!r}, not {expected!r}"
        return
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
    x = arguments.get("input", arguments.get("in1"))
    kernel = np.asarray(arguments.get("weights", arguments.get("in2", 1)))
    if expected.dtype.kind in "fc":
        types = [x.dtype, expected.dtype, kernel.dtype]
        eps = max(np.finfo(dtype).eps for dtype in types if dtype.kind in "fc")
        fill = abs(arguments.get("cval", 0)) + np.abs(arguments.get("fillvalue", 0))
        scale = (np.abs(x * 1.0).max() + fill) * np.abs(kernel * 1.0).sum() + np.abs(expected).max()
        return assert_allclose(found, expected, 0, 100 * eps * scale)
    whole = not name.startswith(("gauss", "uniform")) and not (kernel * 1.0 % 1).any()
    if whole:
        return assert_array_equal(found, expected)
    # A derivative magnifies an earlier pass's difference, as does wrapping round.
    difference = np.abs((found - expected).view(f"i{found.itemsize}"))
    if name in ("gaussian_laplace", "gaussian_gradient_magnitude") or "order" in arguments:
        assert np.count_nonzero(difference > x.ndim) <= 3 + 0.3 * x.size
    else:
        assert difference.max() <= (1 if "weights" in arguments else x.ndim)


@pytest.mark.parametrize(("ours", "theirs", "name"), FUNCTIONS)
def test_a_drop_in_gives_scipys_results_and_errors(ours, theirs, name):
    parameters = inspect.signature(getattr(ours, name)).parameters
    for number in range(PROBLEMS // 4):
        draw = Arguments([SEED, number])
        arguments = (draw.ndimage if ours is ndimage else draw.signal)(name, parameters)
        try:
            compare(
                name, arguments, *(outcome(getattr(m, name), arguments) for m in (ours, theirs))
            )
        except AssertionError as error:
            shown = {
                k: (v.dtype, v.shape) if hasattr(v, "shape") else v for k, v in arguments.items()
            }
            error.add_note(f"seed {SEED}, call {number}: {shown}")
            raise


@pytest.mark.parametrize(("ours", "theirs", "name"), FUNCTIONS)
def test_a_drop_in_has_scipys_parameters(ours, theirs, name):
    found, expected = (
        [
            (p.name, p.kind, p.default)
            for p in inspect.signature(getattr(m, name)).parameters.values()
        ]
        for m in (ours, theirs)
    )
    assert found == expected


def test_the_drop_ins_do_not_import_scipy():
    program = """
        import sys
        from heurcache import ndimage, signal
        ndimage.gaussian_filter([[1.0, 2.0]], 1), signal.fftconvolve([1, 2], [3, 4])
        print("scipy" in sys.modules)
    """
    assert python(program) == "False"


@pytest.mark.parametrize(("dtype", "levels"), [("u1", range(0, 256, 15)), ("u2", [1, 999, 65535])])
def test_a_flat_image_stays_flat(dtype, levels):
    blur = rng.random((21, 21))
    for level in levels:
        image = np.full((40, 70), level, dtype)
        results = [ndimage.gaussian_filter(image, sigma) for sigma in (0.7, 2, 9, 40)]
        results += [ndimage.uniform_filter(image, size) for size in (3, 7, 49, 300)]
        results += [ndimage.convolve(image, k / k.sum()) for k in (blur, blur[:3, :3])]
        assert_array_equal(results, level)


@pytest.mark.parametrize("method", ["auto", "fft", "direct"])
@pytest.mark.parametrize("holder", [0, 1])
def test_a_nan_in_either_signal_reaches_only_the_sums_that_hold_it(holder, method):
    signals = [rng.random(3000), rng.random(700)]
    signals[holder][100] = np.nan
    assert_allclose(signal.convolve(*signals, method=method), np.convolve(*signals))


def test_large_integers_wrap_exactly():
    first, second = rng.integers(-(2**62), 2**62, 200), rng.integers(-(2**40), 2**40, 30)
    assert_array_equal(signal.convolve(first, second), np.convolve(first, second), strict=True)


@pytest.mark.parametrize("name", signal.__all__)
@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize("dtype", [bool, np.float16, np.longdouble, object])
def test_an_unusual_type_is_taken_or_refused_as_in_scipy(dtype, ndim, name):
    first, second = (rng.integers(0, 3, [size] * ndim).astype(dtype) for size in (6, 4))
    arguments = {"in1": first, "in2": second, "mode": "same"}
    arguments |= {"method": "direct"} if name in ("convolve", "correlate") else {}
    found, expected = (outcome(getattr(m, name), arguments) for m in (signal, scipy.signal))
    compare(name, arguments, found, expected)


def test_bools_are_convolved_as_truth_values():
    first, second = rng.random(900) < 0.9, np.ones(256, bool)
    first[300:600] = False
    assert_array_equal(signal.convolve(first, second), np.convolve(first, second), strict=True)


def test_new_weights_and_sigmas_pose_no_new_problem():
    image = rng.random((20, 30))

    def filter_with(value):
        ndimage.gaussian_filter(image, 1 + value / 100, mode="constant", cval=value)
        ndimage.convolve(image, np.full((3, 3), value))
        signal.convolve2d(image, np.full((3, 3), value), fillvalue=value)

    filter_with(1.0)
    misses = hc.linear_filter.cache_info().misses
    filter_with(2.0)
    assert hc.linear_filter.cache_info().misses == misses


@pytest.mark.parametrize("function", [ndimage.correlate, signal.convolve2d, signal.fftconvolve])
@pytest.mark.parametrize("form", [np.ma.asarray, list])
def test_masked_elements_are_an_error_and_a_mask_that_hides_nothing_is_not(function, form):
    x, kernel = np.arange(16.0).reshape(4, 4), np.ones((3, 3))
    assert_allclose(function(form(np.ma.masked_greater(x, 99)), kernel), function(x, kernel))
    with pytest.raises(TypeError, match="without a mask"):
        function(form(np.ma.masked_greater(x, 9)), kernel)


def test_real_operands_take_no_complex_output():
    with pytest.raises(RuntimeError, match="not supported"):
        ndimage.gaussian_filter(np.ones(5), 1, output=complex)


def test_passes_to_a_bool_result_keep_scipys_counts():
    x, options = rng.random((9, 9)) < 0.5, {"mode": "constant", "cval": 2}
    assert_array_equal(ndimage.sobel(x, **options), scipy.ndimage.sobel(x, **options) != 0)
