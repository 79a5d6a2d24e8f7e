"""cuBLASLt's matrix product, which adds a bias and a matrix and applies a ReLU as it writes."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_int64, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

from ...model.errors import Decline
from . import driver, toolkit
from .cublas import TYPES, WORKSPACE_ALIGNMENT, Matrix, aligned_workspace, check, compute_type
from .device import Device

# The attributes of a product, and its epilogues.
_TRANSPOSE_A, _EPILOGUE, _BIAS_POINTER = 3, 7, 8
_DEFAULT, _RELU, _BIAS = 1, 2, 4
# The attributes of a preference, and the reduction that keeps partial sums in the compute type.
_MAX_WORKSPACE, _REDUCTION_SCHEMES, _ALIGNMENTS = 1, 3, (5, 6, 7, 8)
_IN_COMPUTE_TYPE = 2

ALIGNMENT = 16


@cache
def library() -> ctypes.CDLL | None:
    return toolkit.load_library("cublasLt", driver.load().version[0])


def _call(name: str, *arguments: Any) -> None:
    check(f"cublasLt{name}", getattr(library(), f"cublasLt{name}")(*arguments))


@cache
def _handle(device: Device) -> c_void_p:
    handle = c_void_p()
    with device.current():
        _call("Create", byref(handle))
    return handle


class FusedProduct:
    """d = relu(a @ b + c + bias), with a bias for each row. Addresses are aligned to `ALIGNMENT`.

    `matrices` are a, b, c if there is one, and d, of one type. Only a may be transposed.
    """

    def __init__(
        self,
        device: Device,
        matrices: tuple[Matrix, Matrix, Matrix | None, Matrix],
        sizes: tuple[int, int, int],
        workspace: int,
        *,
        bias: bool,
        relu: bool,
        tf32: bool,
    ) -> None:
        (a, b, c, d), (m, n, k) = matrices, sizes
        self._device, self._workspace, self._lock = device, workspace, threading.Lock()
        self._scales = c_float(1), c_float(c is not None)
        self._product = self._create("MatmulDesc", compute_type(a.dtype, tf32), TYPES["float32"])
        self._set(_TRANSPOSE_A, c_int(a.transposed))
        self._set(_EPILOGUE, c_uint32(bias * _BIAS | relu * _RELU or _DEFAULT))
        shapes = (k, m) if a.transposed else (m, k), (k, n), (m, n), (m, n)
        self._layouts = [
            self._create("MatrixLayout", TYPES[x.dtype], *map(c_uint64, shape), c_int64(x.leading))
            for x, shape in zip((a, b, c or d, d), shapes, strict=True)
        ]
        # A `cublasLtMatmulHeuristicResult_t`, which starts with the algorithm.
        self._choice: ctypes.Array[c_uint64] | None = None

    def __call__(self, at: Sequence[int], bias: int, workspace: int, stream: int) -> None:
        """`at` has the addresses of the four matrices. The context is current."""
        handle, (one, keep) = _handle(self._device), map(byref, self._scales)
        a, b, c, d = zip(
            map(c_void_p, (*at[:2], at[2] or at[3], at[3])), self._layouts, strict=True
        )
        space = aligned_workspace(workspace, self._workspace)
        with self._lock:  # The product holds the address of the bias.
            self._set(_BIAS_POINTER, c_void_p(bias))
            choice = self._choice = self._choice or self._choose(handle)
            operands = one, *a, *b, keep, *c, *d
            _call("Matmul", handle, self._product, *operands, choice, *space, c_void_p(stream))

    def _choose(self, handle: c_void_p) -> ctypes.Array[c_uint64]:
        preference = self._create("MatmulPreference")
        wishes: dict[int, Any] = {
            _MAX_WORKSPACE: c_uint64(max(self._workspace - WORKSPACE_ALIGNMENT, 0)),
            _REDUCTION_SCHEMES: c_uint32(_IN_COMPUTE_TYPE),
            **dict.fromkeys(_ALIGNMENTS, c_uint32(ALIGNMENT)),
        }
        for attribute, value in wishes.items():
            _call("MatmulPreferenceSetAttribute", preference, attribute, *_sized(value))
        choice, count = (c_uint64 * 12)(), c_int()
        problem = handle, self._product, *self._layouts, preference
        _call("MatmulAlgoGetHeuristic", *problem, 1, choice, byref(count))
        if not count.value:
            raise Decline("cuBLASLt has no algorithm for this product")
        return choice

    def _set(self, attribute: int, value: Any) -> None:
        _call("MatmulDescSetAttribute", self._product, attribute, *_sized(value))

    def _create(self, kind: str, *arguments: Any) -> c_void_p:
        made = c_void_p()
        _call(f"{kind}Create", byref(made), *arguments)
        weakref.finalize(self, _call, f"{kind}Destroy", made)
        return made


def _sized(value: Any) -> tuple[Any, ctypes.c_size_t]:
    return byref(value), ctypes.c_size_t(ctypes.sizeof(value))
