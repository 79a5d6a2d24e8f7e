"""Large kernels on integer and complex images, which go through the FFT for real numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import heurcache as hc

reference = hc.conv_bias.using("reference")


@pytest.fixture(autouse=True)
def on_one_thread():
    """On many, a direct sum may be the first choice."""
    hc.configure(threads=1)


@pytest.mark.parametrize(
    ("image", "kernel"), [("u1", "i8"), ("u1", "u1"), ("u2", "u2"), ("i2", "i4"), ("u4", "u8")]
)
def test_a_large_integer_filter_is_exact_and_wraps(image, kernel):
    random = np.random.default_rng(0)
    x = random.integers(0, min(np.iinfo(image).max, 2**16), (2, 90, 100)).astype(image)
    w = random.integers(0, 256, (45, 41)).astype(kernel)
    options = {"bias": np.array([3, 4], kernel), "padding": "same", "flip": True}
    assert hc.conv_bias.explain(x, w, **options).chosen == "exact_fft"
    expected = reference(x, w, **options)
    assert_array_equal(hc.conv2d(x, w, **options), expected, strict=True)
    assert_array_equal(hc.Conv2d(w, **options)(x), expected, strict=True)


def test_sums_too_large_for_the_transform_are_still_exact():
    x, w = np.full((64, 64), 2**40 + 1), np.full((31, 31), 1023)
    assert hc.conv_bias.explain(x, w).chosen == "exact_fft"
    assert (hc.conv2d(x, w) == (2**40 + 1) * 1023 * 961).all()


@pytest.mark.parametrize(("image", "kernel"), [("c8", "c8"), ("c16", "f8"), ("f4", "c8")])
def test_a_large_complex_filter_keeps_a_nan_to_its_window(normal, image, kernel):
    x, w = normal(128, 128, dtype=image), normal(31, 31, dtype=kernel)
    for array in x, w:
        if array.dtype.kind == "c":
            array.imag = normal(*array.shape)
    x[64, 64] = np.nan
    assert hc.conv_bias.explain(x, w).chosen == "complex_fft"
    found = hc.conv2d(x, w)
    assert np.isnan(found).sum() == 961
    assert_allclose(found, reference(x, w), atol=1e-3)
    w[3, 3] = np.nan
    assert np.isnan(hc.conv2d(x, w)).all()
