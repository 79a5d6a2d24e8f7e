"""Lets a stand-in claim, through DLPack, that host memory is on a GPU."""

import ctypes

CUDA, ROCM = 2, 10

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def relabelled(capsule, device_type):
    # A DLTensor starts with the address of its data, and then its device's type.
    ctypes.c_int.from_address(_pointer(capsule, b"dltensor") + 8).value = device_type
    return capsule


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


_Describe = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_Tensor))
_Stream = ctypes.PYFUNCTYPE(*[ctypes.c_int32] * 3, ctypes.POINTER(ctypes.c_size_t))
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_NAME = b"dlpack_exchange_api"
_tables = []


class _Exchange(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("unused", ctypes.c_void_p * 4),
        ("describe", _Describe),
        ("current_stream", _Stream),
    )


def exchange_api(current_stream):
    """Return a `__dlpack_c_exchange_api__` for the stand-ins' arrays."""

    def describe(array, tensor):
        size, numbers = array.dtype.itemsize, ctypes.c_int64 * len(array.shape)
        array.described = numbers(*array.shape), numbers(*(s // size for s in array.strides))
        dtype = "iuf".index(array.dtype.kind), 8 * size, 1, 0
        layout = map(ctypes.addressof, array.described)
        tensor[0] = _Tensor(array.address, (CUDA, 0), len(array.shape), dtype, *layout, 0)
        return 0

    def stream(device_type, device, found):
        found[0] = current_stream()
        return 0

    _tables.append(_Exchange((1, 2), (), _Describe(describe), _Stream(stream)))
    return _capsule(ctypes.addressof(_tables[-1]), _NAME, None)
