"""The libraries that own arrays on a GPU: an array's address and stream, and how to make one.

None is imported here: an array of its kind shows that it has been already.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, lru_cache, partial
from operator import attrgetter, methodcaller
from typing import Any, Protocol

import numpy as np

from .._core import dlpack_stream
from ..model.specs import MAX_ALIGNMENT, TensorSpec, dtype_name, type_name
from .layout import address_of

TORCH, CUPY, PYCUDA = "torch.Tensor", "cupy.ndarray", "pycuda.gpuarray.GPUArray"

# The handle of the stream that orders PyCUDA's work, and other libraries' unless told otherwise.
DEFAULT_STREAM = 0
_LEGACY_STREAM = 1  # The default stream's other handle.


def family(kind: str | type) -> str | None:
    """Return TORCH, CUPY or PYCUDA for a type, or a type's name, that is or derives from one."""
    found: Any = kind
    if isinstance(kind, str):
        if kind in (TORCH, CUPY, PYCUDA):
            return kind
        module, _, name = kind.rpartition(".")
        found = getattr(sys.modules.get(module), name, None)
    return _family_of_type(found)


@lru_cache(maxsize=256)
def _family_of_type(kind: Any) -> str | None:
    names = map(type_name, getattr(kind, "__mro__", ()))
    return next((name for name in names if name in (TORCH, CUPY, PYCUDA)), None)


def bytes_spec(size: int) -> TensorSpec:
    return TensorSpec((size,), np.uint8)


class Device(Protocol):
    """What a library without an allocator of its own needs from the back end."""

    pool: Any

    def current(self) -> Any:
        """Return a context manager within which this is the current device."""


class Library(ABC):
    """One library's arrays on one device. Whatever allocates raises MemoryError if it cannot."""

    # Returns the address of an array's first element.
    address: Callable[[Any], int]

    def current_stream(self) -> int:
        """Return the stream on which this thread's work with such arrays is queued."""
        return DEFAULT_STREAM

    def stream_of(self, array: Any) -> int:
        """Return the stream that orders the uses of an array."""
        return self.current_stream()

    def hides_stream(self, array: Any) -> bool:
        """Whether an array's owner works on a stream that cannot be made to wait for a call."""
        return False

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Note that a call writes to an array's memory."""

    @abstractmethod
    def aligned_allocator(self, spec: TensorSpec) -> Callable[[], Any]:
        """Return a maker of arrays, for a spec with full alignment and no negative stride."""

    def allocate_bytes(self, size: int) -> Any:
        return _bytes_allocator(self, size)()

    @abstractmethod
    def view(self, array: Any, spec: TensorSpec, offset: int) -> Any:
        """Return the array that starts `offset` bytes after another's first element."""

    def allocator(self, spec: TensorSpec) -> Callable[[], Any]:
        """Return a maker of uninitialised arrays to any spec."""
        low, high = spec.extent
        if not low and spec.alignment == MAX_ALIGNMENT:
            return self.aligned_allocator(spec)
        first = (spec.alignment + low) % MAX_ALIGNMENT - low
        return lambda: self.view(self.allocate_bytes(first + high), spec, first)

    def result_allocator(self, spec: TensorSpec, limit: int | None) -> Callable[[], Any]:
        """Like `allocator`, for arrays that are written on the current stream at every call."""
        return self.allocator(spec)

    def borrow(self, size: int) -> tuple[Any, int]:
        """Return a workspace and its address, for work that is ordered on the current stream.

        A library's own pool knows its streams and graph captures, and holds most free memory.
        """
        memory = self.allocate_bytes(size)
        return memory, self.address(memory)

    def give_back(self, memory: Any, limit: int | None) -> None:  # noqa: B027
        """Release a workspace once its work is queued. A library's own pool needs no call."""


@lru_cache(maxsize=256)
def _bytes_allocator(library: Library, size: int) -> Callable[[], Any]:
    return library.aligned_allocator(bytes_spec(size))


class TorchLibrary(Library):
    def __init__(self, device: str) -> None:
        self._torch = torch = sys.modules["torch"]
        self._device = torch.device(device)
        self.address = methodcaller("data_ptr")
        # The public route builds a Stream object, which takes as long as a launch.
        raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
            lambda index: torch.cuda.current_stream(index).cuda_stream
        )
        self.current_stream = partial(raw_stream, self._device.index)  # type: ignore[method-assign]

    def mark_written(self, array: Any) -> None:
        mark_tensor_written(array)

    def aligned_allocator(self, spec: TensorSpec) -> Callable[[], Any]:
        torch, shape, strides = self._torch, spec.shape, _element_strides(spec)
        dtype, device = self.dtype(spec), self._device

        def allocate() -> Any:
            try:
                return torch.empty_strided(shape, strides, dtype=dtype, device=device)
            except torch.cuda.OutOfMemoryError as error:
                raise MemoryError(str(error)) from None

        return allocate

    def view(self, array: Any, spec: TensorSpec, offset: int) -> Any:
        """A tensor cannot have a negative stride, so a view that needs one is a flipped copy."""
        first = array.storage_offset() * array.element_size() + offset + spec.extent[0]
        tensor = self._torch.empty(0, dtype=self.dtype(spec), device=self._device)
        start = first // spec.dtype.itemsize
        tensor.set_(array.untyped_storage(), start, spec.shape, _element_strides(spec))
        flipped = [
            axis for axis, step in enumerate(spec.strides) if step < 0 < spec.shape[axis] - 1
        ]
        return tensor.flip(flipped) if flipped else tensor

    def dtype(self, spec: TensorSpec) -> Any:
        names = spec.dtype.names  # A type that NumPy lacks is described by one named field.
        return getattr(self._torch, names[0] if names else dtype_name(spec.dtype))


