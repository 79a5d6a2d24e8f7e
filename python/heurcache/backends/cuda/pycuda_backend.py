"""An NVIDIA GPU, driven through PyCUDA."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt

from ...arrays import gpu
from ...arrays.gpu import CUPY, DEFAULT_STREAM, PYCUDA, TORCH, Library, PycudaLibrary, bytes_spec
from ...model.settings import Settings, current
from . import compiler
from .base import CAPTURING, GpuBackend, device_arrays, plain_memory_errors
from .device import Device


class CudaBackend(GpuBackend):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self.device = Device(ordinal)
        self._driver = self.device.driver
        self._libraries: dict[str | None, Library] = {}

    def library(self, kind: str | type) -> Library:
        family = gpu.family(kind)
        if family not in self._libraries:
            makers: dict[str | None, Callable[[], Library]] = {
                TORCH: lambda: gpu.TorchLibrary(self.device_name),
                CUPY: lambda: gpu.CupyLibrary(self.ordinal),
                PYCUDA: lambda: PycudaLibrary(self.device),
                None: lambda: gpu.ForeignLibrary(self.device),
            }
            self._libraries.setdefault(family, makers[family]())
        return self._libraries[family]

    def tiers(self, settings: Settings) -> Sequence[str]:
        return ("cuda_vendor", "cuda") if settings.vendor else ("cuda",)

    def identity(self, settings: Settings) -> Mapping[str, str]:
        compilers = compiler.available()
        return {
            "backend": "cuda",
            "gpu": self.device.name,
            "capability": "{}.{}".format(*self.device.capability),
            "driver": "{}.{}".format(*self._driver.version),
            # Kernels link with no runtime library, so the toolkit that compiles them stands for it.
            "runtime": compilers[0].release if compilers else "none",
        }

    def time(self, run: Callable[[], Any], repeats: int) -> tuple[float, Any]:
        """Time from an idle device until each stream that `run` may have used has finished."""
        driver, streams = self._driver, self._current_streams()
        self.settle()
        with self.device.current(), ExitStack() as cleanup:

            def new_event() -> int:
                event = driver.event(timed=True)
                cleanup.callback(driver.call, "cuEventDestroy_v2", event)
                return event

            start, ends = new_event(), {stream: new_event() for stream in streams}
            driver.call("cuEventRecord", start, DEFAULT_STREAM)
            for stream in streams:
                self.device.fence(DEFAULT_STREAM, stream)
            for _ in range(repeats):
                result = run()
            for stream, end in ends.items():
                driver.call("cuEventRecord", end, stream)
            return max(driver.seconds_between(start, end) for end in ends.values()), result

    def settle(self) -> None:
        with self.device.current():
            for stream in self._current_streams():
                self._driver.call("cuStreamSynchronize", stream)

    def busy(self, arrays: Sequence[Any]) -> str | None:
        streams = self._current_streams() | self._streams_of(list(device_arrays(arrays)))
        with self.device.current():
            return CAPTURING if any(map(self._driver.capturing, streams)) else None

    def free_memory(self) -> int:
        with self.device.current():
            free = self._driver.free_bytes() + self.device.pool.idle_bytes
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            free += torch.cuda.memory_reserved(self.ordinal)
            free -= torch.cuda.memory_allocated(self.ordinal)
        return free

    def host_function(
        self, function: Callable[..., Any], scratch: int | None, stream: bool
    ) -> Callable[..., Any]:
        device = self.device

        def call(*args: Any, **kwargs: Any) -> Any:
            arrays = list(device_arrays((*args, *kwargs.values())))
            library = self.library(type(arrays[0]) if arrays else PYCUDA)
            with device.current(), plain_memory_errors(), ExitStack() as stack:
                # Without `stream`, PyCUDA launches on the default stream, which no capture may use.
                own = work = library.current_stream()
                if scratch is not None:
                    kwargs["scratch"] = self._scratch(library, scratch, stack)
                if stream:
                    kwargs["stream"] = device.side_stream(own)
                    work = kwargs["stream"].handle
                elif not self._driver.capturing(own):
                    work = DEFAULT_STREAM
                with self.ordered(arrays, own), device.between(own, work):
                    return function(*args, **kwargs)

        return call

    @contextmanager
    def ordered(self, arrays: Sequence[Any], own: int) -> Iterator[None]:
        """Order the block's work on `own` with each array's stream. The context is current."""
        with ExitStack() as stack:
            for other in self._streams_of(arrays):
                stack.enter_context(self.device.between(other, own))
            yield
        # Such an owner could otherwise read `out`, or reuse an input's memory, too early.
        if any(self.library(type(array)).hides_stream(array) for array in arrays):
            self._driver.call("cuStreamSynchronize", own)

    def _scratch(self, library: Library, size: int, stack: ExitStack) -> Any:
        if not isinstance(library, PycudaLibrary):
            return library.allocate_bytes(size)
        block = self.device.pool.take(size)
        stack.callback(self.device.pool.give_back, block, current().workspace_limit)
        return library.array_at(block.address, bytes_spec(size), block)

    def _streams_of(self, arrays: Sequence[Any]) -> set[int]:
        return {self.library(type(array)).stream_of(array) for array in arrays}

    def _current_streams(self) -> set[int]:
        streams = {DEFAULT_STREAM}
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            streams.add(self.library(TORCH).current_stream())
        if sys.modules.get("cupy"):
            streams.add(self.library(CUPY).current_stream())
        return streams

    def _read(self, array: Any, offset: int, host: npt.NDArray[np.uint8]) -> None:
        address, stream = self._locate(array, offset)
        with self.device.current():
            self._driver.call("cuMemcpyDtoHAsync_v2", host.ctypes.data, address, host.size, stream)
            self._driver.call("cuStreamSynchronize", stream)

    def _write(self, array: Any, offset: int, host: npt.NDArray[np.uint8]) -> None:
        address, stream = self._locate(array, offset)
        with self.device.current():
            self._driver.call("cuMemcpyHtoDAsync_v2", address, host.ctypes.data, host.size, stream)
            self._driver.call("cuStreamSynchronize", stream)

    def _copy(self, array: Any, offset: int, target: Any) -> None:
        (source, _), (address, own) = self._locate(array, offset), self._locate(target, 0)
        with self.device.current(), self.ordered([array], own):
            self._driver.call("cuMemcpyDtoDAsync_v2", address, source, target.shape[0], own)

    def _locate(self, array: Any, offset: int) -> tuple[int, int]:
        library = self.library(type(array))
        return library.address(array) + offset, library.stream_of(array)
