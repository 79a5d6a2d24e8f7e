"""PyTorch's operators and the ROCm back end, on CPU tensors that claim to be on an AMD GPU."""

import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import heurcache as hc
from conformance.suite import check_operator, forced
from cuda_support import dlpack
from heurcache.backends import cuda, for_device
from heurcache.model.settings import current

torch = pytest.importorskip("torch")


class OnGpu(torch.Tensor):
    __dlpack_c_exchange_api__ = None
    is_cpu = False

    def __dlpack__(self, **_):
        return dlpack.relabelled(torch.utils.dlpack.to_dlpack(self), dlpack.ROCM)

    def __dlpack_device__(self):
        return dlpack.ROCM, 0


OnGpu.__module__, OnGpu.__qualname__ = "torch", "OnGpu"


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self, stream):
        self.seconds = time.perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return (end.seconds - self.seconds) * 1000


@pytest.fixture(autouse=True)
def rocm(monkeypatch):
    def on_gpu(make):
        return lambda *args, device=None, **kwargs: make(*args, **kwargs).as_subclass(
            OnGpu if device else torch.Tensor
        )

    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch, "OnGpu", OnGpu, raising=False)
    for name in ("empty", "empty_strided"):
        monkeypatch.setattr(torch, name, on_gpu(getattr(torch, name)))
    stand_ins = {
        "Event": Event,
        "device": nullcontext,
        "current_stream": lambda _: SimpleNamespace(synchronize=lambda: None),
        "get_device_properties": lambda _: SimpleNamespace(name="MI300X", gcnArchName="gfx942"),
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda _: (1 << 30, 1 << 30),
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    forget_back_ends()
    with hc.settings(mode="heuristic", store="none"):
        yield
    forget_back_ends()


def forget_back_ends():
    hc.cache_clear()
    for_device.cache_clear()
    cuda._backend.cache_clear()


def put(array):
    return torch.from_numpy(array.copy(order="K")).as_subclass(OnGpu)


def get(tensor):
    assert type(tensor) is OnGpu
    return tensor.as_subclass(torch.Tensor).numpy()


A = np.arange(36, dtype="f4").reshape(6, 6)


@pytest.mark.parametrize(
    "operator", ["conv_bias", "conv1d", "conv3d", "conv_transpose1d", "conv_transpose3d", "matmul"]
)
def test_pytorchs_operators_meet_the_contract(operator):
    types = ["float32", "float64"]
    runs = check_operator(
        operator, put=put, get=get, dtypes=types, backends=["rocm_vendor"], problems=60
    )
    assert runs["torch_rocm"] > 25


def test_rocm_has_an_identity_of_its_own():
    identity = for_device("cuda:0").identity(current())
    assert identity == {
        "backend": "rocm",
        "gpu": "MI300X",
        "capability": "gfx942",
        "runtime": "7.0",
    }


def test_the_vendor_is_tuned_and_can_be_turned_off():
    assert set(hc.matmul.algorithms(put(A), put(A))) == {"torch_rocm", "reference"}
    report = hc.matmul.tune(put(A), put(A))
    assert {row.name: row.seconds for row in report.candidates}["torch_rocm"]
    with hc.settings(vendor=False):
        np.testing.assert_array_equal(get(hc.matmul(put(A), put(A))), A @ A)
        assert hc.matmul.explain(put(A), put(A)).chosen == "reference"


def test_out_may_overlap_an_input():
    a = put(A)
    hc.matmul.using("torch_rocm")(a, a, out=a)
    np.testing.assert_array_equal(get(a), A @ A)


@pytest.mark.parametrize("precision", ["default", "fast"])
def test_matmul_declines_while_pytorch_is_set_to_tf32_unless_fast(monkeypatch, precision):
    calls, matmul, earlier = [], torch.matmul, torch.get_float32_matmul_precision()
    monkeypatch.setattr(torch, "matmul", lambda *a, out: calls.append(matmul(*a, out=out)))
    torch.set_float32_matmul_precision("high")
    try:
        with hc.settings(precision=precision):
            np.testing.assert_array_equal(get(hc.matmul(put(A), put(A))), A @ A)
    finally:
        torch.set_float32_matmul_precision(earlier)
    assert len(calls) == (precision == "fast")


@pytest.mark.parametrize("precision", ["default", "fast"])
def test_convolution_allows_tf32_only_when_fast(monkeypatch, precision):
    allowed, convolution = [], torch._convolution
    monkeypatch.setattr(torch, "_convolution", lambda *a: allowed.append(a[-1]) or convolution(*a))
    with hc.settings(precision=precision):
        hc.conv_bias.using("torch_rocm")(put(A), put(A[:3, :3]))
    assert allowed == [precision == "fast"]


def test_a_full_device_yields_to_the_next_algorithm(monkeypatch):
    def full(*_):
        raise torch.cuda.OutOfMemoryError("full")

    monkeypatch.setattr(torch, "_convolution", full)
    expected = hc.conv_bias.using("reference")(A, A[:3, :3])
    np.testing.assert_array_equal(get(hc.conv2d(put(A), put(A[:3, :3]))), expected)


def test_a_users_operator_is_tuned_on_copies():
    @hc.operator(mutates=["y"])
    def accumulate(y, x):
        y += x

    @accumulate.algorithm
    def in_place(y, x):
        y.add_(x)

    y = put(A)[1:, ::2]
    with hc.settings(mode="tune"):
        accumulate(y, put(np.ones((5, 3), "f4")))
        assert accumulate.explain(y, put(np.ones((5, 3), "f4"))).origin == "measured"
    np.testing.assert_array_equal(get(y), A[1:, ::2] + 1)


def test_a_round_trip_says_that_it_needs_pycuda():
    with hc.settings(device="cuda"), pytest.raises(hc.Error, match="does not run under ROCm"):
        hc.matmul(A, A)


@pytest.mark.parametrize("reduced", [True, False])
@pytest.mark.parametrize(("dtype", "short"), [("float16", "fp16"), ("bfloat16", "bf16")])
def test_matmul_widens_while_pytorch_may_sum_in_16_bits(monkeypatch, dtype, short, reduced):
    pytest.importorskip("ml_dtypes")
    a, types, matmul = put(A % 5).to(getattr(torch, dtype)), [], torch.matmul
    for_device("cuda:0").identity(current())
    flags = {
        f"allow_{short}_reduced_precision_reduction": reduced,
        "allow_fp16_accumulation": False,
    }
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(**flags))
    monkeypatch.setattr(torch, "matmul", lambda *a, out: types.append(matmul(*a, out=out).dtype))
    multiply = hc.matmul.using("torch_rocm")
    multiply(a, a)
    monkeypatch.setattr(torch.version, "hip", None)  # The switches are cuBLAS's.
    np.testing.assert_array_equal(get(multiply(a, a).float()), (A % 5) @ (A % 5))
    assert types == [a.dtype, torch.float32 if reduced else a.dtype]


