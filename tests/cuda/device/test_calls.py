"""Calls on PyCUDA's and NumPy's arrays, as users make them."""

import ctypes
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pycuda.driver as cuda
import pytest
from pycuda.compiler import SourceModule
from pycuda.gpuarray import GPUArray

import heurcache as hc
from cuda_support.gpu import current, get, on_cpu, put, whole_numbers

A, B = whole_numbers(20, 24), whole_numbers(24, 12)
X, W = whole_numbers(2, 8, 9, 9), whole_numbers(8, 8, 3, 3)

SCALE = """
__global__ void scale(float* out, const float* x, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 2 * x[i];
}
"""


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def current_context():
    handle = ctypes.c_void_p()
    ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(handle))
    return handle.value


def test_a_result_is_an_ordinary_gpuarray():
    result = hc.matmul(put(A), put(B))
    assert type(result) is GPUArray
    with current():
        np.testing.assert_array_equal(result.get(), A @ B)
        np.testing.assert_array_equal(result[3:].get(), (A @ B)[3:])
        scale = SourceModule(SCALE).get_function("scale")
        scale(result.gpudata, result, np.int32(result.size), block=(256, 1, 1))
        scale.prepare("PPi").prepared_call((1, 1), (256, 1, 1), *[result.gpudata] * 2, result.size)
        np.testing.assert_array_equal(result.get(), 4 * A @ B)


def test_the_callers_context_is_left_as_it_was():
    a, b = put(A), put(B)
    for _ in range(2):
        before = current_context()
        hc.matmul(a, b)
        assert current_context() == before
        with current():
            hc.matmul(a, b)
            assert current_context() == cuda.Context.get_current().handle


def test_eight_threads_without_a_context_get_right_results(capfd):
    x, w = put(X), put(W)
    gc.collect()  # PyCUDA cannot free earlier tests' arrays from a worker.

    def work(_):
        with hc.settings(mode="heuristic"):
            results = [hc.conv_bias.using("implicit_gemm")(x, w) for _ in range(3)]
        assert current_context() is None
        return results[-1]

    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(work, range(8)):
            np.testing.assert_array_equal(get(result), on_cpu(X, W))
    assert capfd.readouterr().err == ""


def test_out_may_overlap_an_input():
    square = whole_numbers(70, 70)
    for name in hc.matmul.algorithms(put(square), put(square)):
        a = put(square)
        assert hc.matmul.using(name)(a, a, out=a) is a
        np.testing.assert_array_equal(get(a), square @ square, err_msg=name)


@pytest.mark.parametrize("side", [1, 3])
def test_out_may_be_z(side):
    w, options = np.ascontiguousarray(W[..., :side, :side]), {"padding": "same"}
    for name in hc.conv_bias.algorithms(put(X), put(w), z=put(X), **options):
        z = put(X)
        hc.conv_bias.using(name)(put(X), put(w), z=z, out=z, **options)
        np.testing.assert_array_equal(get(z), on_cpu(X, w, **options) + X, err_msg=name)


def test_a_strided_out_keeps_what_lies_between_its_elements():
    whole = put(np.full((20, 24), 7, "f4"))
    with current():
        out = whole[:, ::2]
    for name in hc.matmul.algorithms(put(A), put(B), out=out):
        for a in (A, -A):  # So that no call finds its result there already.
            hc.matmul.using(name)(put(a), put(B), out=out)
            np.testing.assert_array_equal(get(whole)[:, ::2], a @ B)
            assert (get(whole)[:, 1::2] == 7).all()


def test_empty_sums_are_zeros_and_empty_batches_keep_their_shape():
    out = put(np.full((2, 5, 7), np.nan, "f4"))
    hc.matmul(put(np.zeros((2, 5, 0), "f4")), put(np.zeros((2, 0, 7), "f4")), out=out)
    assert not get(out).any()
    assert hc.conv2d(put(X[:0]), put(W)).shape == (0, 8, 7, 7)


def test_weights_changed_in_place_are_used_but_a_layer_keeps_its_own():
    x, w = put(X), put(W)
    layer, convolve = hc.Conv2d(w).using("implicit_gemm"), hc.conv_bias.using("implicit_gemm")
    layer(x), convolve(x, w)
    with current():
        w.set(-W)
    np.testing.assert_array_equal(get(convolve(x, w)), -on_cpu(X, W))
    np.testing.assert_array_equal(get(layer(x)), on_cpu(X, W))


def test_numpy_arrays_stay_on_the_cpu_unless_asked():
    assert "cuda_direct" not in hc.conv_bias.algorithms(X, W)
    x, expected = X[:, :, ::-1, 1:], on_cpu(X[:, :, ::-1, 1:], W, flip=True)
    with hc.settings(device="cuda"):
        names = hc.conv_bias.algorithms(x, W, flip=True)
        assert "cuda_direct" in names
        for name in names:
            found = hc.conv_bias.using(name)(x, W, flip=True)
            assert type(found) is np.ndarray
            np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(hc.Conv2d(W, flip=True)(x), expected)


