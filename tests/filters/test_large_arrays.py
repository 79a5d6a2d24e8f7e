"""Arrays that do not fit in memory: Dask's blocks, and memory-mapped files."""

import os
import sys
from unittest import mock

import dask.array
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import heurcache as hc
from support import python

rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: hc.linear_filter(x, np.ones((3, 3))),
        lambda x: hc.linear_filter(np.ones((9, 9)), (x[0], x[0])),
        lambda x: hc.ndimage.gaussian_filter(x, 1),
        lambda x: hc.ndimage.convolve(np.ones((9, 9)), x),
        lambda x: hc.signal.fftconvolve(x, np.ones((3, 3))),
    ],
)
def test_a_dask_array_is_refused_with_advice_and_not_computed(call):
    def fail(block):
        raise AssertionError("computed")

    with pytest.raises(hc.ArgumentTypeError, match="map_overlap"):
        call(dask.array.ones((8, 8), chunks=4).map_blocks(fail, meta=np.ones((0, 0))))


@mock.patch.dict(os.environ)  # The cluster sets OMP_NUM_THREADS in this process.
@pytest.mark.parametrize("function", [hc.ndimage.convolve, hc.signal.convolve])
def test_an_array_on_a_gpu_is_refused_with_advice(function):
    class OnDevice:
        __cuda_array_interface__ = property(lambda self: {})

    for arguments in (OnDevice(), np.ones(3)), (np.ones(3), OnDevice()):
        with pytest.raises(hc.ArgumentTypeError, match="host memory"):
            function(*arguments)


def test_a_traced_tensor_is_refused_and_not_taken_for_a_constant():
    torch = pytest.importorskip("torch")
    from torch.fx.experimental.proxy_tensor import make_fx

    with pytest.raises(hc.ArgumentError, match="constant"):
        make_fx(lambda x: torch.as_tensor(hc.ndimage.laplace(x)))(torch.ones(3))
    assert hc.ndimage.laplace(torch.ones(3)).tolist() == [0, 0, 0]


def test_blocks_on_a_cluster_give_the_whole_arrays_result():
    x, psf = rng.random((30, 70, 50), np.float32), rng.random((5, 7, 7), np.float32)
    blocks = dask.array.from_array(x, chunks=(15, 30, 50))
    blurred = blocks.map_overlap(hc.ndimage.gaussian_filter, sigma=1, depth=4, meta=x)
    filtered = blocks.map_overlap(hc.linear_filter, kernel=psf, depth=(2, 3, 3), meta=x)
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster, Client(cluster):
        blurred, filtered = dask.compute(blurred, filtered)
    assert_allclose(blurred, hc.ndimage.gaussian_filter(x, 1), 1e-5)
    assert_allclose(filtered, hc.linear_filter(x, psf), 1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="only there does the limit spare mapped files")
@pytest.mark.parametrize("mode", ["auto", "tune"])
def test_mapped_files_are_filtered_under_a_memory_cap_smaller_than_either(tmp_path, mode):
    program = """
        import resource, sys
        import numpy as np, heurcache as hc

        shape, psf = (96, 512, 512), np.random.default_rng(0).random((7, 9, 9))
        x = np.lib.format.open_memmap(sys.argv[1] + "/x.npy", "w+", np.float32, shape)
        out = np.lib.format.open_memmap(sys.argv[1] + "/out.npy", "w+", np.float32, shape)
        x[50, 300, 200] = 1
        hc.linear_filter(np.ones((9, 9, 9), np.float32), psf)  # It loads the modules.
        with open("/proc/self/status") as status:
            used = next(int(line.split()[1]) << 10 for line in status if "VmData" in line)
        resource.setrlimit(resource.RLIMIT_DATA, (used + x.nbytes // 2,) * 2)

        hc.linear_filter(x, psf, flip=True, out=out)
        np.testing.assert_allclose(out[47:54, 296:305, 196:205], psf, atol=1e-5)
        hc.ndimage.uniform_filter(x, 5, output=out)
        print(round(out[48, 302, 198] * 125, 3), out[47, 300, 200])
    """
    found = python(program, tmp_path, HEURCACHE_MODE=mode, HEURCACHE_THREADS=1)
    assert found == "1.0 0.0"
