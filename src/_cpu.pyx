"""The binding of the native CPU kernels. It knows no operator and no kernel.

kernels/cpu/abi.h states the contract, and each operator's problem.h its operands and attributes.
"""

cimport cython
cimport numpy as cnp
from cpython.number cimport PyNumber_Index
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free
from libcpp.vector cimport vector

cnp.import_array()


cdef extern from "abi.h" namespace "heurcache" nogil:
    ctypedef int (*Function)(const void* state, void** operands) noexcept nogil

    enum:
        kActivationCount
        kMaxAttributeValues
        kMaxDims
        kDone
        kOutOfMemory

    enum class DType:
        kNone
        kOther

    const char* kActivationNames[]
    const char* kDTypeNames[]

    cppclass Tensor:
        DType dtype
        int ndim
        int64_t shape[kMaxDims]
        int64_t strides[kMaxDims]

    cppclass Attribute:
        const char* name
        int count
        int64_t integers[kMaxAttributeValues]
        bint is_real
        double real

    cppclass Problem:
        int operand_count, attribute_count
        const Tensor* operands
        const Attribute* attributes

    cppclass Options:
        int threads, count
        const char** names
        const int64_t* values

    cppclass Planned "heurcache::NativeKernel":
        Function run, pack
        int64_t workspace, packed_bytes
        char packed_format[64]
        double estimate
        unsigned char state[1]

    const char* instruction_set(int index)
    const char* feature(int index)
    const char* unavailable_kernel(const char* isa, int index)
    const char* native_plan "heurcache::plan" (
        const char* operator_name, const char* kernel_name, const char* isa, const Problem&,
        Options, Planned&)


cdef extern from "Python.h":
    void* raise_interrupt "PyErr_Occurred"() except *


cdef extern from "runtime/shapes.h" namespace "heurcache" nogil:
    cppclass Choice "heurcache::ShapePlanner::Choice":
        const char* kernel_name
        Options options

    cppclass Shaper "heurcache::ShapePlanner":
        const char* operator_name
        const char* isa
        Problem call, sample
        const Choice* choices

    bint complete(Shaper&)


cdef extern from "runtime/workspace.h" namespace "heurcache" nogil:
    void* allocate_aligned(int64_t size)


ctypedef int (*Pause)(int) noexcept nogil

cdef extern from "runtime/processor.h" namespace "heurcache" nogil:
    const double kCycleSeconds

    cppclass Processor:
        int64_t second_cache
        double bfloat_dot_cost

    const Processor& native_processor "heurcache::processor" ()


cdef extern from "runtime/pause.h" nogil:
    void set_pause "heurcache::pause_before_sharing"(Pause pause, int kind)


cdef extern from "runtime/thread_pool.h" nogil:
    """
    // Runs Python's signal handlers. An exception stays set, for the kernel's caller to raise.
    static bool handler_has_raised() {
      const PyGILState_STATE state = PyGILState_Ensure();
      const bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
      PyGILState_Release(state);
      return raised;
    }

    static void watch_signals() { heurcache::set_interrupt_check(handler_has_raised); }
    """
    void watch_signals()


watch_signals()


cdef enum:
    MAX_OPERANDS = 16

cdef dict DTYPES = {kDTypeNames[i].decode(): i for i in range(1, <int>DType.kOther)}
# An activation's index here is the value of the attribute "activation".
ACTIVATIONS = (None, *[kActivationNames[i].decode() for i in range(1, <int>kActivationCount)])


cdef class NativeKernel:
    """A planned kernel. `function` and `state` are addresses, valid while this object lives."""

    cdef Planned planned

    def __init__(self):
        raise TypeError("a NativeKernel comes from plan")

    @property
    def function(self):
        return <uintptr_t>self.planned.run

    @property
    def state(self):
        return <uintptr_t>&self.planned.state[0]

    @property
    def workspace(self):
        return self.planned.workspace

    @property
    def estimate(self):
        return self.planned.estimate

    @property
    def packed_bytes(self):
        return self.planned.packed_bytes

    @property
    def packed_format(self):
        return self.planned.packed_format.decode() if self.planned.pack != NULL else None

    def __call__(self, *operands):
        """Run on NumPy arrays, addresses or None. Return False if the kernel declined.

        Nothing checks that the operands have the planned layout.
        """
        return self.invoke(self.planned.run, operands)

    def pack(self, w, quant=None):
        """Return `w`, which must have the planned layout, in this kernel's packed format."""
        if self.planned.pack == NULL:
            raise TypeError("this kernel has no packed format")
        packed = aligned_bytes(self.planned.packed_bytes)
        self.invoke(self.planned.pack, (w, packed, quant))
        return packed

    cdef bint invoke(self, Function function, tuple operands) except -1:
        cdef void* addresses[MAX_OPERANDS]
        cdef int i, status
        if len(operands) > MAX_OPERANDS:
            raise TypeError(f"a kernel takes at most {MAX_OPERANDS} operands, not {len(operands)}")
        for i in range(MAX_OPERANDS):
            addresses[i] = address_of(operands[i]) if i < len(operands) else NULL
        with nogil:
            status = function(self.planned.state, addresses)
        raise_interrupt()
        if status == kOutOfMemory:
            raise MemoryError(f"cannot allocate a workspace of {self.planned.workspace} bytes")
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


