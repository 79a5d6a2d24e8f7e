"""PyTorch's own operators as candidates for tensors on the CPU."""

import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import heurcache as hc
from conformance.suite import check_operator, forced
from heurcache.arrays import host

torch = pytest.importorskip("torch")
NAME = "torch_cpu"


@pytest.fixture(autouse=True)
def as_many_threads_as_pytorch():
    with hc.settings(threads=torch.get_num_threads()):
        yield


@pytest.mark.parametrize(
    "operator", ["conv_bias", "conv1d", "conv3d", "conv_transpose2d", "matmul"]
)
def test_it_meets_the_contract(operator):
    def put(array):
        return host.as_torch(array.copy("K"))

    dtypes = ["float32", "float64", "float16", "bfloat16"]
    problems = 100 if operator in ("conv_bias", "matmul") else 30
    assert check_operator(
        operator, put=put, get=host.view, dtypes=dtypes, problems=problems, vendor=True
    )


def test_it_is_a_candidate_only_for_tensors_and_under_vendor():
    a = torch.randn(40, 40)
    assert NAME in hc.matmul.algorithms(a, a)
    assert NAME not in hc.matmul.algorithms(a.numpy(), a.numpy())
    for setting in (
        {"vendor": False},
        {"reproducible": True},
        {"batch_invariant": True},
        {"precision": "strict"},
        {"workspace_limit": "1GiB"},
    ):
        with hc.settings(**setting):
            assert NAME not in hc.matmul.algorithms(a, a)


def test_the_heuristic_does_not_choose_it_and_tuning_measures_it():
    x, w = torch.randn(1, 8, 12, 12), torch.randn(8, 8, 3, 3)
    with hc.settings(mode="heuristic"):
        assert hc.conv_bias.explain(x, w).chosen != NAME
    for report in (hc.conv_bias.tune(x, w), hc.Conv2d(w).tune(x), hc.matmul.tune(x, x)):
        assert next(c for c in report.candidates if c.name == NAME).seconds


