"""The host's time for a warm call on a GPU, against a driver that does nothing.

    tests/cuda/run.sh python --script benchmarks/gpu_host_time.py

That is heurcache's share alone: a real driver adds its own time for each launch. The tensors are
PyTorch's CPU tensors, which claim to be on the emulated device and to use a stream of the caller's.
"""

import ctypes
import functools
import operator

import numpy as np
import torch
from harness import interleaved, table

import heurcache as hc

libcuda = ctypes.CDLL("libcuda.so.1")


def pretend_to_be_on_a_gpu() -> None:
    from heurcache.backends import for_device

    capsule, read = torch.Tensor.__dlpack_c_exchange_api__, ctypes.pythonapi.PyCapsule_GetPointer
    read.argtypes, read.restype = (ctypes.py_object, ctypes.c_char_p), ctypes.c_void_p
    relabelled = libcuda.emu_relabelled_exchange
    relabelled.argtypes, relabelled.restype = (ctypes.c_void_p,), ctypes.c_void_p
    table = relabelled(read(capsule, b"dlpack_exchange_api"))
    ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), ctypes.c_void_p(table))

    device, stream = for_device("cuda").device, ctypes.c_void_p()
    libcuda.cuCtxSetCurrent(ctypes.c_void_p(device.context.handle))
    libcuda.cuStreamCreate(ctypes.byref(stream), 1)
    torch._C._cuda_getCurrentRawStream = functools.partial(operator.add, stream.value)


if __name__ == "__main__":
    a, b, out = (torch.ones(64, 4, 4) for _ in range(3))
    x, w, bias, y = map(torch.ones, [(1, 8, 6, 6), (8, 1, 3, 3), (8,), (1, 8, 4, 4)])
    results = {"matmul": (out.numpy(), 4), "conv_bias": (y.numpy(), 10)}
    pretend_to_be_on_a_gpu()
    multiply, convolve = hc.matmul.using("cuda_tiny"), hc.conv_bias.using("cuda_depthwise")
    calls = {
        "matmul": lambda: multiply(a, b, out=out),
        "conv_bias": lambda: convolve(x, w, bias, groups=8, activation="relu", out=y),
    }
    for name, call in calls.items():
        call()
        libcuda.cuCtxSynchronize()
        np.testing.assert_array_equal(*results[name])
    libcuda.emu_ignore_launches(True)
    print("Host time of a warm call with out=, against a driver that does nothing")
    table(["call", "µs"], [(n, 1e6 * s) for n, s in interleaved(calls, rounds=41).items()])
