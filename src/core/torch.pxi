# PyTorch's tensors, without PyTorch's headers or any Python code: DLPack's C exchange API gives
# the layout, and cached C functions tell what DLPack leaves out.

cdef object torch_module = None  # Set once a tensor has been seen.
cdef object from_numpy, is_grad_enabled

# These are set only if PyTorch has the exchange API. Otherwise every tensor goes through `_coerce`.
cdef TypeInfo tensor_info, parameter_info
cdef PyObject* tensor_type = NULL
cdef PyObject* parameter_type = NULL
cdef object requires_grad, is_neg, is_conj, increment_version
cdef dict forward_ad  # The module's globals.
cdef object is_tracing, count_dispatch_modes, has_function_mode


cdef int load_torch(torch) except -1:
    global torch_module, from_numpy, is_grad_enabled, tensor_info, parameter_info, tensor_type
    global parameter_type, requires_grad, is_neg, is_conj, increment_version, forward_ad
    global is_tracing, count_dispatch_modes, has_function_mode
    from_numpy, is_grad_enabled = torch.from_numpy, torch.is_grad_enabled
    Tensor, Parameter = torch.Tensor, torch.nn.Parameter
    cdef TypeInfo info = new_info(Tensor)
    if info.exchange != NULL:
        tensor_info, parameter_info = info, new_info(Parameter)
        requires_grad, is_neg, is_conj = Tensor.requires_grad, Tensor.is_neg, Tensor.is_conj
        increment_version, forward_ad = torch._C._increment_version, vars(torch.autograd.forward_ad)
        is_tracing = torch._C._is_tracing
        count_dispatch_modes = torch._C._len_torch_dispatch_stack
        has_function_mode = torch._C._is_torch_function_mode_enabled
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


cdef int add_plain_tensor(
    Words* words, PyObject* value, quant, bint written, Operand* operand
) except -1:
    """Add a Tensor or a Parameter as `_coerce` would return it. Return 0, having added nothing,
    unless it is in host memory that holds its values and no gradient is wanted."""
    cdef DLTensor tensor
    cdef PyObject* info = <PyObject*>tensor_info
    # Sparse, nested, quantised and meta tensors have no description, nor have those under vmap.
    if not describe_tensor(tensor_info, <object>value, &tensor):
        return 0
    if tensor.device_type != DL_CPU or tensor.data == NULL:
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
    record(operand, TENSOR_OPERAND, value, tensor.data + tensor.byte_offset)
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
