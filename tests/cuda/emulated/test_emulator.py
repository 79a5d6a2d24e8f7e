"""The emulator catches the faults that the other tests count on it to catch."""

import subprocess
import sys

import numpy as np
import pytest
from pycuda.compiler import SourceModule

from cuda_support.gpu import cuda, current, get, put
from cuda_support.stand_ins import Array, new_stream
from heurcache.backends.cuda import compiler

PTX = (compiler.SOURCES / "ptx.cuh").read_text()
VALUES = np.arange(256, dtype="f4")


def run(body):
    """Return what a block of 64 threads makes of the values."""
    source = f"""{PTX} extern "C" __global__ void kernel(float* x) {{
        extern __shared__ float shared[];
        const int i = threadIdx.x;
        {body}
    }}"""
    x = put(VALUES)
    with current():
        SourceModule(source, no_extern_c=True).get_function("kernel")(
            x, block=(64, 1, 1), shared=1024
        )
    return get(x)


@pytest.mark.parametrize("barrier", ["__syncthreads();", ""])
def test_a_missing_barrier_gives_a_wrong_result(barrier):
    found = run(f"shared[i] = x[i]; {barrier} x[i] = shared[63 - i];")
    assert np.array_equal(found[:64], VALUES[63::-1]) == bool(barrier)


@pytest.mark.parametrize("pending", [0, 1])
def test_a_copy_lands_only_when_it_is_awaited(pending):
    found = run(
        "ptx::copy_async((char*)(shared + 4 * i), (char*)(x + 4 * i), 16); ptx::commit_copies();"
        f"ptx::await_copies<{pending}>(); x[4 * i] = shared[4 * i];"
    )
    assert np.array_equal(found, VALUES) == (pending == 0)


def test_work_on_a_stream_that_nothing_waits_for_has_not_run():
    array = Array.of(VALUES)
    array.read()
    with new_stream():
        array.write(-VALUES)
    np.testing.assert_array_equal(array.read(), VALUES)


def test_parameters_of_the_wrong_size_are_refused():
    with current(), pytest.raises(cuda.LogicError):
        kernel = SourceModule("__global__ void kernel(int n) {}").get_function("kernel")
        kernel(np.int64(1), block=(1, 1, 1))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[256] = 0;", "Segmentation fault"),
        ("shared[256] = 0;", "Segmentation fault"),
        ("*(float4*)(x + 1) = {};", "misaligned"),
        ("x[i] = i + 2147483647;", "signed integer overflow"),
        ("unsigned r[4]; if (i % 2) ptx::load_matrices(r, (char*)shared);", "part of a warp"),
    ],
)
def test_undefined_behaviour_ends_the_process(request, body, message):
    script = f"from emulated.test_emulator import run; run({body!r})"
    command = [sys.executable, "-X", "faulthandler", "-c", script]
    ended = subprocess.run(command, cwd=request.path.parents[1], capture_output=True, text=True)
    assert ended.returncode != 0
    assert message in ended.stderr
