"""Memory, compiling and identity, where the emulator lets a test set the scene."""

import ctypes
import gc
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pycuda import gpuarray

import heurcache as hc
from conformance.suite import forced
from cuda_support.gpu import channels_last, context, cuda, current, get, on_cpu, put, whole_numbers
from cuda_support.stand_ins import libcuda
from heurcache.backends import for_device
from heurcache.backends.cuda import compiler, cublaslt, diagnose
from heurcache.backends.cuda.device import Device
from heurcache.model.errors import DeviceError
from heurcache.model.settings import current as current_settings
from heurcache.opkit.cuda.program import run_instance

A, B = whole_numbers(20, 24), whole_numbers(24, 12)
X, W = whole_numbers(4, 32, 24, 24), whole_numbers(64, 32, 3, 3)
INSTANCE = run_instance("transfer", "float")


@pytest.fixture
def pool():
    pool = for_device("cuda").device.pool
    gc.collect()
    pool.trim(0)
    return pool


@pytest.fixture
def leave_free():
    gc.collect()
    yield lambda size: libcuda.emu_leave_free(ctypes.c_size_t(size))
    libcuda.emu_leave_free(ctypes.c_size_t(1 << 32))


def free_bytes():
    with current():
        return cuda.mem_get_info()[0]


def test_the_identity_is_the_name_the_capability_and_the_versions():
    assert for_device("cuda").identity(current_settings()) == {
        "backend": "cuda",
        "gpu": "Emulated GPU",
        "capability": "9.0",
        "driver": "13.0",
        "runtime": "13.0",
    }


def test_the_diagnosis_lists_every_part():
    report = diagnose()
    assert report["cuda:1"] == "Emulated GPU, compute capability 9.0"
    assert report["compiler"].startswith("nvcc 13.0")
    assert not any(line.startswith("missing") for line in report.values())


def test_a_driver_without_a_device_is_reported():
    script = "from heurcache.backends.cuda import diagnose; print(diagnose()['driver'])"
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.startswith("missing: the NVIDIA driver finds no usable GPU")


def test_a_call_runs_on_its_arrays_device_whichever_is_current():
    a, b = put(A, 1), put(B, 1)
    with current(0):
        result = hc.matmul.using("cuda_direct")(a, b)
    np.testing.assert_array_equal(get(result, 1), A @ B)
    with pytest.raises(ValueError, match="b's device is 'cuda:1'; expected 'cuda:0'"):
        hc.matmul(put(A), b)


def test_an_array_of_a_context_that_is_not_primary_is_an_error():
    context = cuda.Device(0).make_context()
    try:
        a = gpuarray.to_gpu(A)
        with pytest.raises(hc.Error, match="autoprimaryctx"):
            hc.matmul(a, a.T)
        del a
    finally:
        context.pop()


def test_an_unmeasured_problem_gets_the_vendor():
    assert hc.matmul.explain(put(A), put(B)).chosen == "blas"
    with hc.settings(reproducible=True):
        assert hc.matmul.explain(put(A), put(B)).chosen not in ("blas", "reference")


@pytest.mark.parametrize("section", ["compilers", "host_time"])
def test_the_gpu_benchmark_runs_checks_but_times_no_emulator(request, tmp_path, section):
    script, output = request.config.rootpath / "benchmarks" / "gpu.py", tmp_path / "gpu.json"
    subprocess.run([sys.executable, script, "--output", output, section], check=True)
    status = json.loads(output.read_text())["sections"][section]["status"]
    assert status.startswith("passed" if section == "compilers" else "not run")


def test_a_warm_call_with_out_is_one_launch_and_no_allocation():
    multiply, arguments = hc.matmul.using("cuda_tiled"), (put(A), put(B))
    out = multiply(*arguments)
    launches, free = libcuda.emu_launch_count(), free_bytes()
    multiply(*arguments, out=out)
    assert (libcuda.emu_launch_count() - launches, free_bytes()) == (1, free)


def test_a_layer_packs_its_weights_once():
    x, layer = put(X[:1, :, :5, :5]), hc.Conv2d(put(W)).using("implicit_gemm")
    counts = []
    for _ in range(2):
        before = libcuda.emu_launch_count()
        layer(x)
        counts.append(libcuda.emu_launch_count() - before)
    assert counts == [3, 2]


