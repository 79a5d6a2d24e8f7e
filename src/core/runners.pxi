# Runners that need no Python code: one forwards to a function, one calls a native kernel.

@cython.final
cdef class Forward:
    """Calls `function` with the arguments at `positions`, then `constants`. The last of all those
    go by the keyword `names`."""

    cdef object function
    cdef tuple positions, constants, names
    cdef Py_ssize_t positional
    cdef bint unchanged  # The bound arguments can be passed on as they lie.

    def __init__(self, function, positions, constants, names):
        self.function = function
        self.positions, self.constants = tuple(positions), tuple(constants)
        self.names = tuple([sys.intern(name) for name in names])
        self.positional = len(self.positions) + len(self.constants) - len(self.names)
        self.unchanged = not constants and self.positions == tuple(range(len(self.positions)))
        if self.positional < 0 or len(self.positions) + len(self.constants) > STACK_ARGUMENTS:
            raise ValueError("too many arguments to forward")

    def __call__(self, *arguments):
        if self.positions and len(arguments) <= max(self.positions):
            raise TypeError("too few arguments to forward")
        return steal(self.run(PySequence_Fast_ITEMS(arguments)))

    cdef inline PyObject* run(self, Arguments bound) noexcept:
        cdef PyObject* gathered[STACK_ARGUMENTS]
        cdef PyObject* names = <PyObject*>self.names
        cdef Py_ssize_t i, count = PyTuple_GET_SIZE(<PyObject*>self.positions)
        if not self.unchanged:
            for i in range(count):
                gathered[i] = bound[<Py_ssize_t>self.positions[i]]
            for i in range(PyTuple_GET_SIZE(<PyObject*>self.constants)):
                gathered[count + i] = PyTuple_GET_ITEM(<PyObject*>self.constants, i)
            bound = gathered
        if PyTuple_GET_SIZE(names) == 0:
            names = NULL
        return PyObject_Vectorcall(<PyObject*>self.function, bound, self.positional, names)


cdef enum:
    MAX_OPERANDS = 8
    MAX_DIMENSIONS = 64
    # malloc's large blocks start 16 bytes into a cache line, so half of all 32-byte accesses would
    # straddle two. That costs depthwise layers 10 to 25%.
    CACHE_LINE = 64
    ALIGNED_FROM = 1 << 16

ctypedef int (*KernelFunction)(const void*, void* const*) noexcept nogil


cdef inline (char*, char*) byte_range(cnp.ndarray array) noexcept:
    cdef char* low = <char*>cnp.PyArray_DATA(array)
    cdef char* high = low + cnp.PyArray_ITEMSIZE(array)
    cdef cnp.npy_intp span
    for i in range(cnp.PyArray_NDIM(array)):
        span = (cnp.PyArray_DIMS(array)[i] - 1) * cnp.PyArray_STRIDES(array)[i]
        if span < 0:
            low += span
        else:
            high += span
    return low, high


