"""A GPU that only PyTorch drives: one of AMD's under ROCm, or one of NVIDIA's without PyCUDA.

PyTorch's own operators and users' algorithms are the candidates.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ...arrays.gpu import TORCH, Library, TorchLibrary, bytes_spec, family
from ...model.errors import DeviceError
from ...model.settings import Settings
from .base import CAPTURING, GpuBackend, plain_memory_errors
from .driver import PYCUDA_ADVICE


class TorchBackend(GpuBackend):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self._torch = sys.modules["torch"]
        self._cuda = self._torch.cuda  # ROCm builds keep the name.
        self._platform = "rocm" if self._torch.version.hip else "cuda"
        self._library = TorchLibrary(self.device_name)

    def library(self, kind: str | type) -> Library:
        if family(kind) != TORCH:
            raise self._needs_pycuda("an array that is not a PyTorch tensor on that device")
        return self._library

    def tiers(self, settings: Settings) -> Sequence[str]:
        return (f"{self._platform}_vendor", "cuda") if settings.vendor else ("cuda",)

    def identity(self, settings: Settings) -> Mapping[str, str]:
        gpu, version = self._cuda.get_device_properties(self.ordinal), self._torch.version
        return {
            "backend": self._platform,
            "gpu": gpu.name,
            "capability": gpu.gcnArchName if version.hip else f"{gpu.major}.{gpu.minor}",
            "runtime": version.hip or version.cuda,
        }

    def time(self, run: Callable[[], Any], repeats: int) -> tuple[float, Any]:
        start, end = (self._cuda.Event(enable_timing=True) for _ in range(2))
        stream = self._cuda.current_stream(self.ordinal)
        stream.synchronize()
        start.record(stream)
        for _ in range(repeats):
            result = run()
        end.record(stream)
        end.synchronize()
        return start.elapsed_time(end) / 1000, result

    def settle(self) -> None:
        self._cuda.current_stream(self.ordinal).synchronize()

    def busy(self, arrays: Sequence[Any]) -> str | None:
        with self._cuda.device(self.ordinal):
            return CAPTURING if self._cuda.is_current_stream_capturing() else None

    def free_memory(self) -> int:
        cuda, ordinal = self._cuda, self.ordinal
        cached = cuda.memory_reserved(ordinal) - cuda.memory_allocated(ordinal)
        return int(cuda.mem_get_info(ordinal)[0] + cached)

    def host_function(
        self, function: Callable[..., Any], scratch: int | None, stream: bool
    ) -> Callable[..., Any]:
        if stream:
            raise self._needs_pycuda("an algorithm that takes a stream")

        def call(*args: Any, **kwargs: Any) -> Any:
            if scratch is not None:
                kwargs["scratch"] = self._library.allocate_bytes(scratch)
            with self._cuda.device(self.ordinal), plain_memory_errors():
                return function(*args, **kwargs)

        return call

    def _needs_pycuda(self, what: str) -> DeviceError:
        advice = "it does not run under ROCm" if self._platform == "rocm" else PYCUDA_ADVICE
        return DeviceError(f"on {self.device_name}, {what} needs PyCUDA; {advice}")

    def _read(self, array: Any, offset: int, host: npt.NDArray[np.uint8]) -> None:
        self._torch.from_numpy(host).copy_(self._bytes(array, offset, host.size))

    def _write(self, array: Any, offset: int, host: npt.NDArray[np.uint8]) -> None:
        writable = np.require(host, requirements="W")  # PyTorch warns of any other.
        self._bytes(array, offset, host.size).copy_(self._torch.from_numpy(writable))

    def _copy(self, array: Any, offset: int, target: Any) -> None:
        target.copy_(self._bytes(array, offset, target.shape[0]))

    def _bytes(self, array: Any, offset: int, count: int) -> Any:
        return self.library(type(array)).view(array, bytes_spec(count), offset)
