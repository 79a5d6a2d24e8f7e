"""Neither a workspace limit nor a layout may let the batch size decide which algorithm runs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import heurcache as hc

LIMITS = [None, 30_000, 100_000, 400_000]


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
@pytest.mark.parametrize(("channels", "filters", "side"), [(16, 24, 13), (24, 64, 3), (1, 4, 3)])
def test_an_image_keeps_its_bits_in_any_batch(normal, channels, filters, side, dtype, limit):
    x = normal(7, channels, 14, 14, dtype=dtype)
    w = normal(filters, channels, side, side, dtype=dtype)
    with hc.settings(batch_invariant=True, workspace_limit=limit):
        whole = hc.conv2d(x, w)
        for part in np.s_[2], np.s_[2:3], np.s_[1::3]:
            assert_array_equal(hc.conv2d(x[part], w), whole[part])


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("columns_dense", [False, True])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(33, 300, 1), (8, 300, 300), (300, 300, 3), (300, 33, 8)]
)
def test_a_row_keeps_its_bits_in_any_batch(normal, m, k, n, columns_dense, limit):
    a = normal(3, k, m).swapaxes(1, 2) if columns_dense else normal(3, m, k)
    b = normal(3, k, n)
    with hc.settings(batch_invariant=True, workspace_limit=limit):
        whole = hc.matmul(a, b)
        for rows in np.s_[:], np.s_[2:4], np.s_[-1:], np.s_[-1]:
            assert_array_equal(hc.matmul(a[1, rows], b[1]), whole[1, rows])