@pytest.mark.parametrize(
    ("left", "right", "options"),
    [
        ((3, 5, 7), (7, 4), {}),
        ((7,), (2, 7, 4), {}),
        ((5, 7), (7,), {"transpose_b": True}),
        ((2, 1, 7, 5), (3, 4, 7), {"transpose_a": True, "transpose_b": True}),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_products_equal_the_reference(left, right, options, dtype):
    a, b = (torch.randint(-9, 9, shape).to(dtype) for shape in (left, right))
    expected = hc.matmul.using("reference")(a, b, **options)
    torch.testing.assert_close(
        forced(hc.matmul, NAME, a, b, **options), expected, check_stride=True
    )
    out = torch.empty_like(expected)
    assert forced(hc.matmul, NAME, a, b, out=out, **options) is out
    assert torch.equal(out, expected)


@pytest.mark.parametrize("right", [(6, 7), (6,)])
def test_a_product_goes_to_an_out_whose_batch_axes_cannot_be_folded(right):
    a, b = torch.randn(4, 5, 6), torch.randn(right)
    out = torch.empty(4, 9, *right[1:])[:, :5]
    for _ in range(3):
        hc.matmul.using(NAME)(a, b, out=out.zero_())
        torch.testing.assert_close(out, a @ b)


@pytest.mark.parametrize(
    ("operator", "shape", "expected"),
    [(hc.matmul, (6, 6), torch.mm), (hc.conv_bias, (2, 2, 3, 3), torch.conv2d)],
)
def test_it_writes_to_an_out_that_was_made_in_inference_mode(operator, shape, expected):
    x = torch.randn(shape)
    with torch.inference_mode():
        guarded = torch.zeros_like(expected(x, x))
    plain = torch.zeros_like(expected(x, x))
    for out in plain, plain, guarded:
        assert operator.using(NAME)(x, x, out=out) is out
        torch.testing.assert_close(out, expected(x, x))


def test_a_product_may_overwrite_its_factor():
    a = torch.randn(300, 300)
    expected = a @ a
    torch.testing.assert_close(forced(hc.matmul, NAME, a, a, out=a), expected)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_convolutions_equal_the_reference(layout, dtype, order):
    x, w, bias = (torch.randint(-9, 9, s).to(dtype) for s in ((2, 6, 6, 6), (4, 3, 3, 3), (4,)))
    x = x.contiguous(memory_format=order)
    options = {"stride": (2, 1), "padding": 1, "groups": 2, "activation": "relu", "layout": layout}
    expected = hc.conv_bias.using("reference")(x, w, bias, **options)
    out = torch.empty_like(expected)
    for result in (
        forced(hc.conv_bias, NAME, x, w, bias, **options),
        forced(hc.conv_bias, NAME, x, w, bias, out=out, **options),
        forced(hc.Conv2d(w, bias, **options), NAME, x),
    ):
        torch.testing.assert_close(result, expected, rtol=0, atol=0, check_stride=True)


def test_autocast_does_not_change_its_types():
    x = torch.randn(1, 8, 8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        results = forced(hc.conv_bias, NAME, x, x), forced(hc.matmul, NAME, x, x)
    torch.testing.assert_close(results, (torch.conv2d(x, x), x @ x))


def test_it_declines_what_would_break_the_contract():
    ones = torch.ones(1, 4, 64, 64)
    with pytest.raises(hc.Decline, match="subnormals"):
        forced(hc.matmul, NAME, (ones * 2.0**-130).bfloat16(), (ones * 2.0**100).bfloat16())
    with pytest.raises(hc.Decline, match="finite"):
        forced(hc.conv_bias, NAME, ones, torch.full((1, 4, 3, 3), np.inf), padding=1)
    torch.set_float32_matmul_precision("medium")
    try:
        with pytest.raises(hc.Decline, match="round"):
            forced(hc.matmul, NAME, ones, ones)
    finally:
        torch.set_float32_matmul_precision("highest")


def warmed(operator, *args, **kwargs):
    """Return a function that repeats a call, whose checks are by now those of the warm path."""
    for _ in range(3):
        forced(operator, NAME, *args, **kwargs)
    return lambda: forced(operator, NAME, *args, **kwargs)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("operator", "shapes", "options"),
    [
        ("conv_bias", [(2, 4, 7, 6), (5, 4, 3, 3), (5,)], {"padding": (3, 1), "stride": 2}),
        ("conv_bias", [(1, 2, 5, 1), (3, 2, 2, 1)], {"padding": 1}),
        ("conv1d", [(1, 2, 9), (2, 1, 3)], {"padding": 2, "dilation": 2, "groups": 2}),
        ("conv3d", [(1, 2, 4, 4, 4), (2, 2, 3, 3, 3), (2,)], {"padding": 1}),
        ("conv3d", [(2, 2, 4, 5, 6), (3, 2, 1, 2, 3)], {"stride": (1, 2, 3), "padding": (0, 1, 1)}),
        ("conv_bias", [(1, 2, 5, 5), (3, 2, 3, 3)], {"padding": 1, "activation": "relu6"}),
        ("matmul", [(2, 3, 4), (4, 5)], {}),
        ("matmul", [(2, 3, 4), (2, 4, 5)], {}),
        ("matmul", [(3, 4), (4,)], {}),
        ("matmul", [(4,), (2, 4, 5)], {}),
    ],
)
def test_a_warm_call_runs_no_python_and_still_checks_the_weights(operator, shapes, options, dtype):
    operator, tensors = getattr(hc, operator), [torch.randint(1, 4, s).to(dtype) for s in shapes]
    call = warmed(operator, *tensors, **options)
    files = set()
    sys.setprofile(lambda frame, *_: files.add(os.path.basename(frame.f_code.co_filename)))
    try:
        result = call()
    finally:
        sys.setprofile(None)
    assert "vendor.py" not in files
    expected = operator.using("reference")(*tensors, **options)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, check_stride=True)
    if options:
        tensors[1].view(-1)[-1] = np.inf
        with pytest.raises(hc.Decline, match="finite"):
            call()


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((5, 6), {"stride": (2, 3), "padding": 1}),
        ((6, 6), {"stride": 2, "padding": (5, 0), "dilation": 2, "output_padding": 1}),
        ((2, 1), {"padding": 1, "groups": 2}),
    ],
)
def test_a_warm_transposed_call_notices_any_weight_that_is_not_finite(size, options):
    x, w = torch.randn(1, 2, *size).double(), torch.randn(2, 1, 3, 3).double()
    call = warmed(hc.conv_transpose2d, x, w, **options)
    torch.testing.assert_close(call(), torch.conv_transpose2d(x, w, **options))
    for weight in w.view(-1):
        weight.fill_(np.inf)
        with pytest.raises(hc.Decline, match="finite"):
            call()
        weight.fill_(1)


