"""The driver calls that PyCUDA lacks: those that take another library's streams and pointers,
and those that give the handle of a kernel.

The driver is probed here first, because PyCUDA cannot be imported without one and may crash on the
toolkit's stub.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any, NoReturn

from ...arrays.gpu import DEFAULT_STREAM
from ...model.errors import DeviceError

_OUT_OF_MEMORY, _NOT_INITIALIZED = 2, 3
_POINTER_CONTEXT, _POINTER_ORDINAL = 1, 9
_DISABLE_TIMING = 2

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (c_void_p,),
    "cuCtxGetCurrent": (POINTER(c_void_p),),
    "cuModuleLoadData": (POINTER(c_void_p), c_char_p),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
    "cuCtxGetDevice": (POINTER(c_int),),
    "cuPointerGetAttribute": (c_void_p, c_int, c_uint64),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamIsCapturing": (c_void_p, POINTER(c_int)),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "cuEventCreate": (POINTER(c_void_p), c_uint),
    "cuEventDestroy_v2": (c_void_p,),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventSynchronize": (c_void_p,),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
}

FORK_MESSAGE = (
    "CUDA cannot be used in a process that was forked after its parent used CUDA; "
    "start workers with the 'spawn' method"
)
PYCUDA_ADVICE = "install heurcache's `cuda` extra, or `pip install pycuda`"


class Driver:
    """An initialised libcuda."""

    def __init__(self) -> None:
        try:
            library = ctypes.CDLL("libcuda.so.1")
            self.functions = {name: getattr(library, name) for name in _SIGNATURES}
        except (OSError, AttributeError) as error:
            raise DeviceError(f"no NVIDIA driver was found ({error}); install one") from None
        for name, function in self.functions.items():
            function.argtypes = _SIGNATURES[name]
        self.forked = False
        self._primary_contexts: dict[int, int] = {}
        if status := self.functions["cuInit"](0):
            raise DeviceError(
                FORK_MESSAGE
                if status == _NOT_INITIALIZED
                else f"the NVIDIA driver finds no usable GPU ({self._explain(status)}); "
                "check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
            )
        os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))
        self.version = divmod(self.get(c_int, "cuDriverGetVersion") // 10, 100)
        self.count: int = self.get(c_int, "cuDeviceGetCount")

    def call(self, name: str, *arguments: Any) -> None:
        if self.forked:
            raise DeviceError(FORK_MESSAGE)
        if status := self.functions[name](*arguments):
            self.fail(name, status)

    def fail(self, name: str, status: int) -> NoReturn:
        kind = MemoryError if status == _OUT_OF_MEMORY else DeviceError
        raise kind(f"{name} failed: {self._explain(status)}")

    def address(self, name: str) -> int | None:
        return ctypes.cast(self.functions[name], c_void_p).value

    @contextmanager
    def current(self, ordinal: int) -> Iterator[None]:
        """Make a device's primary context current for a while, unknown to PyCUDA."""
        self.call("cuCtxPushCurrent_v2", self.primary_context(ordinal))
        try:
            yield
        finally:
            self.functions["cuCtxPopCurrent_v2"](None)

    def get(self, kind: Any, name: str, *arguments: Any) -> Any:
        """Call a function that returns a value through its first parameter."""
        value = kind()
        self.call(name, byref(value), *arguments)
        return value.value

    def name(self, ordinal: int) -> str:
        text = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), self._device(ordinal))
        return text.value.decode()

    def attribute(self, ordinal: int, attribute: int) -> int:
        return int(self.get(c_int, "cuDeviceGetAttribute", attribute, self._device(ordinal)))

    def capability(self, ordinal: int) -> tuple[int, int]:
        major, minor = 75, 76
        return self.attribute(ordinal, major), self.attribute(ordinal, minor)

    def primary_context(self, ordinal: int) -> int:
        if ordinal not in self._primary_contexts:
            context = self.get(c_void_p, "cuDevicePrimaryCtxRetain", self._device(ordinal))
            self._primary_contexts[ordinal] = context
        return self._primary_contexts[ordinal]

    def device_of(self, address: int) -> int:
        """Return the device that holds an address; for an empty array's 0, the current one."""
        if not address:
            current = c_int()
            self.functions["cuCtxGetDevice"](byref(current))  # Without a context it stays 0.
            return current.value
        context = c_void_p()
        self.call("cuPointerGetAttribute", byref(context), _POINTER_CONTEXT, address)
        for ordinal, primary in self._primary_contexts.copy().items():
            if primary == context.value:
                return ordinal
        ordinal = int(self.get(c_int, "cuPointerGetAttribute", _POINTER_ORDINAL, address))
        # Memory from a stream-ordered pool belongs to no context.
        if context.value not in (None, self.primary_context(ordinal)):
            raise DeviceError(
                "an array belongs to a CUDA context other than its device's primary one; "
                "with PyCUDA, import pycuda.autoprimaryctx in place of pycuda.autoinit"
            )
        return ordinal

    def event(self, *, timed: bool) -> int:
        return int(self.get(c_void_p, "cuEventCreate", 0 if timed else _DISABLE_TIMING))

    def seconds_between(self, start: int, end: int) -> float:
        self.call("cuEventSynchronize", start)
        self.call("cuEventSynchronize", end)
        return float(self.get(c_float, "cuEventElapsedTime", start, end)) / 1000

    def capturing(self, stream: int) -> bool:
        """Whether a stream is recording a graph, which the default stream never is."""
        if stream == DEFAULT_STREAM:
            return False
        status = c_int()
        self.call("cuStreamIsCapturing", stream, byref(status))
        return bool(status.value)

    def free_bytes(self) -> int:
        return int(self.get(c_size_t, "cuMemGetInfo_v2", byref(c_size_t())))

    def _device(self, ordinal: int) -> int:
        if ordinal >= self.count:
            raise DeviceError(f"no device 'cuda:{ordinal}'; the last is 'cuda:{self.count - 1}'")
        return int(self.get(c_int, "cuDeviceGet", ordinal))

    def _explain(self, status: int) -> str:
        text = c_char_p()
        self.functions["cuGetErrorString"](status, byref(text))
        return text.value.decode() if text.value else f"error {status}"


@cache
def load() -> Driver:
    """Return the driver, or raise a DeviceError that says what is missing."""
    return Driver()


def pycuda() -> Any:
    """Return `pycuda.driver`, initialised."""
    load()
    try:
        import pycuda.driver
    except ImportError as error:
        raise DeviceError(f"PyCUDA cannot be imported ({error}); {PYCUDA_ADVICE}") from None
    pycuda.driver.init()
    return pycuda.driver
