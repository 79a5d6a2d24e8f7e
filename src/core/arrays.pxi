# Arrays in keys: a header word, a token for anything unusual, then the shape and the strides.
#
# The header holds the tag, ndim (from bit 8), alignment (24), a code for the common dtypes (32) and
# whether a token follows (40).

cdef enum:
    MAX_ALIGNMENT = 16

cdef uint64_t HAS_TOKEN = 1ULL << 40

# Indexed by NumPy's type number. Equal dtypes can differ in number, as long and long long do.
cdef uint8_t dtype_codes[32]
for character in "?bBhHiIlLqQefdgFDG":
    dtype_codes[np.dtype(character).num] = np.dtype(np.dtype(character).str).num + 1


cdef inline uint64_t dtype_code(cnp.PyArray_Descr* dtype) noexcept:
    cdef unsigned number = (<cnp.dtype>dtype).type_num
    if number >= 32 or not cnp.PyArray_ISNBO((<cnp.dtype>dtype).byteorder):
        return 0
    return dtype_codes[number]


cdef inline uint64_t alignment_of(uintptr_t address) noexcept:
    address |= MAX_ALIGNMENT
    return address & (~address + 1)


cdef inline uint64_t array_header(uint64_t ndim, uint64_t alignment, uint64_t code) noexcept:
    return ARRAY_TAG | ndim << 8 | alignment << 24 | code << 32


cdef inline int add_plain_array(Words* words, PyObject* array) except -1:
    """Add an exact ndarray of a common dtype, as add_spec would. Return 0 for any other dtype."""
    cdef uint64_t code = dtype_code(cnp.PyArray_DESCR(<cnp.ndarray>array))
    if code == 0:
        return 0
    cdef int i, ndim = cnp.PyArray_NDIM(<cnp.ndarray>array)
    cdef cnp.npy_intp* shape = cnp.PyArray_DIMS(<cnp.ndarray>array)
    cdef cnp.npy_intp* strides = cnp.PyArray_STRIDES(<cnp.ndarray>array)
    cdef uint64_t* target = words_extend(words, 1 + 2 * ndim)
    target[0] = array_header(
        ndim, alignment_of(<uintptr_t>cnp.PyArray_DATA(<cnp.ndarray>array)), code
    )
    for i in range(ndim):
        target[1 + 2 * i] = shape[i]
        target[2 + 2 * i] = strides[i]
    return 1


cdef int add_header(
    Words* words, list held, ndim, uint64_t alignment, dtype, str kind, str device, quant
) except -1:
    cdef uint64_t code = dtype_code(<cnp.PyArray_Descr*>dtype)
    if code and quant is None and kind == "numpy.ndarray" and device == "cpu":
        return words_add(words, array_header(ndim, alignment, code))
    words_add(words, array_header(ndim, alignment, code) | HAS_TOKEN)
    return add_token(words, held, (kind, device, quant, None if code else dtype))


cdef object add_spec(Words* words, list held, spec):
    cdef tuple shape = spec.shape, strides = spec.strides
    add_header(
        words, held, len(shape), spec.alignment, spec.dtype, spec.kind, spec.device, spec.quant
    )
    for i in range(len(shape)):
        words_add(words, <int64_t>shape[i])
        words_add(words, <int64_t>strides[i])
    return spec


cdef dict unit_kinds = {}


cdef str kind_with_unit(array, TypeInfo info):
    """An algorithm that is right for metres may be wrong for kilometres, so a unit counts."""
    if type(array) is <object>cnp.ndarray:
        return info.name
    unit = getattr(array, "unit", None)
    if unit is None:
        unit = getattr(array, "units", None)
    if unit is None or type(unit).__hash__ in (None, object.__hash__):
        return info.name
    kind = unit_kinds.get((info, unit))
    if kind is None:
        if len(unit_kinds) >= 256:
            unit_kinds.clear()
        kind = unit_kinds[info, unit] = f"{info.name}[{unit}]"
    return kind


cdef object add_ndarray(Words* words, list held, cnp.ndarray array, str kind, quant):
    cdef int i, ndim = cnp.PyArray_NDIM(array)
    cdef uint64_t alignment = alignment_of(<uintptr_t>cnp.PyArray_DATA(array))
    dtype = <object>cnp.PyArray_DESCR(array)
    add_header(words, held, ndim, alignment, dtype, kind, "cpu", quant)
    for i in range(ndim):
        words_add(words, cnp.PyArray_DIMS(array)[i])
        words_add(words, cnp.PyArray_STRIDES(array)[i])
    if held is not None:
        return ndarray_spec(array, kind, quant)


