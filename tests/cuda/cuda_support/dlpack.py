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
