"""Moving arrays with PyCUDA alone, and what the device tests compare with."""

from contextlib import contextmanager
from functools import cache

import numpy as np
import pycuda.driver as cuda
from numpy.lib.array_utils import byte_bounds
from pycuda.gpuarray import GPUArray

import heurcache as hc

cuda.init()

# Direct sums: the CPU's own choice may be a transform, which rounds even whole numbers.
on_cpu = hc.conv2d.using("default/reference")


@cache
def context(ordinal=0):
    return cuda.Device(ordinal).retain_primary_context()


@contextmanager
def current(ordinal=0):
    context(ordinal).push()
    try:
        yield
    finally:
        cuda.Context.pop()


def put(array, ordinal=0):
    """Return a GPUArray with the same strides and alignment, which ends where its memory does."""
    array = np.asarray(array)
    low, high = byte_bounds(array)
    first, skew = array.ctypes.data - low, low % 16
    image = np.zeros(max(skew + high - low, 1), "u1")
    if array.size:
        np.ndarray(array.shape, array.dtype, image, skew + first, array.strides)[...] = array
    with current(ordinal):
        memory = cuda.to_device(image)
        address = int(memory) + skew + first
        return GPUArray(
            array.shape, array.dtype, gpudata=address, base=memory, strides=array.strides
        )


def get(array, ordinal=0):
    assert type(array) is GPUArray
    if not array.size:
        return np.empty(array.shape, array.dtype)
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    low = sum(span for span in spans if span < 0)
    image = np.empty(sum(map(abs, spans)) + array.dtype.itemsize, "u1")
    with current(ordinal):
        cuda.memcpy_dtoh(image, int(array.gpudata) + low)
    return np.ndarray(array.shape, array.dtype, image, -low, array.strides)


def whole_numbers(*shape, dtype="f4", seed=0):
    """Small integers: every algorithm sums their products exactly, in every type."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
