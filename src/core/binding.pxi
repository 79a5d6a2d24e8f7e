# Binding: from the arguments of a call to one value for each parameter, and from those to words.

cdef enum Mode:
    AUTOMATIC_MODE, OPERAND_MODE, VALUE_MODE, FUNCTION_MODE, SKIPPED_MODE, KEYWORDS_MODE

OPERAND = "operand"
BY_VALUE = "by value"


cdef inline tuple as_tuple(Arguments values, Py_ssize_t count):
    return tuple([<object>values[i] for i in range(count)])


@cython.final
cdef class Binder:
    """One signature, and how each of its parameters counts in the key."""

    cdef str operator
    cdef tuple names
    cdef tuple defaults  # `required` where there is none.
    cdef tuple functions
    cdef object required
    cdef bytes mode_bytes
    cdef const char* modes
    # A Counting for each parameter. The operator's definition owns it, and may change it.
    cdef const unsigned char[::1] counting
    cdef Py_ssize_t count, positional, positional_only
    cdef bint regular  # It has no *args or **kwargs, and fits the stack.
    cdef bint has_operands
    cdef Py_ssize_t out  # The position of the operand that is written to, or -1.
    cdef bytes written  # A flag for each parameter whose overlaps count, or None if none's do.

    def __init__(self, str operator, signature, modes, counting, written):
        parameters = list(signature.parameters.values())
        self.operator = operator
        self.names = tuple([sys.intern(p.name) for p in parameters])
        self.defaults = tuple([p.default for p in parameters])
        self.functions = tuple([modes.get(p.name) for p in parameters])
        self.required = signature.empty
        self.mode_bytes = bytes([mode_of(p, modes) for p in parameters])
        self.modes = self.mode_bytes
        self.count = len(parameters)
        self.counting = bytes(self.count) if counting is None else counting
        if len(self.counting) < self.count:
            raise ValueError("counting needs a byte for each parameter")
        self.positional = sum([p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters])
        self.positional_only = sum([p.kind == p.POSITIONAL_ONLY for p in parameters])
        self.regular = self.count <= STACK_ARGUMENTS and not any(
            [p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters]
        )
        self.has_operands = OPERAND_MODE in list(self.mode_bytes)
        self.out = self.names.index("out") if "out" in self.names else -1
        self.written = bytes([name in written for name in self.names]) if written else None
        if self.has_operands and self.count > STACK_ARGUMENTS:
            raise ValueError(f"an operator with operands has at most {STACK_ARGUMENTS} parameters")

    cdef inline bint bind(
        self, Arguments arguments, Py_ssize_t given, PyObject* keywords, PyObject** bound
    ) noexcept:
        """Fill `bound` with borrowed references. Return False to leave the call to Python."""
        cdef Py_ssize_t i, position
        if not self.regular or given > self.positional:
            return False
        for i in range(self.count):
            bound[i] = arguments[i] if i < given else NULL
        if keywords != NULL:
            for i in range(PyTuple_GET_SIZE(keywords)):
                position = self.position_of(PyTuple_GET_ITEM(keywords, i))
                if position < 0 or bound[position] != NULL:
                    return False
                bound[position] = arguments[given + i]
        for i in range(given, self.count):
            if bound[i] == NULL:
                bound[i] = PyTuple_GET_ITEM(<PyObject*>self.defaults, i)
                if bound[i] == <PyObject*>self.required:
                    return False
        return True

    cdef inline Py_ssize_t position_of(self, PyObject* name) noexcept:
        cdef Py_ssize_t i
        for i in range(self.positional_only, self.count):
            if PyTuple_GET_ITEM(<PyObject*>self.names, i) == name:
                return i
        for i in range(self.positional_only, self.count):  # The name was built at run time.
            if PyUnicode_Compare(PyTuple_GET_ITEM(<PyObject*>self.names, i), name) == 0:
                return i
        return -1

    cdef inline bint needs_coercion(self, Py_ssize_t i, PyObject* value) noexcept:
        return (
            self.modes[i] == OPERAND_MODE
            and Py_TYPE_OF(value) != ndarray_type
            and value != <PyObject*>None
        )

    cdef inline bint add_arguments(self, Words* words, Call* call, bint coerced) except -1:
        """Add a call's arguments to the key, and record where its operands are. Return False if
        they must be coerced first."""
        cdef Py_ssize_t i
        cdef PyObject* value
        cdef bint eager = False
        for i in range(self.count):
            value = call.arguments[i]
            if self.modes[i] == OPERAND_MODE:
                if Py_TYPE_OF(value) == ndarray_type:
                    record_ndarray(&call.operands[i], value)
                elif value == <PyObject*>None:
                    record(&call.operands[i], ABSENT_OPERAND, value, NULL)
                elif coerced:
                    read_operand(value, &call.operands[i])
                elif add_plain_operand(words, value, i == self.out, &eager, &call.operands[i]):
                    continue
                else:
                    return False
            if (
                self.modes[i] > VALUE_MODE
                or (self.modes[i] == VALUE_MODE and Py_TYPE_OF(value) == ndarray_type)
                or self.counting[i] == BY_LENGTH
                or not add_common(words, value)
            ):
                self.add_argument(words, None, i, <object>value)
        if self.written is not None:
            self.add_overlaps(words, None, call.arguments)
        self.add_sharing(words, call.arguments)
        return True

    cdef inline int64_t add_sharing(self, Words* words, Arguments arguments) except -1:
        if self.has_operands or not may_share(arguments, self.count):
            return 0
        cdef int64_t bits = find_sharing(arguments, self.count, self.written)
        if bits:
            words_add(words, FALSE_TAG | <uint64_t>bits << 8)
        return bits

    cdef tuple add_overlaps(self, Words* words, list held, Arguments arguments):
        if self.written is None:
            return ()
        cdef tuple overlaps = find_overlaps(arguments, self.names, self.written)
        if overlaps:
            add_value(words, held, overlaps, ALL_BY_VALUE, 0)
        return overlaps

    cdef object add_argument(self, Words* words, list held, Py_ssize_t i, value):
        cdef int mode = self.modes[i]
        cdef Counting counting = <Counting>self.counting[i]
        if mode == VALUE_MODE or mode == FUNCTION_MODE:
            counting = ALL_BY_VALUE
        if mode == OPERAND_MODE:  # `_coerce` deals with PyTorch's state.
            words.torch_state = -1
        if mode == SKIPPED_MODE:
            return None
        if mode == FUNCTION_MODE:
            value = self.functions[i](value)
        try:
            if mode == KEYWORDS_MODE:
                return add_keywords(words, held, value, counting)
            return add_value(words, held, value, counting, 0)
        except (OverflowError, TypeError) as error:
            if isinstance(error, Error):
                raise
            name = self.names[i]
            advice = "" if self.has_operands else f"; key={{{name!r}: ...}} says how it counts"
            raise unfit_for_key(f"{self.operator}: {name}", error, advice) from error


cdef Mode mode_of(parameter, modes) except *:
    if parameter.name not in modes:
        return KEYWORDS_MODE if parameter.kind == parameter.VAR_KEYWORD else AUTOMATIC_MODE
    mode = modes[parameter.name]
    if mode is None:
        return SKIPPED_MODE
    if mode is OPERAND:
        return OPERAND_MODE
    return VALUE_MODE if mode is BY_VALUE else FUNCTION_MODE
