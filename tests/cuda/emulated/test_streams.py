"""Other libraries' arrays. The emulator runs work as late as it may, so a missing wait shows."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pycuda.compiler import SourceModule

import heurcache as hc
from cuda_support import stand_ins
from cuda_support.gpu import cuda, current, get, on_cpu, put, whole_numbers
from cuda_support.stand_ins import Foreign, captured, new_stream
from heurcache.backends import for_device

A, B = whole_numbers(20, 24), whole_numbers(24, 12)
X, W = whole_numbers(2, 8, 9, 9), whole_numbers(8, 8, 3, 3)


@pytest.fixture(params=["cupy", "torch"])
def kind(request, monkeypatch):
    """Return a stand-in's array type. That of PyTorch has no operators, so vendors are off."""
    monkeypatch.setitem(sys.modules, request.param, getattr(stand_ins, request.param))
    with hc.settings(vendor=request.param == "cupy"):
        yield stand_ins.ndarray if request.param == "cupy" else stand_ins.Tensor


def test_every_algorithm_is_ordered_with_the_callers_stream(kind):
    for name in hc.matmul.algorithms(kind.of(A), kind.of(B)):
        with new_stream():
            a = kind.of(A)
            result = hc.matmul.using(name)(a, kind.of(B))
            a.write(-A)
            assert type(result) is kind
            np.testing.assert_array_equal(result.read(), A @ B, err_msg=name)


@pytest.mark.parametrize(("name", "side"), [("implicit_gemm", 3), ("cuda_pointwise", 1)])
def test_worker_threads_each_keep_to_their_own_stream(kind, name, side):
    w = W[..., :side, :side]
    gc.collect()  # PyCUDA cannot free earlier tests' arrays from a worker.

    def work(factor):
        with hc.settings(mode="heuristic", vendor=False), new_stream():
            convolve = hc.conv_bias.using(name)
            return convolve(kind.of(factor * X), kind.of(w), activation="relu").read()

    with ThreadPoolExecutor(4) as pool:
        for factor, result in enumerate(pool.map(work, range(8))):
            np.testing.assert_array_equal(result, np.maximum(factor * on_cpu(X, w), 0))


def test_an_overlapped_input_is_copied_in_stream_order(kind):
    square = whole_numbers(70, 70)
    with new_stream():
        a = kind.of(square)
        hc.matmul(a, a, out=a)
        np.testing.assert_array_equal(a.read(), square @ square)


def test_arrays_of_two_libraries_are_both_waited_for(kind):
    with new_stream():
        np.testing.assert_array_equal(get(hc.matmul(put(A), kind.of(B))), A @ B)


def test_a_foreign_array_is_ordered_with_the_stream_that_it_names():
    with new_stream() as stream:
        a, out = Foreign.of(A), Foreign.of(np.zeros((20, 12), "f4"))
        a.stream = out.stream = stream
        np.testing.assert_array_equal(get(hc.matmul(a, put(B))), A @ B)
        hc.matmul(a.write(-A), put(B), out=out)
        np.testing.assert_array_equal(out.read(), -A @ B)
    out.read_only = True
    with pytest.raises(ValueError, match="read-only"):
        hc.matmul(a, put(B), out=out)


def test_a_foreign_arrays_stream_is_kept_when_a_sub_operator_gets_views():
    w = np.ascontiguousarray(W[..., :1, :1])
    with new_stream() as stream:
        x = Foreign.of(X)
        x.stream = stream
        found = hc.conv_bias.using("cuda_pointwise")(x, put(w), activation="relu")
    np.testing.assert_array_equal(get(found), np.maximum(on_cpu(X, w), 0))


def test_tuning_works_on_the_callers_stream(kind):
    with hc.settings(mode="tune", budget=600), new_stream():
        a, b = kind.of(A[1:]), kind.of(B)
        np.testing.assert_array_equal(hc.matmul(a, b).read(), A[1:] @ B)
        report = hc.matmul.explain(a, b)
    assert report.origin == "measured"
    assert {row.name: row.seconds for row in report.candidates}["cuda_direct"]


def test_nothing_is_measured_during_a_capture_and_the_graph_replays(kind):
    with hc.settings(mode="tune", vendor=False), new_stream():
        x, w = kind.of(X[:1]), kind.of(W)
        tunings = hc.conv_bias.cache_info().tunings
        with captured() as replay:
            result = hc.conv_bias(x, w)
        assert hc.conv_bias.cache_info().tunings == tunings
        x.write(X[1:])
        replay()
        found = result.read()
    np.testing.assert_array_equal(found, on_cpu(X[1:], W))


def test_a_layer_first_called_in_a_capture_is_right_before_any_replay(kind):
    with new_stream():
        x, layer = kind.of(X), hc.Conv2d(kind.of(W)).using("implicit_gemm")
        with captured() as replay:
            recorded = layer(x)
        np.testing.assert_array_equal(layer(x).read(), on_cpu(X, W))
        replay()
        np.testing.assert_array_equal(recorded.read(), on_cpu(X, W))