def test_workspace_is_what_the_report_says_and_is_reused(pool):
    x, w = put(X[:1]), put(W)
    rows = {row.name: row for row in hc.conv_bias.explain(x, w).candidates}
    out = put(on_cpu(X[:1], W))
    for _ in range(2):
        hc.conv_bias.using("implicit_gemm")(x, w, out=out)
        assert pool.idle_bytes == rows["implicit_gemm"].workspace == X[:1].nbytes + W.nbytes


def test_the_pool_keeps_no_more_than_the_limit(pool):
    with hc.settings(workspace_limit=100_000):
        for side in range(5, 12):
            hc.conv_bias.using("implicit_gemm")(put(X[:1, :, :side, :side]), put(W))
            assert 0 < pool.idle_bytes <= 100_000


def test_an_algorithm_that_runs_out_of_memory_yields_to_the_next(pool, leave_free):
    x, w, out = put(X), put(W), put(np.zeros((4, 64, 22, 22), "f4"))
    report = hc.conv_bias.explain(x, w, out=out)
    assert next(row.workspace for row in report.candidates if row.name == report.chosen) > 1000
    leave_free(1000)
    hc.conv_bias(x, w, out=out)
    np.testing.assert_array_equal(get(out), on_cpu(X, W))


def test_idle_workspace_is_given_up_for_a_result(pool, leave_free):
    a, b = put(A), put(B)
    hc.conv_bias.using("implicit_gemm")(put(X[:1, :, :5, :5]), put(W))
    leave_free(0)
    result = hc.matmul.using("cuda_direct")(a, b)
    np.testing.assert_array_equal(get(result), A @ B)
    assert pool.idle_bytes == 0


def test_a_result_dropped_on_another_thread_returns_to_the_pool(pool):
    results = [hc.matmul.using("cuda_direct")(put(A), put(B))]
    thread = threading.Thread(target=results.clear)
    thread.start()
    thread.join()
    assert pool.idle_bytes == (A @ B).nbytes


def test_results_reuse_memory_but_not_while_a_view_holds_it(pool):
    a, b, multiply = put(A), put(B), hc.matmul.using("cuda_direct")
    with current():
        row, negated = multiply(a, b)[3], put(-A)
    multiply(negated, b)
    allocations = libcuda.emu_allocation_count()
    for _ in range(3):
        np.testing.assert_array_equal(get(multiply(negated, b)), -A @ B)
    assert libcuda.emu_allocation_count() == allocations
    np.testing.assert_array_equal(get(row), (A @ B)[3])


@pytest.mark.parametrize("limit", [None, 50_000, 0])
def test_cublas_gets_the_workspace_that_is_reported(pool, limit):
    a, b, out = put(A), put(B), put(0 * A @ B)
    with hc.settings(workspace_limit=limit):
        rows = {row.name: row for row in hc.matmul.explain(a, b, out=out).candidates}
        hc.matmul.using("blas")(a, b, out=out)
    np.testing.assert_array_equal(get(out), A @ B)
    assert pool.idle_bytes == rows["blas"].workspace == (1 << 20 if limit is None else limit)


@pytest.mark.parametrize("name", ["cuda_direct", "blas", "reference"])
def test_a_device_that_another_library_chose_stays_current(name):
    a, b, found = put(A), put(B), ctypes.c_int()
    with current(0):  # As pycuda.autoprimaryctx does, before torch.cuda.set_device(1).
        libcuda.cuCtxSetCurrent(ctypes.c_void_p(context(1).handle))
        for _ in range(2):
            hc.matmul.using(name)(a, b)
            libcuda.cuCtxGetDevice(ctypes.byref(found))
            assert found.value == 1


def test_tuning_on_the_second_device_keeps_to_its_streams():
    a, b = put(A[:5], 1), put(B, 1)
    with current(0), hc.settings(mode="tune", budget=0):
        np.testing.assert_array_equal(get(hc.matmul(a, b), 1), A[:5] @ B)
        assert hc.matmul.explain(a, b).origin == "measured"


def test_the_timer_counts_the_work_and_not_its_queueing():
    backend, multiply = for_device("cuda"), hc.matmul.using("cuda_direct")
    small, large = (put(whole_numbers(n, n)) for n in (8, 256))

    def seconds(a):
        out = multiply(a, a)
        return min(backend.time(lambda: multiply(a, a, out=out), 1)[0] for _ in range(3))

    assert seconds(large) > 10 * seconds(small) > 0


