"""The binding of the native CPU kernels: it turns descriptions into plans, and knows no kernel.

kernels/cpu/abi.h states what the fields of a description mean.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free

cnp.import_array()


cdef extern from "abi.h" namespace "heurcache" nogil:
    ctypedef int (*Function)(const void* state, void** operands) noexcept nogil

    enum:
        kMaxDims
        kDone
        kOutOfMemory

    enum class DType:
        pass

    enum class Activation:
        pass

    cppclass Tensor:
        DType dtype
        int ndim
        int64_t shape[kMaxDims]
        int64_t strides[kMaxDims]

    cppclass ConvProblem:
        Tensor x, w, bias, z, out
        int64_t stride[2]
        int64_t dilation[2]
        int64_t pad_before[2]
        int64_t pad_after[2]
        int64_t groups
        Activation activation
        bint flip, packed

    cppclass MatmulProblem:
        Tensor a, b, out

    cppclass Options:
        int threads, count
        const char** names
        const int64_t* values

    cppclass Plan:
        Function run, pack
        int64_t workspace, packed_bytes
        char packed_format[64]
        double cost
        unsigned char state[1]

    const char* instruction_set(int index)
    const char* native_plan_conv "heurcache::plan_conv" (
        const char* name, const char* isa, const ConvProblem&, const Options&, Plan&)
    const char* native_plan_matmul "heurcache::plan_matmul" (
        const char* name, const char* isa, const MatmulProblem&, const Options&, Plan&)


cdef extern from "runtime/scratch.h" namespace "heurcache" nogil:
    void* allocate_aligned(int64_t size)


cdef enum:
    MAX_OPERANDS = 8
    MAX_PARAMS = 16

# In the order of the enumerations in abi.h.
cdef tuple DTYPES = (None, "float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32")
cdef tuple ACTIVATIONS = (None, "relu", "sigmoid", "hswish")


cdef class Kernel:
    """A native plan. `function` and `state` are addresses, valid while this object lives."""

    cdef Plan plan

    def __init__(self):
        raise TypeError("a Kernel comes from plan_conv or plan_matmul")

    @property
    def function(self):
        return <uintptr_t>self.plan.run

    @property
    def state(self):
        return <uintptr_t>&self.plan.state[0]

    @property
    def workspace(self):
        return self.plan.workspace

    @property
    def cost(self):
        return self.plan.cost

    @property
    def packed_bytes(self):
        return self.plan.packed_bytes

    @property
    def packed_format(self):
        return self.plan.packed_format.decode() if self.plan.pack != NULL else None

    def __call__(self, *operands):
        """Run on NumPy arrays, addresses or None. Return False if the kernel declined.

        Nothing checks that the operands have the planned layout.
        """
        return self.invoke(self.plan.run, operands)

    def pack(self, w, quant=None):
        """Return `w`, which must have the planned layout, in this kernel's packed format."""
        if self.plan.pack == NULL:
            raise TypeError("this kernel has no packed format")
        packed = aligned_bytes(self.plan.packed_bytes)
        self.invoke(self.plan.pack, (w, packed, quant))
        return packed

    cdef bint invoke(self, Function function, tuple operands) except -1:
        cdef void* addresses[MAX_OPERANDS]
        cdef int i, status
        if len(operands) > MAX_OPERANDS:
            raise TypeError(f"a kernel takes at most {MAX_OPERANDS} operands, not {len(operands)}")
        for i in range(MAX_OPERANDS):
            addresses[i] = address_of(operands[i]) if i < len(operands) else NULL
        with nogil:
            status = function(self.plan.state, addresses)
        if status == kOutOfMemory:
            raise MemoryError(f"cannot allocate a workspace of {self.plan.workspace} bytes")
        return status == kDone


cdef void* address_of(operand) except? NULL:
    if operand is None:
        return NULL
    if cnp.PyArray_Check(operand):
        return cnp.PyArray_DATA(<cnp.ndarray>operand)
    return <void*><uintptr_t>operand


