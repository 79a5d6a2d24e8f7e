# What the core sees of kernels/cpu/runtime/shapes.h.

from libc.stdint cimport int64_t, uint64_t

cdef extern from "runtime/shapes.h" namespace "heurcache" nogil:
    ctypedef int (*PackFunction "heurcache::Function")(const void*, void* const*) noexcept nogil

    enum:
        kMaxDims
        kMaxShapedOperands
        kMaxShapedSizes

    cppclass Layout "heurcache::Tensor":
        int ndim
        int64_t shape[kMaxDims]
        int64_t strides[kMaxDims]

    cppclass Kernel "heurcache::NativeKernel":
        PackFunction run, pack
        int64_t workspace, packed_bytes
        char packed_format[64]
        double estimate
        unsigned char state[1]

    cppclass Shaped:
        Layout operands[kMaxShapedOperands]
        int64_t offsets[kMaxShapedOperands]
        Layout result
        int64_t sizes[kMaxShapedSizes]
        int size_count
        uint64_t traits

    cppclass ShapePlanner:
        bint shape(const ShapePlanner&, Layout* given, Shaped&)
        bint plan(const ShapePlanner&, const Shaped&, int choice, Kernel&)
