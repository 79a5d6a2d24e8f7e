"""cuBLAS's batched matrix product, in the context that PyCUDA uses."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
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
WORKSPACE_ALIGNMENT = 256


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


def workspace_bytes(device: Device, outputs: int, limit: int | None) -> int:
    """Return room for 32 partial sums of each output, up to the size that NVIDIA recommends."""
    most = (32 if device.capability >= (9, 0) else 4) << 20
    size = min(max(1 << (32 * 4 * outputs).bit_length(), 1 << 20), most)
    return size if limit is None else min(size, limit)


def aligned_workspace(address: int, size: int) -> tuple[c_void_p, c_size_t]:
    skipped = -address % WORKSPACE_ALIGNMENT
    return c_void_p(address + skipped), c_size_t(max(size - skipped, 0))


def compute_type(dtype: str, tf32: bool) -> int:
    if dtype == "float64":
        return _COMPUTE_64F
    return _COMPUTE_32F_FAST_TF32 if tf32 and dtype == "float32" else _COMPUTE_32F


@cache
def _handle(device: Device) -> tuple[c_void_p, threading.Lock]:
    """Return the device's handle. It holds a stream, so the lock spans setting and using that."""
    found, handle = library(), c_void_p()
    assert found
    with device.current():
        check("cublasCreate", found.cublasCreate_v2(byref(handle)))
        check(
            "cublasSetMathMode",
            found.cublasSetMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION),
        )
    return handle, threading.Lock()


def gemm(
    device: Device, a: Matrix, b: Matrix, c: Matrix, sizes: tuple[int, int, int, int], tf32: bool
) -> Callable[[int, int, int, int, int, int], None]:
    """Return `run(a, b, c, workspace, its size, stream)` for c = a @ b.

    `sizes` is (batch, m, n, k).
    """
    found = library()
    assert found
    set_stream, multiply = found.cublasSetStream_v2, found.cublasGemmStridedBatchedEx
    set_workspace = found.cublasSetWorkspace_v2
    handle, lock = _handle(device)
    batch, m, n, k = sizes
    scalar = c_double if a.dtype == "float64" else c_float
    one, zero = byref(scalar(1)), byref(scalar(0))
    head = handle, int(a.transposed), int(b.transposed), m, n, k, one
    of_a, of_b, of_c = ((TYPES[x.dtype], x.leading, c_longlong(x.batch_stride)) for x in (a, b, c))
    tail = *of_c, batch, compute_type(a.dtype, tf32), _DEFAULT_ALGORITHM

    def run(a: int, b: int, c: int, workspace: int, size: int, stream: int) -> None:
        operands = c_void_p(a), *of_a, c_void_p(b), *of_b, zero, c_void_p(c)
        with lock:
            # Setting the stream also returns cuBLAS to a workspace of its own, so it comes first.
            status = (
                set_stream(handle, c_void_p(stream))
                or set_workspace(handle, *aligned_workspace(workspace, size))
                or multiply(*head, *operands, *tail)
            )
        check("cublasGemmStridedBatchedEx", status)

    return run


def check(name: str, status: int) -> None:
    if status:
        kind = {_ALLOC_FAILED: MemoryError, _NOT_SUPPORTED: Decline}.get(status, DeviceError)
        raise kind(f"{name} failed with status {status}")