def test_a_graph_keeps_the_scales_that_it_was_captured_with(kind):
    with new_stream():
        a, b = (hc.Quantized(kind.of(v.astype("i1")), hc.QuantType("int8", 0.5)) for v in (A, B))
        with captured(), pytest.raises(hc.Error, match="during a graph capture"):
            hc.matmul(a, b, out_dtype="f4")
        hc.matmul(a, b, out_dtype="f4")
        with captured() as replay:
            result = hc.matmul(a, b, out_dtype="f4")
        hc.matmul(hc.Quantized(a.values, hc.QuantType("int8", 8)), b, out_dtype="f4")
        replay()
        np.testing.assert_array_equal(result.read(), A @ B / 4)


@pytest.mark.parametrize("name", ["on_stream", "on_default"])
def test_a_users_kernel_is_ordered_with_the_callers_stream(kind, name):
    with current():
        module = SourceModule("__global__ void negate(float* x) { x[threadIdx.x] *= -1; }")
        launch = module.get_function("negate")

    @hc.operator(mutates=["x"])
    def negate(x):
        raise AssertionError("only pinned algorithms run here")

    @negate.algorithm(backend="cuda", workspace=lambda x: 64)
    def on_stream(x, *, stream, scratch):
        assert (type(stream), type(scratch), scratch.shape) == (cuda.Stream, kind, (64,))
        launch(np.uintp(x.address), block=(A.size, 1, 1), stream=stream)

    @negate.algorithm(backend="cuda")
    def on_default(x):
        launch(np.uintp(x.address), block=(A.size, 1, 1))

    with new_stream():
        x = kind.of(A)
        negate.using(name)(x)
        np.testing.assert_array_equal(x.read(), -A)


@pytest.mark.parametrize("producer", [stand_ins.Exported, stand_ins.Exchanged])
def test_a_producer_with_no_stream_in_its_interface_is_ordered_both_ways(producer):
    b = put(B)
    with new_stream():
        a = producer.of(A)
        result = hc.matmul.using("cuda_direct")(a, b)
        a.write(-A).read()  # As when its memory is reused.
    np.testing.assert_array_equal(get(result), A @ B)


@pytest.mark.parametrize("kind", ["torch"], indirect=True)
@pytest.mark.parametrize("name", ["cuda_direct", "reference"])
def test_writing_to_a_tensor_changes_its_version(kind, name):
    a, out = kind.of(A), kind.of(A @ B)
    for b in (kind.of(B), kind.of(B), put(B)):
        before = out._version
        hc.matmul.using(name)(a, b, out=out)
        assert out._version > before
    assert a._version == 0


def test_an_overlapped_array_of_another_library_is_copied_first(kind):
    square = whole_numbers(24, 24)
    with new_stream():
        b = put(square)
        hc.matmul.using("cuda_direct")(kind.of(square), b, out=b)
    np.testing.assert_array_equal(get(b), square @ square)


@pytest.mark.parametrize("kind", ["torch"], indirect=True)
def test_a_warm_call_on_tensors_runs_none_of_the_packages_python(kind):
    called = []
    with new_stream():
        x, w, out = kind.of(X), kind.of(W), kind.of(0 * on_cpu(X, W))
        convolve = hc.conv_bias.using("cuda_direct")
        for profile in (None, None, lambda frame, *_: called.append(frame.f_globals["__name__"])):
            sys.setprofile(profile)
            convolve(x, w, out=out)
            sys.setprofile(None)
        np.testing.assert_array_equal(out.read(), on_cpu(X, W))
    assert called
    assert not [name for name in called if name.startswith("heurcache")]


def test_a_graph_keeps_the_packed_weights_of_a_layer_that_has_gone(kind):
    with new_stream():
        x, layer = kind.of(X), hc.Conv2d(kind.of(W)).using("implicit_gemm")
        layer(x), layer(x)
        with captured() as replay:
            recorded = layer(x)
        del layer
        hc.cache_clear()
        gc.collect()
        replay()
        np.testing.assert_array_equal(recorded.read(), on_cpu(X, W))


def test_an_old_driver_is_not_asked_to_load_a_kernel_during_a_capture(kind, monkeypatch):
    device, multiply = for_device("cuda").device, hc.matmul.using("cuda_direct")
    monkeypatch.setattr(device.driver, "version", (12, 2))
    monkeypatch.setattr(device, "_kernels", {})
    with new_stream():
        a, b = kind.of(A), kind.of(B)
        with captured(), pytest.raises(hc.Error, match="make the same call before it"):
            multiply(a, b)
        multiply(a, b)
        with captured():
            multiply(a, b)