def test_autograd_notices_that_out_was_written():
    weight, out = torch.ones(6, 6, requires_grad=True), torch.ones(6, 6)
    loss = (weight * out).sum()
    hc.matmul.using("reference")(put(A), put(A), out=out.as_subclass(OnGpu))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("with_z", [False, True])
@pytest.mark.parametrize("flaw", [None, "turns NaN into 0", "reads uninitialised memory"])
def test_cudnns_fused_convolution_neither_drops_nor_invents_nans(monkeypatch, with_z, flaw):
    def add_relu(x, w, z, alpha, bias, *geometry):
        addend = alpha * z if alpha or flaw == "reads uninitialised memory" else 0
        y = (torch.conv2d(x, w, bias, *geometry) + addend).relu()
        return y.nan_to_num() if flaw == "turns NaN into 0" else y

    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", add_relu)
    monkeypatch.setattr(torch, "cudnn_convolution_relu", lambda x, w, *a: add_relu(x, w, 0, 0, *a))
    monkeypatch.setattr(for_device("cuda:0"), "_platform", "cuda")
    shapes = {"x": (2, 4, 7, 6), "w": (6, 2, 3, 3), "bias": (6,), "z": (2, 6, 4, 2)}
    arrays = {
        n: np.random.default_rng(0).integers(-3, 4, s).astype("f2") for n, s in shapes.items()
    }
    arrays = {name: array for name, array in arrays.items() if with_z or name != "z"}
    options = {"stride": 2, "padding": (1, 0), "groups": 2, "activation": "relu"}
    given = {**{name: put(array) for name, array in arrays.items()}, **options}
    if flaw is None or (with_z and flaw == "reads uninitialised memory"):
        expected = hc.conv_bias.using("reference")(**arrays, **options)
        np.testing.assert_array_equal(get(forced(hc.conv_bias, "torch_fused", **given)), expected)
    else:
        with pytest.raises(hc.Decline, match=flaw):
            forced(hc.conv_bias, "torch_fused", **given)
