"""What no emulator can show. gpu.py runs each function in a process of its own."""

import ctypes
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np

import heurcache as hc


def whole_numbers(*shape: int, dtype: str = "f4") -> np.ndarray:
    """Every algorithm sums their products exactly, so a wrong fragment layout cannot hide."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def compilers() -> None:
    """The cubins of each compiler that is installed load, and multiply on tensor cores."""
    from heurcache.backends import for_device
    from heurcache.backends.cuda import compiler

    a, b = whole_numbers(70, 96, dtype="f2"), whole_numbers(96, 80, dtype="f2")
    installed = compiler.available()
    for tool in list(installed):
        installed[:] = [tool]
        for_device("cuda").device._kernels.clear()
        hc.cache_clear()
        with hc.settings(device="cuda"):
            np.testing.assert_array_equal(hc.matmul.using("tensor_core")(a, b), a @ b)
        print(tool.name, tool.release, "works")


def every_algorithm() -> None:
    """A short run of each kind of kernel, for compute-sanitizer."""
    for dtype in ("f2", "f4", "i1"):
        x, a = whole_numbers(1, 40, 9, 11, dtype=dtype), whole_numbers(70, 600, dtype=dtype)
        small = whole_numbers(100, 3, 3, dtype=dtype)
        calls = [
            (hc.matmul, (a, a.T.copy()), {}),
            (hc.matmul, (small, small), {}),
            (hc.conv_bias, (x, whole_numbers(24, 40, 3, 3, dtype=dtype)), {"padding": 1}),
            (hc.conv_bias, (x, whole_numbers(40, 1, 3, 3, dtype=dtype)), {"groups": 40}),
        ]
        for operator, arrays, options in calls:
            expected = operator.using("reference")(*arrays, **options)
            with hc.settings(device="cuda"):
                for name in operator.algorithms(*arrays, **options):
                    if "[" not in name:
                        found = operator.using(name)(*arrays, **options)
                        np.testing.assert_array_equal(found, expected, err_msg=name)


def streams(*modules: str) -> None:
    """Every algorithm, cuBLAS too, shares another library's memory and stream, from a thread."""
    for module in modules:
        import_module(module)
    if torch := sys.modules.get("torch"):
        upload, download = lambda a: torch.from_numpy(a).cuda(), lambda a: a.cpu().numpy()
        own_stream, library = lambda: torch.cuda.stream(torch.cuda.Stream()), torch
    else:
        library = sys.modules["cupy"]
        upload, download = library.asarray, library.asnumpy
        own_stream = lambda: library.cuda.Stream(non_blocking=True)  # noqa: E731

    def context() -> int | None:
        handle = ctypes.c_void_p()
        ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(handle))
        return handle.value

    def work() -> None:
        x, w = whole_numbers(2, 16, 12, 12), whole_numbers(8, 16, 1, 1)
        a, b = whole_numbers(96, 128), whole_numbers(128, 80)
        with own_stream():
            ballast = upload(np.ones((8192, 8192), "f4"))
            for operator, first, second in ((hc.matmul, a, b), (hc.conv_bias, x, w)):
                expected = operator.using("reference")(first, second)
                source, second = upload(first), upload(second)
                out, before = upload(np.zeros_like(expected)), context()
                for name in operator.algorithms(source, second, out=out):
                    call, late = operator.using(name), library.zeros_like(source)
                    assert type(call(late, second)) is type(source)
                    call(late, second, out=out)
                    # The input is written behind a long kernel, and spoilt just after the call.
                    ballast @ ballast
                    late += source
                    assert call(late, second, out=out) is out
                    late *= 0
                    np.testing.assert_array_equal(download(out), expected, err_msg=name)
                    assert context() == before
                    print(name, "works")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()


def fused() -> None:
    """The vendors' fused calls are right, NaN included, or else say why they decline."""
    import torch

    x, w, bias = (whole_numbers(*s, dtype="f2") for s in [(2, 32, 8, 8), (64, 32, 1, 1), (64,)])
    x[1, 2, 3, 4] = np.nan
    expected = hc.conv_bias.using("reference")(x, w, bias, activation="relu")
    x, w, bias = (torch.from_numpy(array).cuda() for array in (x, w, bias))
    x = x.contiguous(memory_format=torch.channels_last)
    print(hc.conv_bias.tune(x, w, bias, activation="relu"))
    for name in ("blas_fused", "torch_fused"):
        found = hc.conv_bias.using(name)(x, w, bias, activation="relu")
        np.testing.assert_array_equal(found.cpu().numpy(), expected, err_msg=name)


def graph() -> None:
    """A cold call in a capture measures nothing, and the graph replays it."""
    import torch

    x, w = whole_numbers(2, 16, 12, 12), whole_numbers(8, 16, 3, 3)
    expected = hc.conv_bias.using("reference")(x, w)
    source, filters = torch.zeros(x.shape).cuda(), torch.from_numpy(w).cuda()
    hc.matmul(source, source)
    captured, tunings = torch.cuda.CUDAGraph(), hc.conv_bias.cache_info().tunings
    with hc.settings(mode="tune", vendor=False), torch.cuda.graph(captured):
        result = hc.conv_bias(source, filters)
    assert hc.conv_bias.cache_info().tunings == tunings
    source.copy_(torch.from_numpy(x))
    captured.replay()
    np.testing.assert_array_equal(result.cpu().numpy(), expected)


if __name__ == "__main__":
    # A time-out kills only the sanitizer, and this process must not go on beside the timings.
    signal.alarm(int(os.environ.get("LIMIT", 0)))
    hc.configure(mode="heuristic")
    globals()[sys.argv[1]](*sys.argv[2:])
