# What the key needs to know about Python types and exotic values, worked out once for each.

cdef object serials = itertools.count(1)


@cython.final
cdef class Token:
    """Stands for a hashable value in keys. A serial is never reused, unlike an address."""

    cdef uint64_t serial
    cdef object __weakref__


cdef object tokens = weakref.WeakValueDictionary()
cdef dict recent_tokens = {}  # Keeps most look-ups out of the weak dictionary's Python code.


cdef Token token_for(value):
    cdef Token token = recent_tokens.get(value)
    if token is None:
        token = Token()
        token.serial = next(serials)
        token = tokens.setdefault(value, token)
        if len(recent_tokens) >= 256:
            recent_tokens.clear()
        recent_tokens[value] = token
    return token


cdef enum Category:
    OTHER, IDENTITY, INTEGER, HASHABLE, SEQUENCE, NDARRAY, FOREIGN_ARRAY, SPEC
    QUANT_TYPE, QUANTIZED, SIZED, SCALAR, COLLECTION


@cython.final
cdef class TypeInfo:
    cdef Category category
    cdef str name
    cdef DLExchange* exchange
    cdef object capsule
    cdef bint tracks_gradients, has_nnz, may_have_dtype
    cdef Token host_token  # For a foreign array on the host: see add_header.


cdef dict type_infos = {}
cdef tuple COLLECTIONS = (
    dict, set, frozenset, bytes, bytearray, range, collections.deque, std_array.array
)

# Set by install(): these live in Python modules that import this one.
cdef object TensorSpec, Opaque, Sized, type_name, spec_of, dlpack_dtype
cdef tuple spec_slots


def install(*, tensor_spec, opaque, sized, name_of_type, spec_of_array, dtype_of_dlpack):
    """Hand the core the classes and functions with which it describes arguments."""
    global TensorSpec, Opaque, Sized, type_name, spec_of, dlpack_dtype, spec_slots
    spec_slots = tuple([getattr(tensor_spec, name) for name in tensor_spec.__slots__])
    TensorSpec, Opaque, Sized, type_name = tensor_spec, opaque, sized, name_of_type
    spec_of, dlpack_dtype = spec_of_array, dtype_of_dlpack


cdef TypeInfo info_for(kind):
    cdef TypeInfo info = type_infos.get(kind)
    if info is None:
        info = new_info(kind)
        if info.tracks_gradients and torch_module is None:
            torch = sys.modules.get("torch")
            if torch is not None and issubclass(kind, torch.Tensor):
                load_torch(torch)
        if len(type_infos) >= 1024:  # Some programs make classes without end.
            type_infos.clear()
        type_infos[kind] = info
    return info


cdef TypeInfo new_info(kind):
    cdef TypeInfo info = TypeInfo()
    info.name = type_name(kind)
    info.category = category_of(kind)
    info.has_nnz = hasattr(kind, "nnz")
    # A data frame's __getattr__ is slow, and would return a column of that name.
    info.may_have_dtype = hasattr(kind, "dtype") or not hasattr(kind, "__getattr__")
    if info.category == FOREIGN_ARRAY:
        info.tracks_gradients = hasattr(kind, "requires_grad")
        info.host_token = token_for((info.name, "cpu", None, None))
        find_exchange(info, getattr(kind, "__dlpack_c_exchange_api__", None))
    return info


cdef Category category_of(kind) except *:
    if kind is TensorSpec:
        return SPEC
    if kind is Sized:
        return SIZED
    if issubclass(kind, QuantTypeBase):
        return QUANT_TYPE
    if issubclass(kind, QuantizedBase):
        return QUANTIZED
    if issubclass(kind, (type, enum.Enum)) or type_name(kind) == "torch.dtype":
        return IDENTITY
    if issubclass(kind, (np.integer, np.bool_)) and not issubclass(kind, np.timedelta64):
        return INTEGER
    if issubclass(kind, (int, str, np.dtype)):
        return HASHABLE
    if issubclass(kind, (tuple, list)):
        return SEQUENCE
    if issubclass(kind, np.ndarray):
        return NDARRAY
    if issubclass(kind, (float, complex, np.generic, type(None))):  # NumPy's may offer DLPack too.
        return SCALAR
    if hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__"):
        return FOREIGN_ARRAY
    if issubclass(kind, COLLECTIONS) and not hasattr(kind, "shape"):
        return COLLECTION
    return OTHER


cdef int find_exchange(TypeInfo info, capsule) except -1:
    cdef DLExchange* exchange
    if PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        exchange = <DLExchange*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
        if exchange.major == 1 and exchange.describe != NULL:
            info.exchange, info.capsule = exchange, capsule
    return 0


def is_array(value):
    """Return whether a key counts this value as an array with data."""
    return info_for(type(value)).category in (NDARRAY, FOREIGN_ARRAY)
