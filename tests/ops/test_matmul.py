import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import heurcache as hc
from conformance.suite import instruction_sets


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (2, 3, 5, 4)),
        ((2, 3, 4, 5), (5,)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((1, 1, 4, 5), (5, 6)),
        ((0, 4, 5), (5, 6)),
        ((2, 0, 5), (1, 5, 6)),
    ],
)
def test_shapes_follow_numpy(normal, each_algorithm, a, b):
    a, b = normal(*a), normal(*b)
    for found in each_algorithm(hc.matmul, a, b):
        assert type(found) is type(a @ b)
        assert_allclose(found, a @ b, atol=1e-5, strict=True)


def test_an_empty_sum_writes_zeros_and_is_not_measured(normal):
    out, before = np.full((2, 5, 7), np.nan, np.float32), hc.matmul.cache_info().tunings
    with hc.settings(mode="tune"):
        hc.matmul(normal(2, 5, 0), normal(2, 0, 7), out=out)
    assert_array_equal(out, 0)
    assert hc.matmul.cache_info().tunings == before


@pytest.mark.parametrize("isa", instruction_sets())
def test_extreme_bytes_do_not_saturate(each_algorithm, isa):
    a, b = np.full((4, 64), 255, np.uint8), np.full((64, 4), 127, np.int8)
    with hc.settings(isa=isa):
        for found in each_algorithm(hc.matmul, a, b):
            assert_array_equal(found, np.full((4, 4), 2_072_640, np.int32), strict=True)


def test_integer_sums_wrap(each_algorithm):
    a = np.full((2, 40_000), 255, np.uint8)
    for found in each_algorithm(hc.matmul, a, a, transpose_b=True):
        assert_array_equal(found, 255 * 255 * 40_000 - 2**32)


def test_integers_too_large_for_a_float_stay_exact():
    a = np.full((64, 64), 2**27 + 1, np.int64)
    assert_array_equal(hc.matmul(a, a), 64 * (2**27 + 1) ** 2)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_sums_in_float32(each_algorithm, dtype):
    a, b = np.ones((2, 4099), dtype), np.ones((4099, 2), dtype)
    assert hc.matmul(a, b).dtype == dtype
    for found in each_algorithm(hc.matmul, a, b, out_dtype=np.float32):
        assert_array_equal(found, np.full((2, 2), 4099, np.float32), strict=True)


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("f4", "f8", "f8"),
        ("i4", "f4", "f8"),
        ("u1", "f2", "f2"),
        ("i1", "u1", "i4"),
        ("i1", "i2", "i2"),
        ("u8", "i8", "f8"),
        ("?", "?", "?"),
        ("c8", "f8", "c16"),
        (">f4", ">f4", "f4"),
        ("g", "f4", "g"),
        (ml_dtypes.bfloat16, "f2", "f4"),
    ],
)
def test_operands_promote_as_in_numpy_but_for_bytes(first, second, result):
    found = hc.matmul(np.ones((2, 3), first), np.ones((3, 2), second))
    assert_array_equal(found, np.full((2, 2), 3, result), strict=True)


def test_out_may_be_an_operand(normal):
    a, b = normal(3, 8, 8), normal(8, 8)
    for name in hc.matmul.algorithms(a, b, out=a):
        both = a.copy()
        hc.matmul.using(name)(both, b, out=both)
        assert_allclose(both, a @ b, atol=1e-5)


def test_overflow_gives_infinity_without_a_warning(each_algorithm, recwarn):
    a = np.full((4, 4), 3e38, np.float32)
    for found in each_algorithm(hc.matmul, a, a):
        assert_array_equal(found, np.inf)
    assert not recwarn


@pytest.mark.parametrize(("k", "n"), [(5, 5), (70, 11), (300, 1), (700, 130)])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_batch_invariant_bits_depend_on_neither_the_batch_nor_the_rows(normal, k, n, dtype):
    a, b = normal(12, 9, k, dtype=dtype), normal(k, n, dtype=dtype)
    with hc.settings(batch_invariant=True):
        for run in [hc.matmul, *map(hc.matmul.using, hc.matmul.algorithms(a, b))]:
            whole = run(a, b)
            for part in np.s_[7:8], np.s_[7], np.s_[7, 2:5], np.s_[7, 3:4], np.s_[7, 3]:
                assert_array_equal(run(a[part], b), whole[part], err_msg=repr(run))


def test_each_transpose_is_a_problem_of_its_own(normal):
    a, b = normal(3, 3), normal(3, 3)
    for transpose_a, transpose_b in [(False, False), (False, True), (True, False), (True, True)]:
        found = hc.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
        assert_allclose(found, (a.T if transpose_a else a) @ (b.T if transpose_b else b), atol=1e-5)


def test_an_empty_result_with_countless_rows_walks_no_tiles():
    assert hc.matmul(np.empty((2**58, 0)), np.empty((0, 0))).shape == (2**58, 0)