def mark_tensor_written(tensor: Any) -> None:
    """Tell autograd of a write, or it would use a saved tensor that has changed."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def _element_strides(spec: TensorSpec) -> list[int]:
    size = spec.dtype.itemsize
    return [abs(stride) // size for stride in spec.strides]


class CupyLibrary(Library):
    def __init__(self, ordinal: int) -> None:
        self._cupy, self._ordinal = sys.modules["cupy"], ordinal
        self.address = attrgetter("data.ptr")

    def current_stream(self) -> int:
        stream: int = self._cupy.cuda.get_current_stream(self._ordinal).ptr
        return DEFAULT_STREAM if stream == _LEGACY_STREAM else stream

    def aligned_allocator(self, spec: TensorSpec) -> Callable[[], Any]:
        cuda, size = self._cupy.cuda, spec.extent[1]

        def allocate() -> Any:
            with cuda.Device(self._ordinal):
                return self._over(cuda.alloc(size), spec)

        return allocate

    def view(self, array: Any, spec: TensorSpec, offset: int) -> Any:
        return self._over(array.data + offset, spec)

    def _over(self, pointer: Any, spec: TensorSpec) -> Any:
        return self._cupy.ndarray(spec.shape, spec.dtype, memptr=pointer, strides=spec.strides)


class PycudaLibrary(Library):
    """A GPUArray names no stream, so its uses are ordered on the default one."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.address = lambda array: int(array.gpudata or 0)

    def aligned_allocator(self, spec: TensorSpec) -> Callable[[], Any]:
        size = spec.extent[1]

        def allocate() -> Any:
            memory = self._device.pool.allocate(size)
            return self.array_at(memory.address, spec, memory)

        return allocate

    def result_allocator(self, spec: TensorSpec, limit: int | None) -> Callable[[], Any]:
        """The driver's own allocating and freeing may wait for the whole device."""
        low, size = spec.extent
        if low or spec.alignment != MAX_ALIGNMENT:
            return self.allocator(spec)

        def allocate() -> Any:
            lease = self._device.pool.lease(size, limit)
            return self.array_at(lease.address, spec, lease)

        return allocate

    def view(self, array: Any, spec: TensorSpec, offset: int) -> Any:
        return self.array_at(self.address(array) + offset, spec, array)

    def borrow(self, size: int) -> tuple[Any, int]:
        block = self._device.pool.take(size)
        return block, block.address

    def give_back(self, memory: Any, limit: int | None) -> None:
        self._device.pool.give_back(memory, limit)

    def array_at(self, address: int, spec: TensorSpec, owner: Any) -> Any:
        from pycuda.gpuarray import GPUArray

        pointer = _pointer_type()(address, owner)
        with self._device.current():
            return GPUArray(spec.shape, spec.dtype, gpudata=pointer, strides=spec.strides)


class ForeignLibrary(PycudaLibrary):
    """Any other producer of the CUDA array interface or of DLPack. What it makes is a GPUArray."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.address = address_of

    def stream_of(self, array: Any) -> int:
        if (stream := _named_stream(array)) is not None:
            return DEFAULT_STREAM if stream == _LEGACY_STREAM else stream
        # An export makes the default stream wait for the array. Unless the array has the other
        # interface too, as JAX's do, finding its address has been one.
        if hasattr(array, "__dlpack__") and hasattr(array, "__cuda_array_interface__"):
            array.__dlpack__(stream=_LEGACY_STREAM)
        return DEFAULT_STREAM

    def hides_stream(self, array: Any) -> bool:
        return hasattr(array, "__dlpack__") and _named_stream(array) is None


def _named_stream(array: Any) -> int | None:
    stream = getattr(array, "__cuda_array_interface__", {}).get("stream")
    return dlpack_stream(array) if stream is None else int(stream)


@cache
def _pointer_type() -> Any:
    from pycuda.driver import PointerHolderBase

    class Pointer(PointerHolderBase):  # type: ignore[misc]
        """Passes for a DeviceAllocation wherever PyCUDA takes one, and keeps its memory alive."""

        def __init__(self, address: int, owner: Any) -> None:
            super().__init__()
            self.gpudata, self._owner = address, owner

        def get_pointer(self) -> int:
            return self.gpudata

        __int__ = __index__ = get_pointer

    return Pointer