# The targets of these two readers start as zeros.
cdef int read_tensor(operand, Tensor* tensor) except -1:
    if operand is None:
        return 0
    dtype, shape, strides = operand
    if len(shape) > kMaxDims:
        raise OverflowError
    tensor.dtype = <DType><int>DTYPES.get(dtype, <int>DType.kOther)
    for size, stride in zip(shape, strides, strict=True):
        tensor.shape[tensor.ndim] = size
        tensor.strides[tensor.ndim] = stride
        tensor.ndim += 1
    return 0


cdef int read_attribute(value, Attribute* attribute) except -1:
    if not hasattr(value, "__len__"):
        if not hasattr(value, "__index__"):
            attribute.is_real, attribute.real, attribute.count = True, value, 1
            return 0
        value = (value,)
    for item in value:
        if attribute.count == kMaxAttributeValues:
            raise OverflowError
        attribute.integers[attribute.count] = PyNumber_Index(item)
        attribute.count += 1
    return 0


@cython.final
cdef class Request:
    """Owns all that a `Problem` and its `Options` point to."""

    cdef Problem problem
    cdef Options options
    cdef vector[Tensor] tensors
    cdef vector[Attribute] attributes
    cdef vector[const char*] option_names
    cdef vector[int64_t] option_values
    cdef list texts

    def __init__(self, operands, attributes, options, threads):
        cdef size_t i
        self.texts = []
        self.tensors.resize(len(operands))
        self.attributes.resize(len(attributes))
        for i, operand in enumerate(operands):
            read_tensor(operand, &self.tensors.at(i))
        for i, (name, value) in enumerate(attributes.items()):
            read_attribute(value, &self.attributes.at(i))
            self.attributes[i].name = self.text(name)
        for name, value in options.items():
            self.option_names.push_back(self.text(name))
            self.option_values.push_back(value)
        self.problem.operand_count, self.problem.operands = len(operands), self.tensors.data()
        self.problem.attribute_count = len(attributes)
        self.problem.attributes = self.attributes.data()
        self.options.threads, self.options.count = threads, self.option_names.size()
        self.options.names = self.option_names.data()
        self.options.values = self.option_values.data()

    cdef const char* text(self, str name) except NULL:
        cdef bytes encoded = name.encode()
        self.texts.append(encoded)
        return encoded


def plan(
    str operator not None, str kernel not None, str isa not None, threads, operands, attributes,
    options={},
):
    """Return a NativeKernel, or a refusal: the reason why the kernel cannot take the problem.

    Each operand is None or (dtype's name, shape, strides in elements). They are in the order of
    the kernel's call, and end with the result.
    """
    cdef Request request
    try:
        request = Request(operands, attributes, options, threads)
    except OverflowError:
        return "a size or the number of axes is too large for the native kernels"
    cdef NativeKernel result = NativeKernel.__new__(NativeKernel)
    cdef const char* refusal = native_plan(
        operator.encode(), kernel.encode(), isa.encode(), request.problem, request.options,
        result.planned,
    )
    return result if refusal == NULL else refusal.decode(errors="replace")


@cython.final
cdef class ShapePlanner:
    """What `_core.NativeRoute` plans new shapes with: see runtime/shapes.h.

    `attributes` are for the operator's `shape` function, and `sample` are the kernels' for one
    problem of the family. Each of `choices` is a kernel's name and its options.
    """

    cdef Shaper shaper
    cdef vector[Choice] choices
    cdef list requests

    def __init__(self, operator, isa, threads, dtypes, attributes, sample, choices):
        cdef Choice choice
        operands = [dtype and (dtype, (), ()) for dtype in dtypes]
        cdef Request request = Request(operands, attributes, {}, threads)
        self.requests = [request]
        self.shaper.operator_name, self.shaper.isa = request.text(operator), request.text(isa)
        self.shaper.call = request.problem
        request = Request((), sample, {}, threads)
        self.requests.append(request)
        self.shaper.sample = request.problem
        for name, options in choices:
            request = Request((), {}, options, threads)
            self.requests.append(request)
            choice.kernel_name, choice.options = request.text(name), request.options
            self.choices.push_back(choice)
        self.shaper.choices = self.choices.data()
        if not complete(self.shaper):
            raise ValueError(f"the native operator {operator!r} cannot plan new shapes")

    @property
    def address(self):
        return <uintptr_t>&self.shaper


cdef tuple list_names(const char* (*name_at)(int) noexcept nogil):
    names = []
    while name_at(len(names)) != NULL:
        names.append(name_at(len(names)).decode())
    return tuple(names)


def pause_before_sharing(uintptr_t function, int kind):
    """Have this thread's next threaded kernel first call the C function at that address."""
    set_pause(<Pause>function, kind)


def instruction_sets():
    """Return the names of the instruction sets that this machine can run, best first."""
    return list_names(instruction_set)


def processor():
    """Return what the kernels' cost models know of this processor; see runtime/processor.h."""
    return {
        "second_cache": native_processor().second_cache,
        "bfloat_dot_cost": native_processor().bfloat_dot_cost,
        "cycle_seconds": kCycleSeconds,
    }


def features():
    """Return the names of this processor's optional features, which some kernels require."""
    return list_names(feature)


def unavailable_kernels(str isa not None):
    """Return the names of the kernels that need a feature which `isa` or this processor lacks."""
    cdef bytes encoded = isa.encode()
    names = []
    while unavailable_kernel(encoded, len(names)) != NULL:
        names.append(unavailable_kernel(encoded, len(names)).decode())
    return frozenset(names)