cdef void free_capsule(capsule) noexcept:
    free(PyCapsule_GetPointer(capsule, NULL))


cdef aligned_bytes(cnp.npy_intp size):
    cdef void* data = allocate_aligned(size)
    if data == NULL:
        raise MemoryError(f"cannot allocate {size} bytes for packed weights")
    owner = PyCapsule_New(data, NULL, free_capsule)
    array = cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_UINT8, data)
    cnp.set_array_base(array, owner)
    return array


cdef int read_tensor(description, Tensor* tensor) except -1:
    cdef int axis
    if description is None:
        tensor.dtype = <DType>0
        tensor.ndim = 0
        return 0
    dtype, shape, strides = description
    if len(shape) > kMaxDims:
        raise OverflowError
    tensor.dtype = <DType><int>(DTYPES.index(dtype) if dtype in DTYPES else len(DTYPES))
    tensor.ndim = len(shape)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        tensor.shape[axis] = size
        tensor.strides[axis] = stride
    return 0


cdef int read_conv(description, ConvProblem* problem) except -1:
    read_tensor(description["x"], &problem.x)
    read_tensor(description["w"], &problem.w)
    read_tensor(description.get("bias"), &problem.bias)
    read_tensor(description.get("z"), &problem.z)
    read_tensor(description["out"], &problem.out)
    problem.stride[0], problem.stride[1] = description.get("stride", (1, 1))
    problem.dilation[0], problem.dilation[1] = description.get("dilation", (1, 1))
    rows, columns = description.get("padding", ((0, 0), (0, 0)))
    problem.pad_before[0], problem.pad_after[0] = rows
    problem.pad_before[1], problem.pad_after[1] = columns
    problem.groups = description.get("groups", 1)
    problem.activation = <Activation><int>ACTIVATIONS.index(description.get("activation"))
    problem.flip = description.get("flip", False)
    problem.packed = description.get("packed", False)
    return 0


cdef int read_matmul(description, MatmulProblem* problem) except -1:
    read_tensor(description["a"], &problem.a)
    read_tensor(description["b"], &problem.b)
    read_tensor(description["out"], &problem.out)
    return 0


cdef plan(bint is_conv, bytes name, bytes isa, threads, description, params):
    cdef ConvProblem conv
    cdef MatmulProblem matmul
    cdef Options options
    cdef const char* names[MAX_PARAMS]
    cdef int64_t values[MAX_PARAMS]
    cdef const char* refusal
    cdef Kernel kernel = Kernel.__new__(Kernel)
    cdef list encoded = [key.encode() for key in params]
    cdef int i
    if len(encoded) > MAX_PARAMS:
        raise ValueError(f"a kernel takes at most {MAX_PARAMS} parameters, not {len(encoded)}")
    options.count = len(encoded)
    options.names = names
    options.values = values
    try:
        options.threads = threads
        for i, value in enumerate(params.values()):
            names[i] = <bytes>encoded[i]
            values[i] = value
        if is_conv:
            read_conv(description, &conv)
            refusal = native_plan_conv(name, isa, conv, options, kernel.plan)
        else:
            read_matmul(description, &matmul)
            refusal = native_plan_matmul(name, isa, matmul, options, kernel.plan)
    except OverflowError:
        return "a size or the number of axes is too large for the native kernels"
    return kernel if refusal == NULL else refusal.decode()


def plan_conv(str name not None, str isa not None, threads, description, params=None):
    """Return the named convolution's Kernel, or the reason why it refuses the problem."""
    return plan(True, name.encode(), isa.encode(), threads, description, params or {})


def plan_matmul(str name not None, str isa not None, threads, description, params=None):
    """Return the named matrix product's Kernel, or the reason why it refuses the problem."""
    return plan(False, name.encode(), isa.encode(), threads, description, params or {})


def instruction_sets():
    """Return the names of the instruction sets that this machine can run, best first."""
    names = []
    while instruction_set(len(names)) != NULL:
        names.append(instruction_set(len(names)).decode())
    return tuple(names)
