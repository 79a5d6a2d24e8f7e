# The route of a built-in operator: a new shape is validated, planned and run with no Python.
#
# The operator's `shape` function (kernels/cpu/runtime/shapes.h) gives the kernels' view of the
# call. Each native kernel plans it, and the least estimate wins, once it is multiplied by what the
# family's measurements say of that cost model's error. opkit/routes.py supplies all that is fixed.

cdef enum:
    MAX_KERNELS = 64
    MAX_NEIGHBOURS = 96

# About what planning in Python costs. An algorithm that needs it must save as much.
cdef double PLANNING_SECONDS = 1e-3
# Beside a call this long, that cost is small, and Python knows every algorithm's cost model.
cdef double LONG_CALL_SECONDS = 0.01
# About what it costs to ask one more native kernel for its estimate.
cdef double ASKING_SECONDS = 6e-7
cdef double REREAD_SECONDS = 30


@cython.final
cdef class Surface:
    """One candidate's log time, or its cost model's log error, as tuning/predict.py fits it."""

    cdef double level
    cdef double slopes[kMaxShapedSizes]
    cdef double weights[MAX_NEIGHBOURS]
    cdef bint modelled

    def __init__(self, double level, slopes, weights, bint modelled):
        if len(slopes) > kMaxShapedSizes or len(weights) > MAX_NEIGHBOURS:
            raise ValueError("the model is too large")
        self.level, self.modelled = level, modelled
        for i, slope in enumerate(slopes):
            self.slopes[i] = slope
        for i, weight in enumerate(weights):
            self.weights[i] = weight

    cdef double seconds(self, Place* place, double estimate) noexcept:
        cdef double total = self.level
        cdef int i
        for i in range(place.dimensions):
            total += self.slopes[i] * place.point[i]
        for i in range(place.neighbours):
            total += self.weights[i] * place.nearness[i]
        return exp(min(total, 50.0)) * (estimate if self.modelled else 1)


# Where a problem lies among the measured ones.
cdef struct Place:
    int dimensions, neighbours
    double point[MAX_SIZES]
    double nearness[MAX_NEIGHBOURS]


@cython.final
cdef class PlannedKernel:
    cdef Kernel kernel