cdef object ndarray_spec(cnp.ndarray array, str kind, quant):
    """Return an array's TensorSpec, without running that class's Python code."""
    cdef int i, ndim = cnp.PyArray_NDIM(array)
    cdef tuple fields = (
        integers(cnp.PyArray_DIMS(array), ndim), <object>cnp.PyArray_DESCR(array),
        integers(cnp.PyArray_STRIDES(array), ndim), "cpu",
        alignment_of(<uintptr_t>cnp.PyArray_DATA(array)), kind, quant,
    )
    spec = PyType_GenericAlloc(<PyTypeObject*>TensorSpec, 0)
    for i in range(len(fields)):
        slot = spec_slots[i]
        Py_TYPE(slot).tp_descr_set(slot, spec, fields[i])
    return spec


cdef inline tuple integers(const cnp.npy_intp* values, int count):
    return (values[0],) if count == 1 else tuple([values[i] for i in range(count)])


@cython.nonecheck(True)
cdef object add_quantized(Words* words, list held, QuantizedBase value):
    cdef TypeInfo info = info_for(type(value._values))
    if info.category == NDARRAY:
        return add_ndarray(words, held, value._values, info.name, value._qtype._spec)
    return add_foreign_array(words, held, value._values, info, value._qtype._spec)


cdef object add_foreign_array(Words* words, list held, array, TypeInfo info, quant):
    cdef DLTensor tensor
    # An algorithm that is right for plain values may lose a gradient, so that is another problem.
    cdef bint tracked = info.tracks_gradients and array.requires_grad and gradients_are_on()
    if held is not None or tracked or not describe_tensor(info, array, &tensor):
        try:
            spec = spec_of(array)
        except ArgumentTypeError:  # It has no strides, as a sparse tensor has none.
            return add_unstrided(words, held, array, info, tracked)
        if tracked or quant is not None:
            kind = f"{spec.kind}(requires_grad)" if tracked else spec.kind
            spec = TensorSpec(
                spec.shape, spec.dtype, spec.strides, spec.device, spec.alignment, kind, quant
            )
        return add_spec(words, held, spec)
    add_dltensor(words, &tensor, info, quant)


cdef int add_dltensor(Words* words, DLTensor* tensor, TypeInfo info, quant) except -1:
    """Add a foreign array, as add_spec would."""
    cdef uint64_t alignment = alignment_of(<uintptr_t>tensor.data + tensor.byte_offset)
    cdef uint64_t code = tensor_dtype_code(tensor)
    cdef uint64_t* target
    cdef int i
    if code and quant is None and tensor.device_type == DL_CPU:
        words_add(words, array_header(tensor.ndim, alignment, code) | HAS_TOKEN)
        words_add(words, TOKEN_TAG | info.host_token.serial << 8)
    else:
        dtype, device = tensor_dtype(tensor), tensor_device(tensor)
        add_header(words, None, tensor.ndim, alignment, dtype, info.name, device, quant)
    target = words_extend(words, 2 * tensor.ndim)
    for i in range(tensor.ndim):
        target[2 * i] = tensor.shape[i]
        target[2 * i + 1] = tensor_stride(tensor, i)
    return 0


def checksum(cnp.ndarray array not None):
    """Return a hash of a dense array's bytes. It is as fast as reading them."""
    if not (cnp.PyArray_IS_C_CONTIGUOUS(array) or cnp.PyArray_IS_F_CONTIGUOUS(array)):
        raise ValueError("the array is not dense")
    cdef const char* data = <const char*>cnp.PyArray_DATA(array)
    cdef Py_ssize_t size = cnp.PyArray_NBYTES(array)
    cdef Py_ssize_t head = min(<Py_ssize_t>(-<intptr_t>data & 7), size), count = (size - head) // 8
    return data[:head], words_hash(<const uint64_t*>(data + head), count), data[head + 8 * count : size]


cdef bint gradients_are_on() except -1:
    return "torch" in sys.modules and sys.modules["torch"].is_grad_enabled()


cdef bint describe_tensor(TypeInfo info, array, DLTensor* tensor) noexcept:
    """Fill `tensor` through the C exchange interface, if the array's type has one that works."""
    if info.exchange != NULL and info.exchange.describe(<PyObject*>array, tensor) == 0:
        return True
    PyErr_Clear()
    return False


