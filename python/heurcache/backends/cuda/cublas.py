"""cuBLAS's batched matrix product, in the context that PyCUDA uses."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_int, c_longlong, c_void_p
from functools import cache
from typing import NamedTuple

from ...model.errors import Decline, DeviceError
from . import driver, toolkit
from .device import Device

ADVICE = "install the CUDA toolkit, or cuBLAS alone with `pip install nvidia-cublas`"

# cudaDataType, by the name of the dtype.
TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}

_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_ALLOC_FAILED, _NOT_SUPPORTED = 3, 15


class Matrix(NamedTuple):
    """A batch of column-major matrices. Strides are in elements."""

    dtype: str
    transposed: bool
    leading: int
    batch_stride: int


@cache
def library() -> ctypes.CDLL | None:
    return toolkit.load_library("cublas", driver.load().version[0])


def version(found: ctypes.CDLL) -> str:
    parts = [c_int() for _ in range(3)]
    for which, part in enumerate(parts):
        found.cublasGetProperty(which, byref(part))
    return ".".join(str(part.value) for part in parts)


@cache
def _handle(device: Device) -> tuple[c_void_p, threading.Lock]:
    """Return the device's handle. It holds a stream, so the lock spans setting and using that."""
    found, handle = library(), c_void_p()
    assert found
    with device.current():
        _check("cublasCreate", found.cublasCreate_v2(byref(handle)))
        _check(
            "cublasSetMathMode",
            found.cublasSetMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION),
        )
    return handle, threading.Lock()


def gemm(
    device: Device, a: Matrix, b: Matrix, c: Matrix, sizes: tuple[int, int, int, int], tf32: bool
) -> Callable[[int, int, int, int], None]:
    """Return `run(a, b, c, stream)` for c = a @ b. `sizes` is (batch, m, n, k)."""
    found = library()
    assert found
    set_stream, multiply = found.cublasSetStream_v2, found.cublasGemmStridedBatchedEx
    handle, lock = _handle(device)
    batch, m, n, k = sizes
    if a.dtype == "float64":
        one, zero, compute = byref(c_double(1)), byref(c_double(0)), _COMPUTE_64F
    else:
        one, zero = byref(c_float(1)), byref(c_float(0))
        compute = _COMPUTE_32F_FAST_TF32 if tf32 and a.dtype == "float32" else _COMPUTE_32F
    head = handle, int(a.transposed), int(b.transposed), m, n, k, one
    of_a, of_b, of_c = ((TYPES[x.dtype], x.leading, c_longlong(x.batch_stride)) for x in (a, b, c))
    tail = *of_c, batch, compute, _DEFAULT_ALGORITHM

    def run(a: int, b: int, c: int, stream: int) -> None:
        operands = c_void_p(a), *of_a, c_void_p(b), *of_b, zero, c_void_p(c)
        with lock:
            status = set_stream(handle, c_void_p(stream)) or multiply(*head, *operands, *tail)
        _check("cublasGemmStridedBatchedEx", status)

    return run


def _check(name: str, status: int) -> None:
    if status:
        kind = {_ALLOC_FAILED: MemoryError, _NOT_SUPPORTED: Decline}.get(status, DeviceError)
        raise kind(f"{name} failed with status {status}")
