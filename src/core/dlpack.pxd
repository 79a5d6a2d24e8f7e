# The parts of the DLPack ABI (major version 1) that tell an array's layout.

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    DL_CPU = 1
    DL_CUDA = 2
    DL_CUDA_HOST = 3
    DL_ROCM = 10
    DL_ROCM_HOST = 11
    DL_CUDA_MANAGED = 13

cdef enum:  # Type codes.
    DL_INT = 0
    DL_UINT = 1
    DL_FLOAT = 2
    DL_BFLOAT = 4
    DL_COMPLEX = 5

cdef enum:  # The flags of a managed tensor.
    DL_READ_ONLY = 1
    DL_COPIED = 2

cdef struct DLTensor:
    char* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides  # In elements. NULL means contiguous.
    uint64_t byte_offset

cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* manager
    void* deleter
    uint64_t flags
    DLTensor tensor

cdef struct DLExchange:
    uint32_t major
    uint32_t minor
    void* previous
    void* allocate
    void* export_managed
    int (*import_managed)(DLManagedTensorVersioned*, PyObject**) except -1
    int (*describe)(PyObject*, DLTensor*) noexcept
    int (*current_stream)(int32_t, int32_t, void**) noexcept
