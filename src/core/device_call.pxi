# Launches on a GPU. The driver's functions come as addresses, so nothing here links with CUDA.

cdef enum:
    BUFFERS = 6  # The pointers of `Buffers` in work.cuh.
    MAX_PARAMETER_WORDS = 128
    # A call's addresses are those of its operands, and at the end those that work.py names.
    SPECIAL_ADDRESSES = 4
    ADDRESSES = MAX_OPERANDS + SPECIAL_ADDRESSES
    WORKSPACE_ADDRESS = ADDRESSES - 2
    RESIDENT_ADDRESS = ADDRESSES - 1
    CU_LAUNCH_PARAM_BUFFER_POINTER = 1
    CU_LAUNCH_PARAM_BUFFER_SIZE = 2

ctypedef int (*LaunchKernel)(
    void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**
) noexcept nogil
ctypedef int (*ReadContext)(void**) noexcept nogil
ctypedef int (*PushContext)(void*) noexcept nogil
ctypedef int (*IsCapturing)(void*, int*) noexcept nogil

cdef struct Launch:
    void* function
    unsigned grid[2]
    unsigned block[2]
    unsigned shared_bytes
    int slots[BUFFERS]
    intptr_t offsets[BUFFERS]
    const char* work
    size_t work_bytes


@cython.final
cdef class Launches:
    """Queues kernels on any stream of one device, and leaves the thread's context as it was.

    Each of `launches` is (function, grid, block, shared bytes, buffers, work). A buffer is a slot
    among a call's addresses and an offset from that; `work` is the bytes of the other parameter.
    """

    cdef object driver, held
    cdef void* context
    cdef LaunchKernel launch_kernel
    cdef ReadContext get_context, pop_context
    cdef PushContext push_context
    cdef IsCapturing is_capturing
    cdef Launch* launches
    cdef Py_ssize_t count

    def __cinit__(self, driver, uintptr_t context, launches):
        cdef Launch* launch
        cdef bytes work
        self.driver, self.context, self.held = driver, <void*>context, tuple(map(tuple, launches))
        self.launch_kernel = <LaunchKernel><uintptr_t>driver.address("cuLaunchKernel")
        self.get_context = <ReadContext><uintptr_t>driver.address("cuCtxGetCurrent")
        self.push_context = <PushContext><uintptr_t>driver.address("cuCtxPushCurrent_v2")
        self.pop_context = <ReadContext><uintptr_t>driver.address("cuCtxPopCurrent_v2")
        self.is_capturing = <IsCapturing><uintptr_t>driver.address("cuStreamIsCapturing")
        self.launches = <Launch*>calloc(len(self.held) + 1, sizeof(Launch))
        if self.launches == NULL:
            raise MemoryError()
        for function, grid, block, shared_bytes, buffers, work in self.held:
            if len(buffers) != BUFFERS or len(work) > 8 * (MAX_PARAMETER_WORDS - BUFFERS):
                raise ValueError("a launch's parameters do not fit")
            launch = &self.launches[self.count]
            launch.function, launch.shared_bytes = <void*><uintptr_t>function, shared_bytes
            launch.grid[0], launch.grid[1] = grid
            launch.block[0], launch.block[1] = block
            launch.work, launch.work_bytes = work, len(work)
            for i, (slot, offset) in enumerate(buffers):
                launch.slots[i], launch.offsets[i] = slot % <object>ADDRESSES, offset
            self.count += 1

    def __dealloc__(self):
        free(self.launches)

    def __call__(self, addresses, uintptr_t stream):
        cdef intptr_t spread[ADDRESSES]
        cdef Py_ssize_t i, operands = len(addresses) - SPECIAL_ADDRESSES
        if not 0 <= operands <= MAX_OPERANDS:
            raise ValueError("the wrong number of addresses")
        for i in range(operands):
            spread[i] = addresses[i]
        for i in range(SPECIAL_ADDRESSES):
            spread[MAX_OPERANDS + i] = addresses[operands + i]
        self.queue(spread, <void*>stream)

    cdef int queue(self, const intptr_t* addresses, void* stream) except -1:
        cdef int status
        with nogil:  # A launch waits if the driver's queue is full.
            status = self.queue_in_context(addresses, stream)
        if status:
            self.driver.fail("cuLaunchKernel", status)
        return 0

    cdef int queue_in_context(self, const intptr_t* addresses, void* stream) noexcept nogil:
        cdef void* current = NULL
        cdef Py_ssize_t i
        cdef int status = self.get_context(&current)
        cdef bint switches = current != self.context
        if switches and not status:
            status = self.push_context(self.context)
        if status:
            return status
        for i in range(self.count):
            status = self.start(&self.launches[i], addresses, stream)
            if status:
                break
        if switches:
            self.pop_context(&current)
        return status

    cdef inline int start(self, Launch* launch, const intptr_t* at, void* stream) noexcept nogil:
        cdef int64_t parameters[MAX_PARAMETER_WORDS]
        cdef size_t size = 8 * BUFFERS + launch.work_bytes
        cdef void* extra[5]
        cdef int i
        for i in range(BUFFERS):
            parameters[i] = at[launch.slots[i]] + launch.offsets[i]
        memcpy(parameters + BUFFERS, launch.work, launch.work_bytes)
        extra[0], extra[1] = <void*><uintptr_t>CU_LAUNCH_PARAM_BUFFER_POINTER, <void*>parameters
        extra[2], extra[3] = <void*><uintptr_t>CU_LAUNCH_PARAM_BUFFER_SIZE, <void*>&size
        extra[4] = NULL
        return self.launch_kernel(
            launch.function, launch.grid[0], launch.grid[1], 1, launch.block[0], launch.block[1], 1,
            launch.shared_bytes, stream, NULL, extra,
        )

    cdef inline bint may_be_capturing(self, void* stream) noexcept:
        cdef int capturing = 0
        return stream != NULL and (self.is_capturing(stream, &capturing) or capturing)


