# The runner of a network: the native kernels of many cache entries, in one call without the GIL.

cdef struct Address:
    Py_ssize_t block  # -1 where `offset` is the whole address.
    intptr_t offset

cdef struct SequenceStep:
    KernelFunction function  # NULL for a step that needs Python.
    const void* state
    long* countdown
    int count
    Address addresses[MAX_OPERANDS]


@cython.final
cdef class KernelSequence:
    """Has a step for each of `entries`, which is a CacheEntry or None. `arguments[i]` says where
    the arguments of that step's call are: each starts with a block's index and an offset in bytes.

    The caller vouches that the arguments there match the entry's key, and that no result shares an
    element with an input. It never changes, so any number of threads may run it.
    """

    cdef list held
    cdef SequenceStep* steps
    cdef Py_ssize_t block_count

    def __cinit__(self, entries, arguments):
        self.held = list(entries)
        self.steps = <SequenceStep*>malloc((len(self.held) + 1) * sizeof(SequenceStep))
        if self.steps == NULL:
            raise MemoryError()
        for i, entry in enumerate(self.held):
            self.steps[i].function = NULL
            if entry is not None and type(entry.runner) is NativeCall:
                self.fill(&self.steps[i], entry, entry.runner, arguments[i])

    def __dealloc__(self):
        free(self.steps)

    cdef int fill(self, SequenceStep* step, CacheEntry entry, NativeCall call, arguments) except -1:
        cdef Address* address
        if call.quantisation is not None:
            return 0
        step.count = call.input_count + 1
        for i in range(step.count):
            address = &step.addresses[i]
            address.block, address.offset = -1, call.sources[i].offset
            if call.sources[i].position >= 0:
                address.block, offset = arguments[call.sources[i].position][:2]
                address.offset += offset
                self.block_count = max(self.block_count, address.block + 1)
        step.function, step.state, step.countdown = call.function, call.state, &entry.countdown
        return 0

    @property
    def entries(self):
        return self.held.copy()

    def run(self, tuple blocks not None, Py_ssize_t start, Py_ssize_t stop):
        """Run steps on NumPy arrays, and return the index of the first that is left undone: it
        needs Python, its entry is due for review, or its kernel declined or had no memory."""
        cdef Py_ssize_t i
        if not 0 <= start <= stop <= len(self.held) or len(blocks) < self.block_count:
            raise ValueError("the steps or the blocks are out of range")
        cdef char** bases = <char**>malloc((self.block_count + 1) * sizeof(char*))
        if bases == NULL:
            raise MemoryError()
        try:
            for i in range(self.block_count):
                bases[i] = <char*>cnp.PyArray_DATA(<cnp.ndarray?>blocks[i])
            with nogil:
                while start < stop and run_step(&self.steps[start], bases):
                    start += 1
            raise_interrupt()
        finally:
            free(bases)
        return start


cdef inline bint run_step(SequenceStep* step, char** bases) noexcept nogil:
    if step.function == NULL:
        return False
    cdef long countdown = step.countdown[0]
    if countdown == 0:
        return False
    if countdown > 0:
        step.countdown[0] = countdown - 1
    return run_kernel(step, bases) == KERNEL_DONE


cdef inline int run_kernel(SequenceStep* step, char** bases) noexcept nogil:
    cdef void* pointers[MAX_OPERANDS + 1]
    cdef int i
    for i in range(step.count):
        pointers[i] = <void*>step.addresses[i].offset
        if step.addresses[i].block >= 0:
            pointers[i] = bases[step.addresses[i].block] + step.addresses[i].offset
    pointers[step.count] = NULL
    return step.function(step.state, pointers)


cdef struct Chain:
    SequenceStep* steps
    Py_ssize_t count, operand_count, scratch


@cython.final
cdef class KernelChain:
    """Some NativeCalls as one native kernel. `arguments` is as for a KernelSequence. Its blocks are
    the kernel's `operand_count` operands, and then `scratch` bytes that last for one call."""

    cdef KernelSequence sequence
    cdef Chain chain

    def __init__(self, calls, arguments, Py_ssize_t operand_count, Py_ssize_t scratch):
        entries = [CacheEntry() for _ in calls]
        for entry, call in zip(entries, calls):
            entry.countdown = -1
            entry.start(call)
        self.sequence = KernelSequence(entries, arguments)
        if not self.sequence.block_count <= operand_count + 1 <= MAX_OPERANDS:
            raise ValueError("the blocks are out of range")
        self.chain = Chain(self.sequence.steps, len(entries), operand_count, scratch)

    @property
    def function(self):
        return <uintptr_t>run_chain

    @property
    def state(self):
        return <uintptr_t>&self.chain


cdef int run_chain(const void* state, void** operands) noexcept nogil:
    cdef const Chain* chain = <const Chain*>state
    cdef char* bases[MAX_OPERANDS]
    cdef char* scratch = <char*>malloc(chain.scratch + CACHE_LINE)
    cdef int status = KERNEL_DONE if scratch != NULL else KERNEL_OUT_OF_MEMORY
    cdef Py_ssize_t i
    memcpy(bases, operands, chain.operand_count * sizeof(char*))
    bases[chain.operand_count] = scratch + CACHE_LINE - <uintptr_t>scratch % CACHE_LINE
    for i in range(chain.count):
        if status == KERNEL_DONE:
            status = run_kernel(&chain.steps[i], bases)
    free(scratch)
    return status


def bytes_of(cnp.ndarray array not None):
    """Return the bytes from the first element of an array to its last. No stride is negative."""
    cdef cnp.npy_intp layout[2]
    layout[0], layout[1] = array.itemsize if array.size else 0, 1
    for i in range(array.ndim if array.size else 0):
        layout[0] += (array.shape[i] - 1) * max(array.strides[i], 0)
    dtype = np.dtype(np.uint8)
    view = new_array(<PyObject*>dtype, 1, layout, array.data, cnp.PyArray_ISWRITEABLE(array))
    cnp.set_array_base(view, array)
    return view
