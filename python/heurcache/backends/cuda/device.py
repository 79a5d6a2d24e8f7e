"""One GPU as PyCUDA drives it: its primary context, streams and loaded kernels."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..._core import Launches
from ...arrays.gpu import DEFAULT_STREAM
from ...model.errors import DeviceError
from . import compiler, driver
from .memory import Pool

_MULTIPROCESSOR_COUNT, _MAX_SHARED_MEMORY_OPT_IN = 16, 97
_MAX_DYNAMIC_SHARED_BYTES = 8
_NON_BLOCKING = 1
_MAX_SIDE_STREAMS = 256


class Device:
    """Methods other than `current` expect the context to be current."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.driver = driver.load()
        self.name = self.driver.name(ordinal)
        self.capability = self.driver.capability(ordinal)
        self.multiprocessors = self.driver.attribute(ordinal, _MULTIPROCESSOR_COUNT)
        self.shared_bytes = self.driver.attribute(ordinal, _MAX_SHARED_MEMORY_OPT_IN)
        self.pool = Pool(self.driver, ordinal)
        self._pycuda = driver.pycuda()
        self.context = self._pycuda.Device(ordinal).retain_primary_context()
        self._side_streams: dict[int, Any] = {}
        self._kernels: dict[compiler.Instance, int] = {}
        self._loading: dict[compiler.Instance, threading.Lock] = {}
        self._lock = threading.Lock()
        with self.current():
            self._fence_event = self.driver.event(timed=False)
        # PyCUDA can destroy its objects only on the thread that made their context, and complains
        # on any other. These are needed until the process ends, so they are never destroyed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context current for a while. One left pushed would abort the process at exit."""
        # PyCUDA's `pop` restores the top of its own stack, and not what another library had made
        # current. The driver's stack, around that, does.
        with self.driver.current(self.ordinal):
            self.context.push()
            try:
                yield
            finally:
                self.context.pop()

    def fence(self, earlier: int, later: int) -> None:
        """Make what is queued on `later` from now on wait for what is queued on `earlier`."""
        if earlier != later:
            with self._lock:
                self.driver.call("cuEventRecord", self._fence_event, earlier)
                self.driver.call("cuStreamWaitEvent", later, self._fence_event, 0)

    @contextmanager
    def between(self, outer: int, inner: int) -> Iterator[None]:
        """Order the block's work on `inner` as if it were queued on `outer`."""
        self.fence(outer, inner)
        try:
            yield
        finally:
            self.fence(inner, outer)

    def side_stream(self, stream: int) -> Any:
        """Return the PyCUDA stream that replaces another library's, which PyCUDA refuses.

        Each has its own, so that unrelated streams never wait for each other, and a graph capture
        records no other stream's work.
        """
        with self._lock:
            if stream not in self._side_streams:
                if len(self._side_streams) == _MAX_SIDE_STREAMS:
                    del self._side_streams[next(iter(self._side_streams))]
                flags = 0 if stream == DEFAULT_STREAM else _NON_BLOCKING
                self._side_streams[stream] = self._pycuda.Stream(flags)
            return self._side_streams[stream]

    def has_loaded(self, instance: compiler.Instance) -> bool:
        return instance in self._kernels

    def kernel(self, instance: compiler.Instance) -> int:
        """Return an instance's handle, compiling and loading it on first use. It stays loaded."""
        with self._loading.setdefault(instance, threading.Lock()):
            if instance not in self._kernels:
                module, name = self._load(instance), instance.name.encode()
                handle = self.driver.get(ctypes.c_void_p, "cuModuleGetFunction", module, name)
                if size := instance.shared_bytes:
                    self.driver.call("cuFuncSetAttribute", handle, _MAX_DYNAMIC_SHARED_BYTES, size)
                self._kernels[instance] = handle
        return self._kernels[instance]

    def launches(self, launches: Iterable[Sequence[Any]]) -> Launches:
        return Launches(self.driver, self.driver.primary_context(self.ordinal), launches)

    def _load(self, instance: compiler.Instance) -> Any:
        """Try each compiler: a toolkit may be too old for the GPU or too new for the driver."""
        failures = []
        for tool in compiler.available():
            try:
                cubin = compiler.cubin(tool, instance, "sm_{}{}".format(*self.capability))
                return self.driver.get(ctypes.c_void_p, "cuModuleLoadData", cubin)
            except DeviceError as error:
                failures.append(f"{tool.name} {tool.release}: {error}")
        raise DeviceError("\n".join([f"cannot build {instance.call} for {self.name}", *failures]))