@cython.final
cdef class KernelSet:
    """The native kernels of one of the planner's families, of which a route may meet several.

    `planner` has a choice for each of `surfaces`, which are None for unmeasured kernels. The
    likeliest comes first, since a tiny call stops asking when that cannot pay. `others`
    are those of algorithms that need Python. `points` are the measured problems, and `reach` is the
    distance over which they inform each other. All holds while `records` keeps its length.
    """

    cdef Account account
    cdef object planner, records
    cdef ShapePlanner* native
    cdef tuple surfaces, others
    cdef const double[:, ::1] points
    cdef double reach, made
    cdef Py_ssize_t record_count
    cdef bint measures

    def __init__(
        self, Account account not None, records, measures, planner, surfaces, others, points, reach
    ):
        self.account, self.records, self.measures = account, records, measures
        self.planner, self.native = planner, <ShapePlanner*><uintptr_t>planner.address
        self.surfaces = tuple([None if each is None else <Surface?>each for each in surfaces])
        self.others = tuple(others)
        self.points, self.reach = points, reach
        self.record_count, self.made = len(records), now()
        if len(self.surfaces) > MAX_KERNELS or len(points) > MAX_NEIGHBOURS:
            raise ValueError("there are too many kernels or measured problems")

    cdef void locate(self, Sizes* sizes, Place* place) noexcept:
        cdef double distance, step
        cdef int i, axis
        place.dimensions = min(sizes.count, self.points.shape[1])
        place.neighbours = self.points.shape[0]
        if place.neighbours:
            place_sizes(sizes, place.point)
        for i in range(place.neighbours):
            distance = 0
            for axis in range(place.dimensions):
                step = place.point[axis] - self.points[i, axis]
                distance += step * step
            distance = sqrt(distance) / self.reach
            place.nearness[i] = (1 + distance) * exp(-distance)

    cdef PlannedKernel choose(self, Shaped* shaped, Sizes* sizes, double limit, uint64_t* tried):
        """Return the best kernel that is not among `tried`, and add it to those. Return None if
        Python should plan."""
        cdef PlannedKernel best = None, spare = None
        cdef Surface surface
        cdef Place place
        cdef double seconds, least = INFINITY
        cdef bint measured = False
        cdef int i, chosen = 0
        self.locate(sizes, &place)
        for i in range(len(self.surfaces)):
            surface = <Surface>self.surfaces[i]
            if tried[0] >> i & 1 or (measured and surface is None):
                continue
            if spare is None:
                spare = PlannedKernel.__new__(PlannedKernel)
            if not self.native.plan(self.native[0], shaped[0], i, spare.kernel):
                continue
            if spare.kernel.workspace > limit:
                continue
            seconds = spare.kernel.estimate
            if surface is not None:
                seconds = surface.seconds(&place, seconds)
            if seconds < least or (surface is not None and not measured):
                best, spare, least, chosen, measured = spare, best, seconds, i, surface is not None
            if least < (len(self.surfaces) - 1 - i) * ASKING_SECONDS:
                break
        if least > LONG_CALL_SECONDS:
            return None
        if least > PLANNING_SECONDS:
            for other in self.others:
                if (<Surface?>other).seconds(&place, 1) + PLANNING_SECONDS < least:
                    return None
        tried[0] |= 1ULL << chosen
        return best

    cdef bint buys_a_search(self) noexcept:
        """Return whether the family has earned a call to the planner, and pay for that call."""
        cdef Account account = self.account
        if not self.measures or account.experience < FEWEST_SIZES:
            return False
        if account.credit < account.price + PLANNING_SECONDS:
            return False
        account.credit -= PLANNING_SECONDS
        return True


class Unusual(Exception):
    """Raised by a route's native call for operands that only Python can handle."""


def raise_unusual(*arguments):
    raise Unusual


