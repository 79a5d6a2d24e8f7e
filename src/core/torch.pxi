# PyTorch's tensors, without PyTorch's headers or any Python code: DLPack's C exchange API gives
# the layout, and cached C functions tell what DLPack leaves out.

cdef object torch_module = None  # Set once a tensor has been seen.
cdef object from_numpy, is_grad_enabled

# These are set only if PyTorch has the exchange API. Otherwise every tensor goes through `_coerce`.
cdef TypeInfo tensor_info, parameter_info
cdef PyObject* tensor_type = NULL
cdef PyObject* parameter_type = NULL
cdef object requires_grad, increment_version

cdef object is_neg, is_conj
cdef dict forward_ad  # The module's globals.
cdef object is_tracing, count_dispatch_modes, has_function_mode
cdef object is_autocasting, is_transforming, default_dtype, saved_tensor_hooks
cdef tuple default_dtypes

# What a call on tensors depends on besides their layouts, as bits.
cdef enum:
    HAS_TENSORS = 1
    NO_GRAD = 2
    UNUSUAL = 4  # Autocast, tangents, tracing, modes, functorch, checkpoints; lazy conj or neg.
    DEFAULT_DTYPE = 8 | 16  # Its place in `default_dtypes`.
    # From this bit on: a hash of which tensors inside dicts and other objects require gradients.
    HIDDEN_GRADIENTS = 5

TORCH_NO_GRAD, TORCH_UNUSUAL, TORCH_DEFAULT_DTYPE = NO_GRAD, UNUSUAL, DEFAULT_DTYPE

cdef enum:
    MOST_SEARCHED = 64  # Values, in a search for the tensors inside one argument.

cdef object any_tensor, any_module
cdef object loaded_modules = sys.modules
cdef object dict_values = getattr(dict, "values")  # Not a subclass's, and not inlined.


cdef int load_torch(torch) except -1:
    global torch_module, from_numpy, is_grad_enabled, tensor_info, parameter_info, tensor_type
    global parameter_type, requires_grad, is_neg, is_conj, increment_version, forward_ad
    global is_tracing, count_dispatch_modes, has_function_mode, saved_tensor_hooks
    global is_autocasting, is_transforming, default_dtype, default_dtypes, any_tensor, any_module
    from_numpy, is_grad_enabled = torch.from_numpy, torch.is_grad_enabled
    Tensor, Parameter = torch.Tensor, torch.nn.Parameter
    is_neg, is_conj, forward_ad = Tensor.is_neg, Tensor.is_conj, vars(torch.autograd.forward_ad)
    is_tracing, is_autocasting = torch._C._is_tracing, torch._C._is_any_autocast_enabled
    count_dispatch_modes = torch._C._len_torch_dispatch_stack
    has_function_mode = torch._C._is_torch_function_mode_enabled
    is_transforming = torch._C._are_functorch_transforms_active
    saved_tensor_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)
    default_dtype = torch.get_default_dtype
    default_dtypes = torch.float32, torch.float64, torch.float16, torch.bfloat16
    any_tensor, any_module = Tensor, torch.nn.Module
    cdef TypeInfo info = new_info(Tensor)
    if info.exchange != NULL:
        tensor_info, parameter_info = info, new_info(Parameter)
        requires_grad, increment_version = Tensor.requires_grad, torch._C._increment_version
        tensor_type, parameter_type = <PyObject*>Tensor, <PyObject*>Parameter
    torch_module = torch
    return 0


cdef inline bint is_tensor(PyObject* value) except -1:
    if Py_TYPE_OF(value) == tensor_type:
        return True
    return torch_module is not None and isinstance(<object>value, torch_module.Tensor)


cdef inline bint is_true(object function, PyObject* argument) except -1:
    """Call a C function with one argument, or with none if it is NULL."""
    return steal(PyObject_Vectorcall(<PyObject*>function, &argument, argument != NULL, NULL))


cdef bint torch_is_eager() except -1:
    """Whether nothing traces or intercepts this thread's operations, and no tensor has a tangent."""
    return not (
        is_true(is_tracing, NULL)
        or is_true(count_dispatch_modes, NULL)
        or is_true(has_function_mode, NULL)
        or <long>forward_ad["_current_level"] >= 0
    )


cpdef int torch_state() except -1:
    """Return the state of PyTorch in this thread, or 0 if it has not been imported."""
    if torch_module is None:
        if not hasattr(sys.modules.get("torch"), "nn"):
            return 0
        load_torch(sys.modules["torch"])
    cdef int state = HAS_TENSORS | default_dtypes.index(default_dtype()) << 3
    if not is_true(is_grad_enabled, NULL):
        state |= NO_GRAD
    elif saved_tensor_hooks is not None and saved_tensor_hooks(False) is not None:
        state |= UNUSUAL  # A checkpoint must save the same tensors when it runs again.
    if is_true(is_autocasting, NULL) or is_true(is_transforming, NULL) or not torch_is_eager():
        state |= UNUSUAL
    return state


