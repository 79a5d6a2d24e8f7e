# The arrays of one call to a built-in operator: where they are, and how a result gets their kind.

cdef enum:
    STACK_ARGUMENTS = 32

cdef enum OperandKind:
    ABSENT_OPERAND, NUMPY_OPERAND, TENSOR_OPERAND
    DEVICE_OPERAND  # A tensor on an NVIDIA GPU.
    OTHER_OPERAND  # Its address is not recorded.

cdef struct Operand:
    OperandKind kind
    PyObject* array  # Borrowed. For a Quantized, its values.
    char* data  # The first element.

cdef struct Call:
    Arguments arguments  # One for each parameter.
    Py_ssize_t count
    PyObject* dispatcher  # This and the next are set only in a call through a dispatcher.
    bint coerced
    Operand operands[STACK_ARGUMENTS]  # By position, and set only for parameters that are operands.


cdef inline PyObject* values_of(PyObject* value) except NULL:
    if isinstance(<object>value, QuantizedBase):
        return <PyObject*>(<QuantizedBase>value)._values
    return value


cdef inline void record(Operand* operand, OperandKind kind, PyObject* array, void* data) noexcept:
    # Field by field: copying a struct that was just written stalls the processor.
    operand.kind = kind
    operand.array = array
    operand.data = <char*>data


cdef inline void record_ndarray(Operand* operand, PyObject* array) noexcept:
    record(operand, NUMPY_OPERAND, array, cnp.PyArray_DATA(<cnp.ndarray>array))


cdef inline bint has_address(DLTensor* tensor) noexcept:
    return tensor.device_type in (DL_CPU, DL_CUDA) and tensor.data != NULL


cdef inline void record_tensor(Operand* operand, PyObject* array, DLTensor* tensor) noexcept:
    cdef OperandKind kind = TENSOR_OPERAND if tensor.device_type == DL_CPU else DEVICE_OPERAND
    record(operand, kind, array, tensor.data + tensor.byte_offset)


cdef int read_operand(PyObject* value, Operand* operand) except -1:
    """Record where an operand is, when no key does: after `_coerce`, and in a call from Python."""
    cdef DLTensor tensor
    value = values_of(value)
    record(operand, OTHER_OPERAND, value, NULL)
    if value == <PyObject*>None:
        operand.kind = ABSENT_OPERAND
    elif cnp.PyArray_Check(<object>value):
        record_ndarray(operand, value)
    elif tensor_type != NULL and PyObject_TypeCheck(<object>value, <PyTypeObject*>tensor_type):
        if describe_tensor(tensor_info, <object>value, &tensor):
            if has_address(&tensor):
                record_tensor(operand, value, &tensor)
    return 0


@cython.nonecheck(True)
cdef int add_plain_operand(
    Words* words, PyObject* value, bint written, bint* eager, Operand* operand
) except -1:
    """Add a tensor or a Quantized to the key, and record where it is. Return 0 if it must go through
    `_coerce` first. `eager` is set once PyTorch's state has been checked for this call."""
    quant = None
    if Py_TYPE_OF(value) != tensor_type and isinstance(<object>value, QuantizedBase):
        quant = (<QuantizedBase>value)._qtype._spec
        value = <PyObject*>(<QuantizedBase>value)._values
        if Py_TYPE_OF(value) == ndarray_type:
            add_ndarray(words, None, <cnp.ndarray>value, "numpy.ndarray", quant)
            record_ndarray(operand, value)
            return 1
    if Py_TYPE_OF(value) != tensor_type and Py_TYPE_OF(value) != parameter_type:
        return 0
    eager[0] = eager[0] or torch_is_eager()
    return eager[0] and add_plain_tensor(words, value, quant, written, operand)


cdef enum:
    MAX_DIMENSIONS = 64
    # malloc's large blocks start 16 bytes into a cache line, so half of all 32-byte accesses would
    # straddle two. That costs depthwise layers 10 to 25%.
    CACHE_LINE = 64
    ALIGNED_FROM = 1 << 16
    HUGE_PAGES_FROM = 1 << 22  # NumPy asks for them.


cdef cnp.ndarray new_array(
    PyObject* dtype, int ndim, cnp.npy_intp* layout, void* data, bint writable
):
    """`layout` is the shape and then the strides. If `data` is NULL, NumPy allocates."""
    Py_XINCREF(dtype)  # The next call steals a reference.
    cdef int flags = cnp.NPY_ARRAY_WRITEABLE if data != NULL and writable else 0
    return <cnp.ndarray>PyArray_NewFromDescr(
        ndarray_type, dtype, ndim, layout, layout + ndim, data, flags, NULL
    )


cdef inline char* first_cache_line(cnp.ndarray block) noexcept:
    cdef uintptr_t data = <uintptr_t>cnp.PyArray_DATA(block) + CACHE_LINE - 1
    return <char*>(data - data % CACHE_LINE)