@cython.final
cdef class NativeRoute(Route):
    """Each of `operands` is None, a layer's own array, or (position, itemsize). The last is `out`,
    and a result has `dtype`. `packed` is the place of weights that kernels may pack, or -1, and
    `share(format, array)` returns the one array that the layer keeps for that format.

    `kernels_for(dispatcher, arguments, views)` returns the KernelSet for a call, given what the
    `shape` function has made of it.
    """

    cdef object planner, dtype, share, kernels_for
    cdef ShapePlanner* native
    cdef tuple operands
    cdef int count, packed
    cdef Py_ssize_t positions[kMaxShapedOperands]
    cdef Py_ssize_t itemsizes[kMaxShapedOperands]
    cdef double limit
    cdef dict kernel_sets  # By traits.
    cdef dict packed_forms

    def __init__(self, planner, operands, dtype, limit, kernels_for, int packed, share):
        super().__init__(Account())  # Calls pay into those of the KernelSets.
        if not 0 < len(operands) <= kMaxShapedOperands:
            raise ValueError(f"a route takes 1 to {kMaxShapedOperands} operands")
        self.planner, self.native = planner, <ShapePlanner*><uintptr_t>planner.address
        self.operands, self.count = tuple(operands), len(operands)
        self.dtype, self.packed, self.kernels_for = dtype, packed, kernels_for
        self.share = share
        self.limit = INFINITY if limit is None else limit
        self.kernel_sets, self.packed_forms = {}, {}
        for i, operand in enumerate(operands):
            self.positions[i] = -1
            if type(operand) is tuple:
                self.positions[i], self.itemsizes[i] = operand
            elif operand is not None:
                self.itemsizes[i] = (<cnp.ndarray?>operand).itemsize

    cdef object serve(self, Call* call, Sizes* sizes, Guess guess):
        if guess is None or guess.owned is None:
            return self.plan_and_run(call, guess, 0)
        runner, account = <tuple>guess.owned
        try:
            return self.run(call, runner, account, guess)
        except Exception as error:
            failure = error
        return self.recover(call, sizes, guess, failure)

    cdef object recover(self, Call* call, Sizes* sizes, Guess guess, error):
        return self.fall_back(call, 1ULL << guess.option, error)

    cdef object fall_back(self, Call* call, uint64_t tried, error):
        propagate(error)
        if isinstance(error, Decline):
            return self.plan_and_run(call, None, tried)
        if isinstance(error, (Unusual, MemoryError)):
            return to_python(call)
        raise error

    cdef object run(self, Call* call, NativeCall runner, Account account, Guess guess):
        cdef double start = now()
        result = runner.run(call)
        cdef double seconds = now() - start
        account.pay(seconds, 1 if guess is None else guess.unpaid, guess is None)
        if guess is not None:
            guess.note(seconds)
        return result

    cdef object plan_and_run(self, Call* call, Guess guess, uint64_t tried):
        cdef Layout given[kMaxShapedOperands]
        cdef Shaped shaped
        cdef Sizes sizes
        cdef int i
        cdef uint64_t earlier = tried
        if not self.read(call, given) or not self.native.shape(self.native[0], given, shaped):
            return to_python(call)
        sizes_open(&sizes)
        for i in range(shaped.size_count):
            sizes_add(&sizes, shaped.sizes[i])
        cdef KernelSet kernels = self.kernels_of(call, &shaped)
        if sizes.hash in kernels.account.ranked or (kernels.surfaces and kernels.buys_a_search()):
            return to_python(call)
        cdef PlannedKernel planned = kernels.choose(&shaped, &sizes, self.limit, &tried)
        if planned is None:
            return to_python(call)
        try:
            runner = self.bind(planned, given, &shaped)
            if guess is not None:
                i = int(tried ^ earlier).bit_length() - 1
                with cython.critical_section(guess):
                    if guess.owned is None:
                        guess.owned, guess.option = (runner, kernels.account), i
                        guess.runner = <PyObject*>runner
            return self.run(call, runner, kernels.account, guess)
        except Exception as error:
            failure = error
        return self.fall_back(call, tried, failure)

    cdef bint read(self, Call* call, Layout* given) except -1:
        """Describe each operand as it was passed. Return False if a kernel cannot take one."""
        cdef Operand* operand
        cdef PyObject* array
        cdef DLTensor tensor
        cdef Layout* layout
        cdef int i, axis, ndim
        cdef bint is_numpy
        cdef int64_t stride
        for i in range(self.count):
            layout, array, is_numpy = &given[i], <PyObject*>self.operands[i], True
            if self.positions[i] >= 0:
                operand = &call.operands[self.positions[i]]
                if operand.kind in (DEVICE_OPERAND, OTHER_OPERAND):
                    return False
                array, is_numpy = operand.array, operand.kind != TENSOR_OPERAND
            layout.ndim = 0
            if array == <PyObject*>None:
                continue
            if not is_numpy and not describe_tensor(tensor_info, <object>array, &tensor):
                return False
            ndim = cnp.PyArray_NDIM(<cnp.ndarray>array) if is_numpy else tensor.ndim
            if ndim > kMaxDims or (ndim == 0 and i == self.count - 1):
                return False
            layout.ndim = ndim
            for axis in range(ndim):
                if is_numpy:
                    layout.shape[axis] = cnp.PyArray_DIMS(<cnp.ndarray>array)[axis]
                    stride = cnp.PyArray_STRIDES(<cnp.ndarray>array)[axis]
                else:
                    layout.shape[axis], stride = tensor.shape[axis], tensor_stride(&tensor, axis)
                if stride % self.itemsizes[i]:
                    return False
                layout.strides[axis] = stride // self.itemsizes[i]
        return True

    cdef KernelSet kernels_of(self, Call* call, Shaped* shaped):
        cdef KernelSet kernels = self.kernel_sets.get(shaped.traits)
        if (
            kernels is None
            or len(kernels.records) != kernels.record_count
            or now() - kernels.made > REREAD_SECONDS
        ):
            dispatcher = <Dispatcher>call.dispatcher
            arguments = for_hook(dispatcher, call.arguments, call.coerced)
            kernels = self.kernels_for(dispatcher, arguments, self.views(shaped))
            self.kernel_sets[shaped.traits] = kernels
        return kernels

    cdef tuple views(self, Shaped* shaped):
        """Return the operands' axes and offsets, the result's axes, and the sizes."""
        operands = [(*axes_of(&shaped.operands[i]), shaped.offsets[i]) for i in range(self.count)]
        sizes = [shaped.sizes[i] for i in range(shaped.size_count)]
        return operands, axes_of(&shaped.result), sizes

    cdef NativeCall bind(self, PlannedKernel planned, Layout* given, Shaped* shaped):
        cdef NativeCall runner = NativeCall.__new__(NativeCall)
        cdef Source* source
        cdef Layout* layout
        cdef int64_t size = 0, reach, count, itemsize
        cdef int i, axis
        runner.kernel, runner.slow = (planned, self.operands, self.packed_forms), raise_unusual
        runner.function, runner.state = <KernelFunction>planned.kernel.run, planned.kernel.state
        runner.input_count = self.count - 1
        for i in range(self.count):
            source, itemsize = &runner.sources[i], self.itemsizes[i]
            source.position, source.offset = self.positions[i], shaped.offsets[i] * itemsize
            layout = &shaped.result if i == self.count - 1 else &given[i]
            source.high = count = itemsize
            for axis in range(layout.ndim):
                reach = (layout.shape[axis] - 1) * layout.strides[axis] * itemsize
                source.low += min(reach, 0)
                source.high += max(reach, 0)
                count *= layout.shape[axis]
            size += count
            if source.position < 0 and self.operands[i] is not None:
                source.offset += <intptr_t>cnp.PyArray_DATA(<cnp.ndarray>self.operands[i])
                if i == self.packed and planned.kernel.pack != NULL:
                    source.offset = self.pack(planned, <void*>source.offset)
        runner.releases_gil = size >= RELEASES_GIL_FROM
        runner.allocator = Allocator.__new__(Allocator)
        runner.allocator.open(self.dtype, layout.ndim, count)
        for axis in range(layout.ndim):
            runner.allocator.layout[axis] = layout.shape[axis]
            runner.allocator.layout[layout.ndim + axis] = layout.strides[axis] * itemsize
        return runner

    cdef intptr_t pack(self, PlannedKernel planned, void* weights) except 0:
        """Return the address of the layer's weights in the kernel's format."""
        cdef bytes name = planned.kernel.packed_format
        cdef void* operands[3]
        cdef int status
        cdef cnp.ndarray block = self.packed_forms.get(name)
        if block is None:
            block = np.empty(planned.kernel.packed_bytes + CACHE_LINE, np.uint8)
            skipped = first_cache_line(block) - <char*>cnp.PyArray_DATA(block)
            block = block[skipped : skipped + planned.kernel.packed_bytes]
            operands[0], operands[1], operands[2] = weights, cnp.PyArray_DATA(block), NULL
            with nogil:
                status = planned.kernel.pack(planned.kernel.state, operands)
            raise_interrupt()
            if status != KERNEL_DONE:
                raise Unusual
            block = self.packed_forms.setdefault(name, self.share(name.decode(), block))
        return <intptr_t>cnp.PyArray_DATA(block)


cdef tuple axes_of(Layout* layout):
    shape = tuple([layout.shape[i] for i in range(layout.ndim)])
    return shape, tuple([layout.strides[i] for i in range(layout.ndim)])