@cython.final
cdef class NativeCall:
    """Runs a native kernel on NumPy arrays, without the GIL.

    Each of `operands` is None or (source, byte offset); a source is a parameter's position or an
    array. If the argument at position `out` is None, an array like `result` takes its place. If it
    is read-only, or may overlap an input, the call goes to `slow`.
    """

    cdef object kernel, slow, dtype
    cdef list fixed
    cdef KernelFunction function
    cdef const void* state
    cdef int operand_count, ndim
    cdef Py_ssize_t out, result_bytes
    cdef Py_ssize_t positions[MAX_OPERANDS]  # -1 where `offsets` holds the whole address.
    cdef intptr_t offsets[MAX_OPERANDS]
    cdef cnp.npy_intp* layout  # The result's shape, then its strides.

    def __init__(self, kernel, operands, Py_ssize_t out, result, slow):
        if len(operands) > MAX_OPERANDS or len(result.shape) > MAX_DIMENSIONS or out < 0:
            raise ValueError("too many operands or dimensions for a native call")
        self.kernel, self.slow, self.out, self.dtype = kernel, slow, out, result.dtype
        self.function = <KernelFunction><uintptr_t>kernel.function
        self.state = <const void*><uintptr_t>kernel.state
        self.fixed = []
        self.operand_count = len(operands)
        for i, operand in enumerate(operands):
            source, offset = (-1, 0) if operand is None else operand
            if isinstance(source, cnp.ndarray):
                self.fixed.append(source)
                source, offset = -1, offset + <intptr_t>cnp.PyArray_DATA(source)
            self.positions[i], self.offsets[i] = source, offset
        self.ndim = len(result.shape)
        self.result_bytes = min(result.nbytes, sys.maxsize - CACHE_LINE)
        self.layout = <cnp.npy_intp*>malloc((2 * self.ndim + 1) * sizeof(cnp.npy_intp))
        if self.layout == NULL:
            raise MemoryError()
        for i, number in enumerate(result.shape + result.strides):
            self.layout[i] = number

    def __dealloc__(self):
        free(self.layout)

    def __call__(self, *arguments):
        return self.run(PySequence_Fast_ITEMS(arguments), len(arguments))

    cdef object run(self, Arguments bound, Py_ssize_t count):
        cdef void* pointers[MAX_OPERANDS]
        cdef PyObject* source
        cdef Py_ssize_t position
        cdef int i, status
        if self.out >= count or bound[self.out] == <PyObject*>None:
            out = self.allocate()
        elif self.can_write(bound, count):
            out = <object>bound[self.out]
        else:
            return self.slow(*as_tuple(bound, count))
        for i in range(self.operand_count):
            position = self.positions[i]
            pointers[i] = <void*>self.offsets[i]
            if position >= 0:
                source = <PyObject*>out if position == self.out else (
                    bound[position] if position < count else <PyObject*>None
                )
                if not cnp.PyArray_Check(<object>source):
                    return self.slow(*as_tuple(bound, count))
                pointers[i] = <char*>cnp.PyArray_DATA(<cnp.ndarray>source) + self.offsets[i]
        with nogil:
            status = self.function(self.state, pointers)
        if status == 1:
            raise Decline("the kernel cannot take these values")
        if status != 0:
            raise MemoryError("there is no memory for the kernel's workspace")
        return out

    cdef object allocate(self):
        cdef cnp.npy_intp padded = self.result_bytes + CACHE_LINE
        cdef uintptr_t data = 0
        block = None
        if self.result_bytes >= ALIGNED_FROM:
            block = cnp.PyArray_SimpleNew(1, &padded, cnp.NPY_UINT8)
            data = <uintptr_t>cnp.PyArray_DATA(<cnp.ndarray>block) + CACHE_LINE - 1
            data -= data % CACHE_LINE
        Py_XINCREF(<PyObject*>self.dtype)  # The next call steals a reference.
        out = PyArray_NewFromDescr(
            ndarray_type, <PyObject*>self.dtype, self.ndim, self.layout, self.layout + self.ndim,
            <void*>data, cnp.NPY_ARRAY_WRITEABLE if data else 0, NULL,
        )
        if block is not None:
            cnp.set_array_base(<cnp.ndarray>out, block)
        return out

    cdef bint can_write(self, Arguments bound, Py_ssize_t count) noexcept:
        cdef char* low
        cdef char* high
        cdef char* other_low
        cdef char* other_high
        cdef PyObject* out = bound[self.out]
        if not cnp.PyArray_Check(<object>out) or not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>out):
            return False
        low, high = byte_range(<cnp.ndarray>out)
        for i in range(count):
            if i != self.out and cnp.PyArray_Check(<object>bound[i]):
                other_low, other_high = byte_range(<cnp.ndarray>bound[i])
                if other_low < high and low < other_high:
                    return False
        return True
