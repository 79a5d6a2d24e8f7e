"""As much of CuPy and PyTorch as the back end uses, on the emulator's memory and streams."""

import ctypes
import threading
from contextlib import contextmanager, nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np

from cuda_support import dlpack
from cuda_support.gpu import context, cuda, current

libcuda = ctypes.CDLL("libcuda.so.1")
for _counter in ("launch_count", "allocation_count", "transferred_bytes"):
    getattr(libcuda, f"emu_{_counter}").restype = ctypes.c_size_t
_thread = threading.local()
# Like those libraries' pools, this never frees: freeing would wait for every stream.
_pool = []


def driver(name, *arguments):
    """Call the driver as another library would, with no help from PyCUDA."""
    wide = [ctypes.c_size_t(a) if isinstance(a, int) else a for a in arguments]
    libcuda.cuCtxPushCurrent_v2(ctypes.c_void_p(context().handle))
    status = getattr(libcuda, name)(*wide)
    libcuda.cuCtxPopCurrent_v2(None)
    assert status == 0, f"{name} returned {status}"


def created(name, *arguments):
    handle = ctypes.c_size_t()
    driver(name, ctypes.byref(handle), *arguments)
    return handle.value


def current_stream():
    return getattr(_thread, "stream", 0)


@contextmanager
def new_stream():
    """Make current a stream that is not ordered with the default one."""
    earlier, _thread.stream = current_stream(), created("cuStreamCreate", 1)
    try:
        yield _thread.stream
    finally:
        _thread.stream = earlier


@contextmanager
def captured():
    """Capture the block's work on the current stream; yield a function that replays it."""
    stream, graph = current_stream(), ctypes.c_size_t()
    with current():
        _pool.append(cuda.mem_alloc(1 << 22))
    _thread.arena = int(_pool[-1])  # Nothing may be allocated during a capture.
    driver("cuStreamBeginCapture_v2", stream, 0)
    try:
        yield lambda: driver(
            "cuGraphLaunch", created("cuGraphInstantiateWithFlags", graph.value, 0), stream
        )
    finally:
        del _thread.arena
        driver("cuStreamEndCapture", stream, ctypes.byref(graph))


def allocate(size):
    if hasattr(_thread, "arena"):
        address, _thread.arena = _thread.arena, _thread.arena + (size + 255) // 256 * 256
        return address
    return created("cuMemAlloc_v2", max(size, 1))


class Array:
    """Copies to and from the host are queued on the current stream."""

    def __init__(self, address, shape, dtype, strides=None):
        self.address, self.shape, self.dtype = address, tuple(shape), np.dtype(dtype)
        self.strides = tuple(strides or np.empty(shape, dtype).strides)

    @classmethod
    def of(cls, values):
        array = cls.__new__(cls)
        Array.__init__(array, allocate(values.nbytes), values.shape, values.dtype)
        return array.write(values)

    def write(self, values):
        source = np.ascontiguousarray(values).ctypes
        driver("cuMemcpyHtoDAsync_v2", self.address, source, values.nbytes, current_stream())
        return self

    def read(self):
        values = np.empty(self.shape, self.dtype)
        assert values.strides == self.strides
        driver("cuMemcpyDtoHAsync_v2", values.ctypes, self.address, values.nbytes, current_stream())
        return values

    def interface(self, read_only=False):
        layout = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        return {**layout, "data": (self.address, read_only), "version": 3}

    def capsule(self):
        host = np.asarray(SimpleNamespace(__array_interface__=self.interface()))
        return dlpack.relabelled(host.__dlpack__(), dlpack.CUDA)


class Foreign(Array):
    """An array of some other library, which names its stream."""

    stream, read_only = None, False

    @property
    def __cuda_array_interface__(self):
        return {**self.interface(self.read_only), "stream": self.stream}


class Exported(Array):
    """Like JAX's arrays, it names no stream, and makes one wait for its own only when exported."""

    __cuda_array_interface__ = property(Array.interface)

    def __dlpack__(self, stream=None, **_):
        event = created("cuEventCreate", 0)
        driver("cuEventRecord", event, current_stream())
        driver("cuStreamWaitEvent", stream or 0, event, 0)
        return self.capsule()


