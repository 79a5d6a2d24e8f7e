# What a cache entry runs. Any callable can serve, but a hit enters a Runner through C, with the
# operands' addresses that building the key recorded. A new kind of runner is a subclass in a file
# of its own, such as native_call.pxi.

cdef class Runner:
    """Takes one argument for each of the operator's parameters. Subclasses define `run`."""

    cdef Py_ssize_t arity  # `run` may read this many arguments.

    def __call__(self, *arguments):
        cdef Call call
        cdef Py_ssize_t i
        call.arguments, call.count = PySequence_Fast_ITEMS(arguments), len(arguments)
        if call.count < self.arity:
            raise TypeError(f"too few arguments: the runner takes {self.arity}")
        for i in range(min(self.arity, STACK_ARGUMENTS)):
            read_operand(call.arguments[i], &call.operands[i])
        return self.run(&call)

    cdef object run(self, Call* call):
        raise NotImplementedError


@cython.final
cdef class Forward(Runner):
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
        self.arity = max(self.positions, default=-1) + 1

    cdef object run(self, Call* call):
        cdef Arguments bound = call.arguments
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
        return steal(PyObject_Vectorcall(<PyObject*>self.function, bound, self.positional, names))


@cython.final
cdef class OnViews(Runner):
    """Lets a function of NumPy arrays take any host arrays at `positions`, the last of them `out`.
    A new result gets the kind of the first."""

    cdef object function
    cdef tuple positions

    def __init__(self, function, positions):
        self.function, self.positions = function, tuple(positions)
        self.arity = max(self.positions) + 1

    cdef object run(self, Call* call):
        cdef list views = [<object>call.arguments[i] for i in range(call.count)]
        first, out = views[self.positions[0]], views[self.positions[len(self.positions) - 1]]
        for position in self.positions:
            array = views[position]
            if array is None or type(array) is TensorSpec:
                continue
            views[position] = np.asarray(array) if cnp.PyArray_Check(array) else numpy_view(array)
        result = self.function(*views)
        if out is None:
            return like(first, np.asarray(result))
        if is_tensor(<PyObject*>out):
            mark_written(out)
        return out
