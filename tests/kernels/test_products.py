"""The native matrix products, on what the conformance tests' random data cannot show."""

import ml_dtypes
import numpy as np
import pytest

import heurcache as hc
from heurcache import _cpu
from heurcache.backends.cpu import costs

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True, params=_cpu.instruction_sets())
def each_instruction_set(request):
    with hc.settings(isa=request.param, mode="heuristic"):
        yield


@pytest.mark.parametrize(("name", "rows"), [("packed", 4), ("gemv", 1)])
def test_extreme_bytes_do_not_saturate(name, rows):
    a, b = np.full((rows, 64), 255, np.uint8), np.full((64, 4), 127, np.int8)
    np.testing.assert_array_equal(hc.matmul.using(name)(a, b), np.full((rows, 4), 2_072_640))


@pytest.mark.parametrize(("name", "rows"), [("packed", 2), ("gemv", 1)])
def test_integer_sums_wrap(name, rows):
    a, b = np.full((rows, 40_000), 255, np.uint8), np.full((40_000, 3), 255, np.uint8)
    expected = np.full((rows, 3), 40_000 * 255 * 255 - 2**32)
    np.testing.assert_array_equal(hc.matmul.using(name)(a, b), expected)


@pytest.mark.parametrize(("name", "rows"), [("packed", 13), ("gemv", 1)])
@pytest.mark.parametrize(
    ("storage", "low", "high"), [("int8", -128, 127), ("uint8", 0, 255), ("uint4", 0, 15)]
)
def test_requantisation_rounds_ties_to_even_and_saturates(name, rows, storage, low, high):
    a, b = rng.integers(120, 136, (rows, 9), np.uint8), rng.integers(-9, 9, (9, 37), np.int8)
    scales, zeros = rng.choice([0.5, 0.25, 0.3, 8], 37), rng.integers(-3, 3, 37)
    result = hc.matmul.using(name)(
        hc.Quantized(a, hc.QuantType("uint8", 1.0, 128)),
        hc.Quantized(b, hc.QuantType("int8", scales, zeros)),
        out_dtype=hc.QuantType(storage, 1.0, 7),
    )
    sums = (a.astype(int) - 128) @ (b - zeros)
    expected = np.clip(np.rint(np.float32(sums) * np.float32(scales)) + 7, low, high)
    np.testing.assert_array_equal(result.values, expected)


@pytest.mark.parametrize(("name", "rows"), [("packed", 7), ("gemv", 1)])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_are_rounded_only_once(name, rows, dtype):
    a, b = (rng.integers(0, 8, shape) for shape in ((rows, 1500), (1500, 21)))
    result = hc.matmul.using(name)(a.astype(dtype), b.astype(dtype))
    np.testing.assert_array_equal(result, np.float32(a @ b).astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", range(1, 14))
def test_a_nan_stays_in_its_own_tiny_product(size, dtype):
    a, b = rng.integers(-9, 9, (2, 5, size, size)).astype(dtype)
    a[2, 0, 0] = b[3, -1, -1] = np.nan
    np.testing.assert_array_equal(hc.matmul.using("tiny")(a, b), np.einsum("bik,bkj->bij", a, b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_dense_batch_has_the_bits_of_one_with_gaps_and_writes_only_its_result(dtype):
    shapes = [
        (1, 1, 3),
        (1, 2, 1),
        (4, 4, 1),
        (2, 2, 2),
        (1, 16, 1),
        (3, 3, 3),
        (5, 12, 11),
        (2, 1, 21),
    ]
    for m, k, n in shapes:
        a, b = rng.random((150, m, k), dtype), rng.random((150, k, n), dtype)
        a[20, 0, 0], b[40, -1, -1] = np.inf, np.nan
        out = np.zeros((120, m, n), dtype)
        hc.matmul.using("tiny")(a[::2].copy(), b[::2].copy(), out=out[:75])
        np.testing.assert_array_equal(out[:75], hc.matmul.using("tiny")(a[::2], b[::2]))
        np.testing.assert_allclose(out[:75], np.einsum("bik,bkj->bij", a[::2], b[::2]), rtol=1e-5)
        assert not out[75:].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [2, 7, 16])
def test_few_rows_span_blocks_and_keep_their_bits_on_any_threads(rows, order, dtype):
    a, b = rng.random((rows, 1031), dtype), np.asarray(rng.random((1031, 641), dtype), order=order)
    a[1, -1] = b[0, 5] = np.nan
    multiply = hc.matmul.using("few_rows")
    with hc.settings(threads=1):
        result = multiply(a, b)
    np.testing.assert_allclose(result, a @ b, rtol=100 * np.finfo(dtype).eps)
    with hc.settings(threads=3):
        np.testing.assert_array_equal(multiply(b.T, a.T).T, result)


@pytest.mark.parametrize("name", ["folded", "packed", "tiny"])
def test_a_shared_operand_serves_a_batch_with_gaps(name):
    a = rng.integers(-9, 9, (3, 8, 7, 20)).astype(np.float32)[:, ::2, :5]
    b = rng.integers(-9, 9, (20, 33)).astype(np.float32)
    np.testing.assert_array_equal(hc.matmul.using(name)(a, b), a @ b)


@pytest.mark.parametrize(
    ("name", "m", "k", "n"), [("tiny", 5, 7, 3), ("packed", 5, 600, 35), ("gemv", 70, 300, 1)]
)
def test_bits_depend_on_neither_batch_nor_threads(name, m, k, n):
    a, b = rng.random((120, m, k), np.float32), rng.random((k, n), np.float32)
    with hc.settings(threads=3):
        batch = hc.matmul.using(name)(a, b)
    with hc.settings(threads=1):
        np.testing.assert_array_equal(batch[17], hc.matmul.using(name)(a[17], b))


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((3000, 6, 6), np.float64, "tiny"),
        ((200, 200), np.int8, "packed int8_dot int8_amx"),
        ((200, 200), "e", "packed"),
    ],
)
def test_heuristic_leaves_numpy_where_it_is_slow(shape, dtype, expected, monkeypatch):
    # Under a cap, a BLAS with four times our lanes is no longer slow. This one has AVX2.
    monkeypatch.setattr(costs, "BLAS_FLOPS", 80e9)
    hc.configure(threads=1)
    a = np.ones(shape, dtype)
    assert hc.matmul.explain(a, a).chosen.partition("[")[0] in expected.split()


def test_heuristic_leaves_a_large_product_to_a_blas_with_wider_vectors():
    a, (widest, *narrower) = np.empty((1000, 1000), np.float32), _cpu.instruction_sets()
    for isa in narrower if widest.startswith("avx") else ():
        with hc.settings(isa=isa, threads=1):
            assert hc.matmul.explain(a, a).chosen == "blas"