cdef object add_tensor_with_state(Words* words, list held, value, TypeInfo info):
    """Add a tensor that a user's function receives, and a word for any state but the usual.

    That is in the key, and not in the problem's name. The thread's state is read once for a key.
    """
    cdef Py_ssize_t start = words.count
    described = add_foreign_array(words, held, value, info, None)
    cdef uint64_t header = words.data[start]
    cdef bint real = header & 0xFF == ARRAY_TAG and 0 < (header >> 32 & 0xFF) <= cnp.NPY_CFLOAT
    if words.torch_state == 0:
        words.torch_state = torch_state()
    if is_true(is_neg, <PyObject*>value) or (not real and is_true(is_conj, <PyObject*>value)):
        words.torch_state |= UNUSUAL
    if words.torch_state != HAS_TENSORS:
        words_add(words, NONE_TAG | <uint64_t>words.torch_state << 8)
    return described


cdef int add_state_of_hidden_tensors(Words* words, value) except -1:
    """Likewise for a dict or another object, if it has tensors, which the key does not describe."""
    cdef int left = MOST_SEARCHED, found
    cdef uint64_t earlier, hashed
    if torch_module is None and not ("torch" in loaded_modules and torch_state()):
        return 0
    if words.torch_state >= 0 and (found := search_tensors(value, &left, 0)):
        earlier = words.torch_state >> HIDDEN_GRADIENTS
        hashed = (earlier * 31ULL + (found >> 1)) % 16777213
        words.torch_state = (words.torch_state or torch_state()) % (1 << HIDDEN_GRADIENTS)
        words.torch_state |= <int>hashed << HIDDEN_GRADIENTS
        words_add(words, NONE_TAG | <uint64_t>words.torch_state << 8)
    return 0


cdef int search_tensors(value, int* left, int depth) except -1:
    """Return HAS_TENSORS if there are any, and a higher bit for each that requires a gradient."""
    cdef int found = 0
    left[0] -= 1
    if PyObject_TypeCheck(value, <PyTypeObject*>any_tensor):
        return HAS_TENSORS | (2 << left[0] % 23 if value.requires_grad else 0)
    if PyObject_TypeCheck(value, <PyTypeObject*>any_module):
        return HAS_TENSORS
    if depth == MAX_SEARCH_DEPTH:
        return 0
    if type(value) is list or type(value) is tuple:
        items = value[:LONG_SEQUENCE]
    elif isinstance(value, dict) or has_attribute_dict(value):
        value = value if isinstance(value, dict) else PyObject_GenericGetDict(value, NULL)
        if PyDict_Size(value) <= MOST_SEARCHED:
            items = PyDict_Values(value)
        else:
            items = list(itertools.islice(dict_values(value), MOST_SEARCHED))
    else:
        return 0
    for item in items:
        if left[0] > 0:
            found |= search_tensors(item, left, depth + 1)
    return found


cdef int add_plain_tensor(
    Words* words, PyObject* value, quant, bint written, Operand* operand
) except -1:
    """Add a Tensor or a Parameter as `_coerce` would return it. Return 0, having added nothing,
    unless its memory, the host's or CUDA's, holds its values and no gradient is wanted."""
    cdef DLTensor tensor
    cdef PyObject* info = <PyObject*>tensor_info
    # Sparse, nested, quantised and meta tensors have no description, nor have those under vmap.
    if not describe_tensor(tensor_info, <object>value, &tensor):
        return 0
    if not has_address(&tensor):
        return 0
    if is_true(is_neg, value) or (tensor.code == DL_COMPLEX and is_true(is_conj, value)):
        return 0
    if get_descriptor(requires_grad, value):
        # It counts as the Tensor that detach() returns, even if it is a Parameter.
        if written or is_true(is_grad_enabled, NULL):
            return 0
    elif Py_TYPE_OF(value) == parameter_type:
        info = <PyObject*>parameter_info
    add_dltensor(words, &tensor, <TypeInfo>info, quant)
    record_tensor(operand, value, &tensor)
    return 1


cdef object as_tensor(cnp.ndarray array):
    if dtype_code(cnp.PyArray_DESCR(array)) != 0:
        return from_numpy(array)
    # A type of ml_dtypes, such as bfloat16 or complex32, which from_numpy refuses.
    bits = from_numpy(array.view(np.int16 if array.itemsize == 2 else f"i{array.itemsize}"))
    return bits.view(getattr(torch_module, array.dtype.type.__name__))


cdef int mark_written(tensor) except -1:
    """Tell autograd of a write, or it would use a saved tensor that has changed."""
    if tensor_type != NULL:
        increment_version((tensor,))
    else:
        torch_module.autograd.graph.increment_version(tensor)
    return 0
