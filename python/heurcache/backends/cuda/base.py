"""What the GPU back ends share: whole arrays, in terms of copies of raw bytes."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import _core
from ...arrays.gpu import Library, bytes_spec, family
from ...arrays.layout import locate, overlapping, spec_of
from ...model.backend import Backend
from ...model.interrupts import propagate
from ...model.specs import MAX_ALIGNMENT, TensorSpec

CAPTURING = "a CUDA graph is being captured"

_PATTERN_BYTES = 1 << 16


class GpuBackend(Backend):
    name = "cuda"

    # Returns the back end of any device, for arrays that are not on this one.
    peer: Callable[[str], Backend]

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.device_name = f"cuda:{ordinal}"

    @abstractmethod
    def library(self, kind: str | type) -> Library:
        """Return the library for a type of array, or for a type's name."""

    # In these three, `offset` counts bytes from the array's first element.

    @abstractmethod
    def _read(self, array: Any, offset: int, host: npt.NDArray[np.uint8]) -> None:
        """Fill `host`, once the work that is queued on the array has run."""

    @abstractmethod
    def _write(self, array: Any, offset: int, host: npt.NDArray[np.uint8]) -> None:
        """Write `host`, and wait until that is done."""

    @abstractmethod
    def _copy(self, array: Any, offset: int, target: Any) -> None:
        """Queue a copy that fills `target`, an array of bytes."""

    def lost(self) -> str | None:
        try:
            self.settle()
        except RuntimeError as error:
            propagate(error)
            return str(error)
        return None

    def empty(self, spec: TensorSpec) -> Any:
        return self.library(spec.kind).allocator(spec)()

    def clone(self, arrays: Sequence[Any]) -> list[Any]:
        for array in arrays:
            if not family(type(array)) and spec_of(array).device != "cpu":
                raise TypeError(f"cannot make another {type(array).__name__}")
        copies: dict[int, Any] = {}
        for device in {spec_of(array).device for array in arrays}:
            places = [i for i, array in enumerate(arrays) if spec_of(array).device == device]
            backend = self.peer(device)
            clone = backend.copies if isinstance(backend, GpuBackend) else backend.clone
            copies.update(zip(places, clone([arrays[i] for i in places]), strict=True))
        return [copies[place] for place in range(len(arrays))]

    def copies(self, arrays: Sequence[Any]) -> list[Any]:
        """Like `clone`, for arrays on this device; but a foreign one's copy is of another kind."""
        copies = list(arrays)
        for start, stop, members in overlapping(arrays):
            if start == stop:
                continue
            first = arrays[members[0]]
            library = self.library(type(first))
            if any(self.library(type(arrays[i])) is not library for i in members):
                raise TypeError("arrays of different libraries share memory")
            skew = start % MAX_ALIGNMENT
            padded = library.allocate_bytes(skew + stop - start)
            block = library.view(padded, bytes_spec(stop - start), skew)
            self._copy(first, start - library.address(first), block)
            for i in members:
                spec, address = locate(arrays[i])
                copies[i] = library.view(block, spec, address - start)
                if getattr(arrays[i], "requires_grad", False):
                    copies[i].requires_grad_()
        return copies

    def to_host(self, array: Any) -> npt.NDArray[Any]:
        if hasattr(array, "resolve_conj"):  # Such a tensor's memory may not hold what it shows.
            array = array.detach().resolve_conj().resolve_neg()
        spec = spec_of(array)
        if spec.device != self.device_name:
            return self.peer(spec.device).to_host(array)
        memory, values = _host_like(spec)
        if spec.size:
            self._read(array, spec.extent[0], memory)
        return values

    def assign(self, array: Any, values: npt.NDArray[Any]) -> None:
        spec = spec_of(array)
        if spec.device != self.device_name:
            self.peer(spec.device).assign(array, values)
        elif spec.nbytes > _PATTERN_BYTES and not any(values.strides) and gapless(spec):
            self._fill(array, spec, values.flat[0])
        elif spec.size and spec.contiguous:
            dense = np.ascontiguousarray(np.broadcast_to(values, spec.shape), spec.dtype)
            self._write(array, 0, dense.reshape(-1).view(np.uint8))
        elif spec.size:
            # The bytes between the elements must be preserved.
            memory, view = _host_like(spec)
            if not gapless(spec):
                self._read(array, spec.extent[0], memory)
            view[...] = values
            self._write(array, spec.extent[0], memory)

    def read_at(self, array: Any, offsets: Iterable[int]) -> npt.NDArray[Any]:
        """Return the elements that lie these numbers of bytes after an array's first."""
        offsets = list(offsets)
        values = np.empty((len(offsets), 1), spec_of(array).dtype)
        for offset, value in zip(offsets, values, strict=True):
            self._read(array, offset, value.view(np.uint8))
        return values[:, 0]

    def _fill(self, array: Any, spec: TensorSpec, value: Any) -> None:
        """Upload a few elements, and double them on the device until they cover the array."""
        done, view = _PATTERN_BYTES, self.library(type(array)).view
        self._write(
            array, 0, np.full(done // spec.dtype.itemsize, value, spec.dtype).view(np.uint8)
        )
        while count := min(done, spec.nbytes - done):
            self._copy(array, 0, view(array, bytes_spec(count), done))
            done += count
        self._read(array, 0, np.empty(1, np.uint8))  # This waits for the copies.


def gapless(spec: TensorSpec) -> bool:
    """Whether an array's elements fill its bytes, from the first on, in some order of its axes."""
    return spec._dense(np.argsort(spec.strides)[::-1].tolist())


def _host_like(spec: TensorSpec) -> tuple[npt.NDArray[np.uint8], npt.NDArray[Any]]:
    """Return host memory for the bytes that an array spans, and the array within it."""
    low, high = spec.extent
    memory = np.empty(high - low, np.uint8)
    if not spec.size:
        return memory, np.empty(spec.shape, spec.dtype)
    return memory, np.ndarray(spec.shape, spec.dtype, memory, -low, spec.strides)


def device_arrays(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the arrays among a call's arguments that are not in host memory."""
    for value in values:
        if isinstance(value, tuple | list | dict):
            yield from device_arrays(value.values() if isinstance(value, dict) else value)
        elif hasattr(value, "qtype"):
            yield from device_arrays([value.values])
        elif isinstance(value, np.ndarray) or getattr(value, "is_cpu", False):
            continue
        elif _core.is_array(value):
            yield value


@contextmanager
def plain_memory_errors() -> Iterator[None]:
    """Turn each library's error for a full device into the one that the planner knows."""
    try:
        yield
    except Exception as error:
        torch, pycuda = sys.modules.get("torch"), sys.modules.get("pycuda.driver")
        if (torch and isinstance(error, torch.cuda.OutOfMemoryError)) or (
            pycuda and isinstance(error, pycuda.MemoryError)
        ):
            raise MemoryError(str(error)) from None
        raise