cdef struct Overlap:
    # An input overlaps `out` if its address less out's lies strictly between the first two.
    intptr_t least, most, harmless


@cython.final
cdef class DeviceCall(Runner):
    """Runs `Launches` on the arrays of one library, on that library's current stream.

    Each of `operands` is the position of an argument, or else an array or None that stays the same.
    The last is `out`, for which `allocate` stands in. `overlaps` holds an `Overlap` for some inputs,
    each after its place. `resident.address` is where a layer's packed weights are, once it is not 0.

    A call goes to `slow` if `out` overlaps an input, or if weights have yet to be packed or must be
    kept for a graph.
    """

    cdef Launches launches
    cdef object library, address_of, current_stream, allocate, resident, slow, workspace, limit
    cdef tuple operands
    cdef int count
    cdef Py_ssize_t positions[MAX_OPERANDS]
    cdef Overlap overlaps[MAX_OPERANDS]

    def __init__(
        self, Launches launches not None, operands, overlaps, library, allocate, slow, *,
        resident, workspace, limit,
    ):
        if not 0 < len(operands) <= MAX_OPERANDS or type(operands[len(operands) - 1]) is not int:
            raise ValueError(f"a call takes 1 to {MAX_OPERANDS} operands, the last by position")
        self.launches, self.operands, self.count = launches, tuple(operands), len(operands)
        self.library, self.allocate, self.slow = library, allocate, slow
        self.address_of, self.current_stream = library.address, library.current_stream
        self.resident, self.workspace, self.limit = resident, workspace, limit
        for i, operand in enumerate(operands):
            self.positions[i] = operand if type(operand) is int else -1
            self.arity = max(self.arity, self.positions[i] + 1)
        for i, least, most, harmless in overlaps:
            self.overlaps[i] = Overlap(least, most, least if harmless is None else harmless)

    cdef object run(self, Call* call):
        cdef intptr_t addresses[ADDRESSES]
        cdef int i, last = self.count - 1
        cdef Operand* target = &call.operands[self.positions[last]]
        cdef void* stream = <void*><uintptr_t>self.current_stream()
        for i in range(self.count):
            addresses[i] = self.locate(call, i)
        for i in range(MAX_OPERANDS, ADDRESSES):
            addresses[i] = 0
        if self.resident is not None and not self.launches.may_be_capturing(stream):
            addresses[RESIDENT_ADDRESS] = self.resident.address
        if (
            (self.resident is not None and addresses[RESIDENT_ADDRESS] == 0)
            or (target.kind != ABSENT_OPERAND and self.overlap(addresses))
            or self.launches.driver.forked
        ):
            return steal(PyObject_Vectorcall(<PyObject*>self.slow, call.arguments, call.count, NULL))

        out = <object>call.arguments[self.positions[last]]
        if target.kind == ABSENT_OPERAND:
            out = self.allocate()
            addresses[last] = self.address_of(out)
        elif target.kind == DEVICE_OPERAND:
            mark_written(out)
        else:
            self.library.mark_written(out)
        if not self.workspace:
            self.launches.queue(addresses, stream)
            return out
        borrowed, addresses[WORKSPACE_ADDRESS] = self.library.borrow(self.workspace)
        try:
            self.launches.queue(addresses, stream)
        finally:
            self.library.give_back(borrowed, self.limit)
        return out

    cdef inline intptr_t locate(self, Call* call, int i) except -1:
        cdef Py_ssize_t position = self.positions[i]
        if position >= 0 and call.operands[position].kind == DEVICE_OPERAND:
            return <intptr_t>call.operands[position].data
        array = self.operands[i] if position < 0 else <object>call.arguments[position]
        return 0 if array is None else self.address_of(array)

    cdef inline bint overlap(self, const intptr_t* addresses) noexcept:
        cdef intptr_t distance
        cdef int i
        for i in range(self.count - 1):
            distance = addresses[i] - addresses[self.count - 1]
            if self.overlaps[i].least < distance < self.overlaps[i].most:
                if distance != self.overlaps[i].harmless:
                    return True
        return False
