# The runner of a CPU kernel.

cdef enum:
    MAX_OPERANDS = 16
    # With fewer bytes of operands, a kernel takes about as long as releasing the GIL and taking it.
    RELEASES_GIL_FROM = 1024
    KERNEL_DONE = 0
    KERNEL_DECLINED = 1
    KERNEL_OUT_OF_MEMORY = 2

ctypedef int (*KernelFunction)(const void*, void* const*) noexcept nogil

cdef extern from "Python.h":
    # A kernel runs signal handlers as it goes. If one raises, it stops early and leaves that
    # exception set, whatever status it returns. Call this after every kernel.
    void* raise_interrupt "PyErr_Occurred"() except *

cdef struct Source:
    Py_ssize_t position  # Among the arguments; -1 where `offset` is the whole address.
    intptr_t offset
    intptr_t low, high  # The bytes that the argument covers, from its first element.


@cython.final
cdef class NativeCall(Runner):
    """Runs a native kernel on NumPy arrays and PyTorch tensors.

    Each of `operands` is None, an array that stays the same, or (position, spec, offset): the
    argument there has that spec, and the kernel's operand starts `offset` bytes into it. The last
    is `out`; if its argument is None, a new array of the first argument's kind takes its place.
    After them, the kernel gets the block of a Scales, or a null pointer. That Scales comes from
    `quantisation`, or else is the call's last argument.

    A call goes to `slow` if `out` is read-only or may overlap an input, or if an operand is of
    another kind. Without `slow`, the caller vouches that none of this happens.
    """

    cdef object kernel, slow
    cdef list fixed
    cdef Allocator allocator
    cdef Quantisation quantisation
    cdef KernelFunction function
    cdef const void* state
    cdef int input_count
    cdef bint releases_gil
    cdef Source sources[MAX_OPERANDS]

    def __init__(self, kernel, operands, slow=None, Quantisation quantisation=None):
        if not 0 < len(operands) <= MAX_OPERANDS:
            raise ValueError(f"a native call takes 1 to {MAX_OPERANDS} operands")
        self.kernel, self.slow, self.quantisation = kernel, slow, quantisation
        self.function = <KernelFunction><uintptr_t>kernel.function
        self.state = <const void*><uintptr_t>kernel.state
        self.fixed, self.input_count = [], len(operands) - 1
        size = 0
        for i, operand in enumerate(operands):
            self.sources[i] = Source(-1, 0, 0, 0)
            if isinstance(operand, cnp.ndarray):
                self.fixed.append(operand)
                size += operand.nbytes
                self.sources[i].offset = <intptr_t>cnp.PyArray_DATA(operand)
            elif operand is not None:
                position, spec, offset = operand
                low, high = spec.extent
                self.sources[i] = Source(position, offset, low, high)
                self.arity = max(self.arity, position + 1)
                size += spec.nbytes
        self.releases_gil = size >= RELEASES_GIL_FROM
        self.allocator = Allocator(operands[self.input_count][1])

    cdef object run(self, Call* call):
        cdef void* pointers[MAX_OPERANDS + 1]
        cdef Source* target = &self.sources[self.input_count]
        cdef Operand* out = &call.operands[target.position]
        cdef Scales scales = None
        cdef Operand* first = &call.operands[0]
        cdef char* data = out.data
        cdef object result = None
        cdef int i, status
        if not self.can_run(call):
            return steal(PyObject_Vectorcall(<PyObject*>self.slow, call.arguments, call.count, NULL))
        for i in range(self.input_count):
            pointers[i] = <void*>self.sources[i].offset
            if self.sources[i].position >= 0:
                pointers[i] = call.operands[self.sources[i].position].data + self.sources[i].offset
        if self.quantisation is not None:
            scales = self.quantisation.scales(call.arguments, call.count)
        elif Py_TYPE_OF(call.arguments[call.count - 1]) == <PyObject*>Scales:
            scales = <Scales>call.arguments[call.count - 1]
        pointers[self.input_count + 1] = NULL if scales is None else cnp.PyArray_DATA(scales.block)
        if out.kind == ABSENT_OPERAND:
            result = self.allocator.allocate_like(first, &data)
        pointers[self.input_count] = data + target.offset

        if self.releases_gil:
            with nogil:
                status = self.function(self.state, pointers)
        else:
            status = self.function(self.state, pointers)
        raise_interrupt()
        if status == KERNEL_DECLINED:
            raise Decline("the kernel cannot take these values")
        if status != KERNEL_DONE:
            raise MemoryError("there is no memory for the kernel's workspace")

        if result is None:
            if out.kind == TENSOR_OPERAND:
                mark_written(<object>out.array)
            return <object>call.arguments[target.position]
        values = result if first.kind == TENSOR_OPERAND else like(<object>first.array, result)
        return values if self.quantisation is None else self.quantisation.wrap(values, scales)

    cdef inline bint can_run(self, Call* call) noexcept:
        cdef Source* target = &self.sources[self.input_count]
        cdef Operand* out = &call.operands[target.position]
        cdef Source* source
        cdef Operand* operand
        cdef int i
        if self.slow is None:
            return True
        if out.kind in (DEVICE_OPERAND, OTHER_OPERAND):
            return False
        if out.kind == NUMPY_OPERAND and not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>out.array):
            return False
        for i in range(self.input_count):
            source = &self.sources[i]
            if source.position < 0:
                continue
            operand = &call.operands[source.position]
            if operand.kind != NUMPY_OPERAND and operand.kind != TENSOR_OPERAND:
                return False
            if (
                out.kind != ABSENT_OPERAND
                and operand.data + source.low < out.data + target.high
                and out.data + target.low < operand.data + source.high
            ):
                return False
        return True