def test_a_warm_call_sees_new_values_switches_and_overlaps():
    a, b = torch.randint(-9, 9, (2, 70, 70)).float()
    multiply, expected = warmed(hc.matmul, a, b), a @ b
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(multiply(), expected, rtol=0, atol=0)
    torch.set_float32_matmul_precision("medium")
    try:
        with pytest.raises(hc.Decline, match="round"):
            multiply()
    finally:
        torch.set_float32_matmul_precision("highest")
    narrow = a.bfloat16()
    multiply = warmed(hc.matmul, narrow, narrow)
    narrow.fill_(2.0**-130)
    with pytest.raises(hc.Decline, match="subnormals"):
        multiply()
    out = torch.empty_like(a)
    assert torch.equal(warmed(hc.matmul, a, b, out=out)().clone(), expected)
    assert torch.equal(forced(hc.matmul, NAME, a, b, out=a), expected)


@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_transposed_convolution_rounds_once(rank, dtype, onednn, monkeypatch):
    operator = getattr(hc, f"conv_transpose{rank}d")
    x, w = (torch.randint(0, 100, (2, 2, *[n] * rank)).to(dtype) / 8 for n in (6, 3))
    expected = operator.using("reference")(x, w, w.flatten()[:2])
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", onednn)
    assert torch.equal(forced(operator, NAME, x, w, w.flatten()[:2]), expected)


def test_a_nan_stays_local_when_onednn_is_switched_off(monkeypatch):
    x, w = torch.ones(16, 2, 12, 12), torch.ones(2, 2, 3, 3)
    x[0, 0, 5, 5] = np.nan
    convolve = hc.conv_bias.using(NAME)
    for enabled in (True, False):
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", enabled)
        assert convolve(x, w).isnan().sum() == 18


@pytest.mark.parametrize("channels", [1, 3])
def test_a_nan_stays_local_in_an_odd_number_of_bfloat16_channels(channels):
    x, w = torch.ones(1, channels, 8).bfloat16(), torch.ones(3, channels, 3).bfloat16()
    convolve = hc.conv1d.using(NAME)
    for place in range(x.numel()):
        x.fill_(1).view(-1)[place] = np.nan
        expected = torch.conv1d(x.double(), w.double(), padding=2, dilation=2)
        assert torch.equal(convolve(x, w, padding=2, dilation=2).isnan(), expected.isnan())


def test_it_is_not_offered_while_the_environment_rounds_factors(monkeypatch):
    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "bf16")
    a = torch.ones(41, 41)
    assert NAME not in hc.matmul.algorithms(a, a)
    assert NAME in hc.matmul.algorithms(a.double(), a.double())


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux")
@pytest.mark.parametrize("layer", [True, False])
def test_none_of_its_threads_spin_through_a_native_kernel(layer):
    x, w = torch.randn(2, 32, 40, 40), torch.randn(32, 32, 3, 3)

    @hc.settings(threads=torch.get_num_threads())
    def restarted():
        convolve = warmed(hc.Conv2d(w), x) if layer else warmed(hc.conv_bias, x, w)
        x.add_(1)
        before = set(os.listdir("/proc/self/task"))
        convolve()
        if not layer:
            forced(hc.conv_bias, "implicit_gemm", x, w)
        stopped = set(os.listdir("/proc/self/task"))
        x.add_(1)
        return set(os.listdir("/proc/self/task")) - stopped - before

    with ThreadPoolExecutor(1) as fresh:  # A thread remembers that ending them was slow.
        assert len(fresh.submit(restarted).result()) == torch.get_num_threads() - 1


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_does_not_wait_for_its_threads():
    a, multiply = torch.ones(400, 400), hc.matmul.using(NAME)
    multiply(a, a)

    def child():
        os._exit(int(multiply(a, a).numpy()[0, 0] != 400))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    process.kill()
    assert process.exitcode == 0