cdef dict tensor_dtypes = {}
cdef dict cuda_devices = {}


cdef object tensor_dtype(DLTensor* tensor):
    cdef object code = <long>tensor.lanes << 16 | tensor.code << 8 | tensor.bits
    dtype = tensor_dtypes.get(code)
    if dtype is None:
        dtype = tensor_dtypes[code] = dlpack_dtype(tensor.code, tensor.bits, tensor.lanes)
    return dtype


# By DLPack's type code and bits: `dtype_code`, once it is known.
cdef uint8_t tensor_dtype_codes[8][256]


cdef inline int tensor_dtype_code(DLTensor* tensor) except -1:
    if tensor.code >= 8 or tensor.lanes != 1:
        return 0
    cdef uint8_t* code = &tensor_dtype_codes[tensor.code][tensor.bits]
    if code[0] == 0:
        dtype = tensor_dtype(tensor)
        code[0] = dtype_code(<cnp.PyArray_Descr*>dtype)
    return code[0]


cdef str tensor_device(DLTensor* tensor):
    if tensor.device_type in (DL_CPU, DL_CUDA_HOST, DL_ROCM_HOST):
        return "cpu"
    if tensor.device_type not in (DL_CUDA, DL_ROCM, DL_CUDA_MANAGED):
        return f"dlpack{tensor.device_type}:{tensor.device_id}"
    if tensor.device_id not in cuda_devices:
        cuda_devices[tensor.device_id] = f"cuda:{tensor.device_id}"
    return cuda_devices[tensor.device_id]


cdef inline int64_t tensor_stride(DLTensor* tensor, int axis) noexcept:
    cdef int64_t stride = (tensor.bits * tensor.lanes + 7) // 8
    if tensor.strides != NULL:
        return stride * tensor.strides[axis]
    for i in range(axis + 1, tensor.ndim):
        stride *= max(tensor.shape[i], 1)
    return stride


cdef object export_tensor(TypeInfo info, array, DLTensor* tensor, uint64_t* flags):
    """Describe any DLPack producer. Return an object that keeps the description valid."""
    cdef DLManagedTensorVersioned* managed
    flags[0] = 0
    if describe_tensor(info, array, tensor):
        return array
    # The capsule is never consumed, so its destructor hands the tensor back to the producer.
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__()
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        managed = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if managed.major != 1:
            raise BufferError(f"DLPack version {managed.major} is not supported")
        tensor[0], flags[0] = managed.tensor, managed.flags
    else:
        tensor[0] = (<DLTensor*>PyCapsule_GetPointer(capsule, "dltensor"))[0]
    return capsule


def exports_a_copy(array):
    """Return whether a write to what a DLPack producer exports would miss the array itself."""
    cdef TypeInfo info = info_for(type(array))
    cdef DLTensor first, second
    cdef uint64_t flags
    # Not every producer sets the flag, but two copies that are alive together differ in address.
    owners = [export_tensor(info, array, &first, &flags)]
    owners.append(export_tensor(info, array, &second, &flags))
    for i in range(first.ndim):
        if first.shape[i] == 0:
            return False
    return flags & DL_COPIED != 0 or first.data != second.data


def dlpack_stream(array):
    """Return the stream that a producer works on, if it tells that through the exchange interface.
    Describing an array that way waits for nothing."""
    cdef TypeInfo info = info_for(type(array))
    cdef DLTensor tensor
    cdef void* stream = NULL
    if describe_tensor(info, array, &tensor) and info.exchange.current_stream != NULL:
        info.exchange.current_stream(tensor.device_type, tensor.device_id, &stream)
        raise_interrupt()  # Any exception that it has set.
        return <uintptr_t>stream


def dlpack_layout(array):
    """Return a DLPack producer's spec, its address, and whether it is read-only."""
    cdef TypeInfo info = info_for(type(array))
    cdef DLTensor tensor
    cdef uint64_t flags
    owner = export_tensor(info, array, &tensor, &flags)
    cdef uintptr_t address = <uintptr_t>tensor.data + tensor.byte_offset
    spec = TensorSpec(
        [tensor.shape[i] for i in range(tensor.ndim)],
        tensor_dtype(&tensor),
        [tensor_stride(&tensor, i) for i in range(tensor.ndim)],
        tensor_device(&tensor),
        alignment_of(address),
        info.name,
    )
    return spec, address, flags & DL_READ_ONLY != 0