def test_indices_beyond_32_bits_are_declined():
    a, b = (hc.TensorSpec(shape, device="cuda:0") for shape in [(2**31, 8), (8, 8)])
    with hc.settings(vendor=False):
        assert hc.matmul.algorithms(a, b) == ["reference"]


@pytest.mark.parametrize(
    ("attribute", "value", "reason"),
    [("capability", (7, 5), "compute capability 8.0"), ("shared_bytes", 99 << 10, "shared memory")],
)
def test_kernels_that_a_gpu_cannot_run_are_refused(monkeypatch, attribute, value, reason):
    monkeypatch.setattr(for_device("cuda").device, attribute, value)
    with pytest.raises(hc.NoAlgorithmError, match=reason):
        hc.matmul.using("tensor_core[tile=128x256]")(put(A.astype("f2")), put(B.astype("f2")))


class Broken(compiler.Compiler):
    name, release, build = "broken", "1.0", "broken"

    def compile(self, source, architecture):
        return b"not a cubin\0"


def test_the_next_compiler_serves_when_a_cubin_does_not_load(monkeypatch):
    working = compiler.available()[0]
    device = Device(0)
    with device.current():
        monkeypatch.setattr(compiler, "available", lambda: [Broken()])
        with pytest.raises(DeviceError, match=r"cannot build transfer<float>.*\nbroken 1.0"):
            device.kernel(INSTANCE)
        monkeypatch.setattr(compiler, "available", lambda: [Broken(), working])
        assert device.kernel(INSTANCE)


def test_threads_that_need_one_kernel_compile_it_once(monkeypatch):
    device, cubin, compiled = Device(0), compiler.cubin, []
    together = threading.Barrier(4)

    def load(_):
        with device.current():
            together.wait()
            return device.kernel(INSTANCE)

    monkeypatch.setattr(compiler, "cubin", lambda *a: compiled.append(a) or cubin(*a))
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(load, range(4)))) == len(compiled) == 1


def test_compiling_counts_toward_the_budget(monkeypatch, clock):
    device, compiled = for_device("cuda").device, set()
    load = device.kernel

    def slowly(instance):
        if instance not in compiled:
            compiled.add(instance)
            clock.spend(0.3)
        return load(instance)

    monkeypatch.setattr(device, "kernel", slowly)
    with hc.settings(mode="tune", budget=0.5):
        report = hc.matmul.tune(put(A[:9]), put(B))
    timed = {row.name for row in report.candidates if row.seconds}
    assert "blas" in timed
    assert 1 <= len(compiled) <= 2 < len(hc.matmul.algorithms(put(A[:9]), put(B))) - 2


def test_without_a_compiler_the_vendor_tier_serves(monkeypatch):
    monkeypatch.setattr(compiler, "available", list)
    a, b = put(A[:7]), put(B)
    assert set(hc.matmul.algorithms(a, b)) == {"blas", "reference"}
    np.testing.assert_array_equal(get(hc.matmul(a, b)), A[:7] @ B)


def test_pycudas_compiler_drives_the_real_nvcc():
    nvcc = compiler.Nvcc(os.path.join(os.environ["CUDA_HOME"], "bin", "nvcc"))
    assert compiler.cubin(nvcc, INSTANCE, "sm_80").startswith(b"\x7fELF")
    with pytest.raises(DeviceError, match="no_such_name"):
        nvcc.compile("__global__ void f() { no_such_name(); }", "sm_80")


@pytest.mark.parametrize("drops", [True, False])
def test_cublaslts_relu_serves_only_if_it_keeps_nans(request, drops):
    switch = cublaslt.library().emu_let_relu_drop_nans
    request.addfinalizer(lambda: switch(False))
    switch(drops)
    x, w, bias = channels_last(X[:1, :, :3, :3]), W[..., :1, :1].copy(), whole_numbers(64)
    x[0, 5, 1, 1] = np.nan
    arguments = hc.conv_bias, "blas_fused", put(x), put(w), put(bias)
    if drops:
        with pytest.raises(hc.Decline, match="turns NaN into 0"):
            forced(*arguments, activation="relu")
    else:
        expected = np.maximum(on_cpu(x, w) + bias[:, None, None], 0)
        np.testing.assert_array_equal(get(forced(*arguments, activation="relu")), expected)
    assert hc.conv_bias.explain(*arguments[2:], activation="relu").chosen != "blas_fused"
