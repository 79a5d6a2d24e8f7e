# The runner of one of PyTorch's CPU operators. Such an operator leaves the caches cold, and a few
# lines of Python around it then take 20 to 100 microseconds.

cdef enum:
    LARGE_BFLOAT = (127 - 40) << 7  # The bits of `_LARGE` in opkit/vendor.py.
    BFLOAT_PROBES = 16

cdef tuple OUT_KEYWORD = (sys.intern("out"),)


@cython.final
cdef class TorchCall(Runner):
    """Calls `function` with the tensors of `operands`, then `constants`. What is in doubt goes to
    `slow`, which does the same work with every check.

    operands    (position, spec) for each: two factors first, and `out` last
    early       how many of the constants come straight after the factors
    switches    functions that read PyTorch's settings. `slow` must first accept their values.
    conform     takes a new result whose strides are not those of `out`'s spec, and returns it so
    takes_out   whether `function` has the keyword `out`
    witnesses   places in a new result, after its first two axes, where all channels must be finite
    activate    changes a new result in place, once that has been seen
    after       called after `function`
    """

    cdef object function, slow, conform, activate, after
    cdef tuple constants, switches, witnesses
    cdef list accepted
    cdef bint takes_out, bfloat, may_autocast
    cdef int input_count, early, rank
    cdef Source sources[MAX_OPERANDS]
    cdef int64_t steps[STACK_ARGUMENTS]
    cdef int64_t probes[2][BFLOAT_PROBES]

    def __init__(
        self, function, slow, operands, *, switches, conform, constants=(), early=0,
        takes_out=False, witnesses=(), activate=None, after=None,
    ):
        self.function, self.slow, self.conform, self.after = function, slow, conform, after
        self.constants, self.switches = tuple(constants), tuple(switches)
        self.takes_out, self.activate, self.accepted = takes_out, activate, []
        self.witnesses = tuple([tuple(place) for place in witnesses])
        self.input_count = len(operands) - 1
        if not 2 < len(operands) <= MAX_OPERANDS - len(self.constants):
            raise ValueError(f"a call takes 3 to {MAX_OPERANDS} operands and constants")
        if not 0 <= early <= len(self.constants):
            raise ValueError("early must count some of the constants")
        self.early = early
        for i, (position, spec) in enumerate(operands):
            self.sources[i] = Source(position, 0, 0, spec.extent[1])
            self.arity = max(self.arity, position + 1)
        result = operands[self.input_count][1]
        self.rank, self.bfloat = min(result.ndim, STACK_ARGUMENTS), result.dtype.name == "bfloat16"
        self.may_autocast = result.dtype.name != "float64"
        for i in range(self.rank):
            self.steps[i] = result.strides[i] // result.dtype.itemsize
        for i in range(2 * self.bfloat):
            spec = operands[i][1]
            for j in range(BFLOAT_PROBES):
                place = np.unravel_index((spec.size - 1) * j // (BFLOAT_PROBES - 1), spec.shape)
                self.probes[i][j] = int(np.dot(spec.strides, place))

    cdef object run(self, Call* call):
        cdef PyObject* arguments[MAX_OPERANDS]
        cdef Operand* out = &call.operands[self.sources[self.input_count].position]
        cdef PyObject* keywords = NULL
        cdef Py_ssize_t i, at, count = self.input_count + len(self.constants)
        cdef DLTensor tensor
        if not self.can_run(call) or (self.may_autocast and is_true(is_autocasting, NULL)):
            return self.slowly(call)
        state = [read() for read in self.switches]
        if state not in self.accepted:
            result = self.slowly(call)
            self.accepted.append(state)
            return result
        for i in range(self.input_count):
            arguments[i + self.early * (i >= 2)] = call.arguments[self.sources[i].position]
        for i in range(count - self.input_count):
            at = i + (2 if i < self.early else self.input_count)
            arguments[at] = PyTuple_GET_ITEM(<PyObject*>self.constants, i)
        if out.kind != ABSENT_OPERAND:
            arguments[count], keywords = out.array, <PyObject*>OUT_KEYWORD
        try:
            result = steal(PyObject_Vectorcall(<PyObject*>self.function, arguments, count, keywords))
        except RuntimeError as error:
            propagate(error)
            if keywords == NULL or not (<object>out.array).is_inference():
                raise
            return self.slowly(call)
        if self.after is not None:
            self.after()
        if keywords != NULL:
            return <object>out.array
        if not describe_tensor(tensor_info, result, &tensor) or tensor.strides == NULL:
            return self.slowly(call)
        for place in self.witnesses:
            if not channels_are_finite(&tensor, <tuple>place):
                return self.slowly(call)
        cdef bint conforms = tensor.ndim == self.rank
        for i in range(self.rank):
            conforms = conforms and tensor.strides[i] == self.steps[i]
        if self.activate is not None:
            self.activate(result)
        return result if conforms else self.conform(result)

    cdef object slowly(self, Call* call):
        return steal(PyObject_Vectorcall(<PyObject*>self.slow, call.arguments, call.count, NULL))

    cdef inline bint can_run(self, Call* call) noexcept:
        cdef Source* target = &self.sources[self.input_count]
        cdef Operand* out = &call.operands[target.position]
        cdef Operand* operand
        cdef int i
        if out.kind != ABSENT_OPERAND and not (self.takes_out and out.kind == TENSOR_OPERAND):
            return False
        for i in range(self.input_count):
            operand = &call.operands[self.sources[i].position]
            if operand.kind != TENSOR_OPERAND:
                return False
            if self.bfloat and i < 2 and not has_large_bfloat(operand.data, self.probes[i]):
                return False
            if out.kind != ABSENT_OPERAND:
                if -self.sources[i].high < operand.data - out.data < target.high:
                    return False
        return True


cdef inline bint has_large_bfloat(const char* data, const int64_t* offsets) noexcept:
    cdef int i
    for i in range(BFLOAT_PROBES):
        if (<const uint16_t*>(data + offsets[i]))[0] & 0x7FFF >= LARGE_BFLOAT:
            return True
    return False


cdef bint channels_are_finite(DLTensor* tensor, tuple place) except -1:
    cdef int64_t i, at = 0
    cdef char* data = tensor.data + tensor.byte_offset
    cdef uint16_t exponent = 0x7F80 if tensor.code == DL_BFLOAT else 0x7C00
    for i in range(len(place)):
        at += <int64_t>place[i] * tensor.strides[i + 2]
    for i in range(tensor.shape[1]):
        if tensor.bits == 16:
            if (<uint16_t*>data)[at] & exponent == exponent:
                return False
        elif not isfinite((<float*>data)[at] if tensor.bits == 32 else (<double*>data)[at]):
            return False
        at += tensor.strides[1]
    return True