class Exchanged(Array):
    """It is described through DLPack's exchange interface, which waits for nothing."""

    __dlpack_c_exchange_api__ = dlpack.exchange_api(current_stream)
    __dlpack__ = Exported.__dlpack__


class MemoryPointer:
    def __init__(self, ptr):
        self.ptr = ptr

    def __add__(self, offset):
        return MemoryPointer(self.ptr + offset)


class ndarray(Array):
    __module__ = "cupy"
    device = SimpleNamespace(id=0)
    data = property(lambda self: MemoryPointer(self.address))
    __cuda_array_interface__ = property(Array.interface)

    def __init__(self, shape, dtype, memptr, strides):
        super().__init__(memptr.ptr, shape, dtype, strides)


class Tensor(Array):
    __module__ = "torch"
    __dlpack_c_exchange_api__ = dlpack.exchange_api(current_stream)
    requires_grad = property(lambda self: False)
    _version = 0
    is_quantized = is_nested = is_cpu = False
    layout = "strided"
    __torch_dispatch__ = None

    def detach(self):
        return self

    resolve_conj = resolve_neg = detach

    def is_conj(self):
        return False

    is_neg = is_conj

    def data_ptr(self):
        return self.address

    untyped_storage = data_ptr

    def storage_offset(self):
        return 0

    def element_size(self):
        return self.dtype.itemsize

    def set_(self, storage, offset, shape, strides):
        size = self.dtype.itemsize
        self.__init__(storage + offset * size, shape, self.dtype, [s * size for s in strides])
        return self

    def __dlpack__(self, **_):
        return self.capsule()

    def __dlpack_device__(self):
        return dlpack.CUDA, 0


def _empty_strided(shape, strides, dtype, device):
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return Tensor(0, (), dtype).set_(allocate((last + 1) * dtype.itemsize), 0, shape, strides)


def _increment_version(tensors):
    for tensor in tensors:
        tensor._version += 1


_STATES = (
    "_is_tracing _is_any_autocast_enabled _len_torch_dispatch_stack _get_tracing_state "
    "_is_torch_function_mode_enabled _are_functorch_transforms_active"
)

cupy = ModuleType("cupy")
cupy.ndarray = ndarray
cupy.cuda = SimpleNamespace(
    Device=nullcontext,
    alloc=lambda size: MemoryPointer(allocate(size)),
    get_current_stream=lambda device_id: SimpleNamespace(ptr=current_stream()),
)

torch = ModuleType("torch")
vars(torch).update(
    {name: np.dtype(name) for name in ("uint8", "int8", "int32", "float16", "float32", "float64")},
    bfloat16=None,
    from_numpy=None,
    is_grad_enabled=lambda: True,
    get_default_dtype=lambda: np.dtype("f4"),
    nn=SimpleNamespace(Parameter=type("Parameter", (Tensor,), {}), Module=type("Module", (), {})),
    Tensor=Tensor,
    strided="strided",
    version=SimpleNamespace(hip=None, cuda="13.0"),
    device=lambda name: SimpleNamespace(index=int(name.partition(":")[2])),
    empty=lambda size, dtype, device: Tensor(0, (size,), dtype),
    empty_strided=_empty_strided,
    _C=SimpleNamespace(
        _cuda_getCurrentRawStream=lambda index: current_stream(),
        _increment_version=_increment_version,
        _autograd=SimpleNamespace(_top_saved_tensors_default_hooks=lambda ignore_tracing: None),
        **dict.fromkeys(_STATES.split(), bool),
    ),
    autograd=SimpleNamespace(
        forward_ad=SimpleNamespace(_current_level=-1),
        graph=SimpleNamespace(increment_version=lambda tensor: _increment_version([tensor])),
    ),
    cuda=SimpleNamespace(
        OutOfMemoryError=type("OutOfMemoryError", (RuntimeError,), {}),
        is_initialized=lambda: True,
        memory_reserved=lambda device: 0,
        memory_allocated=lambda device: 0,
    ),
)