cdef inline int dlpack_code(cnp.dtype dtype) except -2:
    """Return DLPack's code for the type of a kernel's result, or -1."""
    if cnp.PyTypeNum_ISINTEGER(dtype.type_num):
        return DL_INT if cnp.PyTypeNum_ISSIGNED(dtype.type_num) else DL_UINT
    if dtype.type_num in (cnp.NPY_FLOAT16, cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
        return DL_FLOAT
    return DL_BFLOAT if (<object>dtype).type.__name__ == "bfloat16" else -1


@cython.final
cdef class Allocator:
    """Makes arrays of one spec, which has no gaps and no negative strides."""

    cdef object dtype
    cdef int ndim
    cdef Py_ssize_t size  # In bytes.
    cdef cnp.npy_intp* layout

    def __init__(self, spec):
        self.open(spec.dtype, len(spec.shape), min(spec.nbytes, sys.maxsize - CACHE_LINE))
        for i, number in enumerate(spec.shape + spec.strides):
            self.layout[i] = number

    cdef int open(self, dtype, int ndim, Py_ssize_t size) except -1:
        """Set all but the values in `layout`."""
        self.dtype, self.ndim, self.size = dtype, ndim, size
        free(self.layout)
        self.layout = <cnp.npy_intp*>malloc((2 * ndim + 1) * sizeof(cnp.npy_intp))
        if self.layout == NULL:
            raise MemoryError()
        return 0

    def __dealloc__(self):
        free(self.layout)

    cdef object allocate_like(self, Operand* model, char** data):
        """Return an array of the model's kind, and set `data` to its address."""
        cdef int code
        if model.kind == TENSOR_OPERAND and self.size < HUGE_PAGES_FROM:
            if (code := dlpack_code(<cnp.dtype>self.dtype)) >= 0:
                return self.allocate_tensor(code, data)
        cdef cnp.ndarray array = self.allocate()
        data[0] = <char*>cnp.PyArray_DATA(array)
        return as_tensor(array) if model.kind == TENSOR_OPERAND else array

    cdef object allocate_tensor(self, int code, char** data):
        """One block holds the description and the values. That is quicker than `from_numpy`."""
        cdef Py_ssize_t header = sizeof(DLManagedTensorVersioned) + 2 * self.ndim * sizeof(int64_t)
        cdef char* block = <char*>malloc(header + CACHE_LINE + self.size)
        if block == NULL:
            raise MemoryError()
        cdef DLManagedTensorVersioned* managed = <DLManagedTensorVersioned*>block
        cdef int64_t* shape = <int64_t*>(managed + 1)
        cdef int i, itemsize = (<cnp.dtype>self.dtype).itemsize
        for i in range(self.ndim):
            shape[i], shape[self.ndim + i] = self.layout[i], self.layout[self.ndim + i] // itemsize
        data[0] = block + header + -<uintptr_t>(block + header) % CACHE_LINE
        managed[0] = DLManagedTensorVersioned(
            1, 0, NULL, <void*>free, 0,
            DLTensor(data[0], DL_CPU, 0, self.ndim, code, 8 * itemsize, 1, shape, shape + self.ndim, 0),
        )
        cdef PyObject* tensor = NULL
        tensor_info.exchange.import_managed(managed, &tensor)
        return steal(tensor)

    cdef cnp.ndarray allocate(self):
        if self.size < ALIGNED_FROM:
            return new_array(<PyObject*>self.dtype, self.ndim, self.layout, NULL, True)
        cdef cnp.npy_intp padded = self.size + CACHE_LINE
        block = cnp.PyArray_SimpleNew(1, &padded, cnp.NPY_UINT8)
        cdef void* data = first_cache_line(<cnp.ndarray>block)
        array = new_array(<PyObject*>self.dtype, self.ndim, self.layout, data, True)
        cnp.set_array_base(array, block)
        return array


cpdef cnp.ndarray numpy_view(array):
    """Return a NumPy array on the memory of a DLPack producer on the host."""
    cdef DLTensor tensor
    cdef uint64_t flags
    cdef cnp.npy_intp layout[2 * MAX_DIMENSIONS]
    cdef TypeInfo info = info_for(type(array))
    owner = export_tensor(info, array, &tensor, &flags)
    if tensor.ndim > MAX_DIMENSIONS:
        raise ArgumentError(f"a {info.name} has more than {MAX_DIMENSIONS} dimensions")
    for i in range(tensor.ndim):
        layout[i], layout[tensor.ndim + i] = tensor.shape[i], tensor_stride(&tensor, i)
    dtype = tensor_dtype(&tensor)
    if cnp.PyArray_MultiplyList(layout, tensor.ndim) == 0:
        return np.empty([layout[i] for i in range(tensor.ndim)], dtype)
    if tensor.data == NULL:
        raise ArgumentTypeError(f"cannot read this {info.name}: it has no memory of its own")
    cdef char* data = tensor.data + tensor.byte_offset
    view = new_array(<PyObject*>dtype, tensor.ndim, layout, data, not flags & DL_READ_ONLY)
    cnp.set_array_base(view, (array, owner))
    return view


cpdef object like(model, cnp.ndarray array):
    """Return a NumPy array as the model's kind without a copy, if that kind can import one."""
    if cnp.PyArray_Check(model):
        return array if cnp.PyArray_NDIM(array) else array[()]
    if is_tensor(<PyObject*>model):
        return as_tensor(array)
    namespace = model.__array_namespace__() if hasattr(model, "__array_namespace__") else None
    package = sys.modules.get(type(model).__module__.partition(".")[0])
    for importer in (namespace, type(model), package):
        if hasattr(importer, "from_dlpack"):
            return importer.from_dlpack(array)
    return array