def test_a_round_trip_fills_out_unless_it_is_read_only():
    whole = np.full((20, 24), 7, "f4")
    with hc.settings(device="cuda"):
        hc.matmul(A, B, out=whole[:, ::-2])
        whole.flags.writeable = False
        with pytest.raises(ValueError, match=r"matmul: out is .*read-only"):
            hc.matmul(A, B, out=whole[:, ::-2])
    np.testing.assert_array_equal(whole[:, ::-2], A @ B)
    assert (whole[:, ::2] == 7).all()


def test_mixing_host_and_device_is_an_error():
    with pytest.raises(ValueError, match="matmul: b's device is 'cpu'; expected 'cuda:0'"):
        hc.matmul(put(A), B)


@pytest.mark.parametrize("dtype", ["complex64", "int64"])
def test_types_without_kernels_are_named(dtype):
    with pytest.raises(TypeError, match=f"matmul: .*'{dtype}'; expected on a GPU, float16"):
        hc.matmul(put(A.astype(dtype)), put(B.astype(dtype)))


def test_a_device_that_does_not_exist_is_named():
    with hc.settings(device="cuda:99"), pytest.raises(hc.Error, match="no device 'cuda:99'"):
        hc.matmul(A, B)


@pytest.mark.parametrize("place", ["device", "host"])
def test_tuning_checks_and_times_every_candidate_that_it_runs(place):
    arguments = (put(X), put(W)) if place == "device" else (X, W)
    with hc.settings(mode="tune", budget=300, device="cuda"):
        report = hc.conv_bias.tune(*arguments, activation="relu")
    timed = {row.name for row in report.candidates if row.seconds}
    assert report.origin == "measured"
    assert {report.chosen, "cuda_direct"} <= timed


def test_batch_invariant_bits_do_not_depend_on_the_batch():
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, "f4") for shape in [(9, 64, 8, 8), (16, 64, 3, 3)])
    a, b = x.reshape(9, 8, 512), w.reshape(512, 18)
    with hc.settings(batch_invariant=True):
        for operator, first, second in ((hc.conv2d, x, w), (hc.matmul, a, b)):
            whole, single = (get(operator(put(part), put(second))) for part in (first, first[:1]))
            np.testing.assert_array_equal(whole[:1], single)


def test_a_users_algorithm_joins_a_built_in_operator():
    script = """
import numpy as np, heurcache as hc
from cuda_support.gpu import cuda, get, put, whole_numbers

@hc.matmul.algorithm(backend="cuda", workspace=lambda a, b: 48)
def theirs(a, b, *, out, scratch, stream):
    assert isinstance(stream, cuda.Stream) and scratch.nbytes == 48
    out.set_async(a.get_async(stream) @ b.get_async(stream), stream)

a, b = whole_numbers(4, 5), whole_numbers(5, 6)
assert (get(hc.matmul.using("theirs")(put(a), put(b))) == a @ b).all()
with hc.settings(device="cuda"):
    assert (hc.matmul.using("theirs")(a, b) == a @ b).all()
"""
    run = run_python("-c", f"import sys; sys.path += [{str(Path(__file__).parents[1])!r}]{script}")
    assert (run.returncode, run.stderr) == (0, "")


def test_a_wrong_kernel_is_rejected_and_a_right_one_is_timed():
    with current():
        scale = SourceModule(SCALE).get_function("scale")

    @hc.operator(mutates=["x"])
    def double(x):
        x.set(2 * x.get())

    @double.algorithm(backend="cuda", space={"block": [32, 128]})
    def kernel(x, *, block, stream):
        grid = -(-x.size // block), 1
        scale(x, x, np.int32(x.size), block=(block, 1, 1), grid=grid, stream=stream)

    @double.algorithm(backend="cuda")
    def short(x):
        scale(x, x, np.int32(x.size - 1), block=(512, 1, 1))

    x = put(A + 4)
    with hc.settings(mode="tune", budget=600), pytest.warns(UserWarning, match="short"):
        double(x)
        rows = {row.name: row for row in double.explain(x).candidates}
    np.testing.assert_array_equal(get(x), 2 * (A + 4))
    assert rows["short"].rejected
    assert rows["kernel[block=32]"].seconds > 0


def test_the_example_runs():
    run = run_python(Path(__file__).parents[3] / "examples" / "pycuda_kernel.py")
    assert (run.returncode, run.stderr) == (0, "")
    assert "tiled[block=" in run.stdout


def test_a_process_that_only_used_a_worker_thread_exits_cleanly():
    script = """
import threading, numpy as np, heurcache as hc
hc.configure(device="cuda", mode="heuristic")
a, layer = np.ones((8, 8), "f4"), hc.Conv2d(np.ones((8, 8, 3, 3), "f4")).using("implicit_gemm")
def work():
    print(hc.matmul(a, a).sum(), layer(np.ones((8, 3, 3), "f4")).sum())
thread = threading.Thread(target=work)
thread.start()
thread.join()
"""
    run = run_python("-c", script)
    assert (run.returncode, run.stdout, run.stderr) == (0, "512.0 576.0\n", "")


def test_a_forked_child_is_told_to_use_spawn():
    script = """
import os, sys, numpy as np, heurcache as hc
hc.configure(device="cuda", mode="heuristic")
a = np.ones((8, 8), "f4")
hc.matmul(a, a)
if os.fork() == 0:
    for operand in (a, a[1:]):
        try:
            hc.matmul(operand, a)
        except hc.Error as error:
            print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python("-c", script).stdout.count("'spawn'") == 2
