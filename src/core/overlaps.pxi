# Which arrays of a call share memory with one that it writes. An algorithm that is right on
# separate arrays may be wrong in place, so that is part of the problem.
#
# An overlap is ("x", "at", "out"), or ("x", "before" or "after", "out", distance in bytes). An
# array inside a container is named by its place among that argument's arrays: "xs[1]".

cdef enum:
    MAX_EXTENTS = 64
    MAX_SEARCH_DEPTH = 3

cdef struct Extent:
    PyObject* array
    intptr_t first, low, high  # Addresses: of the first element, and the bounds of all.
    bint dense
    int parameter, place  # The place is -1 for an argument that is itself an array.


def arrays_within(value):
    """Return the arrays of one argument, in the order in which overlaps number them."""
    cdef list found = []
    collect_arrays(value, found, 0)
    return found


cdef int collect_arrays(value, list found, int depth) except -1:
    cdef Category category = info_for(type(value)).category
    if category == NDARRAY or category == FOREIGN_ARRAY:
        found.append(value)
    elif (category == SEQUENCE or type(value) is dict) and depth < MAX_SEARCH_DEPTH:
        if len(value) <= LONG_SEQUENCE:
            for item in tuple(value if category == SEQUENCE else value.values()):
                collect_arrays(item, found, depth + 1)
    return 0


cdef inline void extend(Extent* extent, int64_t size, int64_t stride, int64_t* filled) noexcept:
    if stride < 0:
        extent.low += (size - 1) * stride
    else:
        extent.high += (size - 1) * stride
    filled[0] = <int64_t>(<uint64_t>filled[0] * size)
    extent.dense &= stride != 0 or size == 1


cdef bint measure_extent(array, Extent* extent, bint in_c=False) except -1:
    """Return False for an array that has no memory, or none that strides describe. `in_c` gives up
    on one that only Python could describe."""
    cdef DLTensor tensor
    cdef int64_t filled
    cdef int axis
    extent.array, extent.low, extent.dense = <PyObject*>array, 0, True
    if cnp.PyArray_Check(array):
        extent.first = <intptr_t>cnp.PyArray_DATA(<cnp.ndarray>array)
        extent.high = filled = cnp.PyArray_ITEMSIZE(<cnp.ndarray>array)
        for axis in range(cnp.PyArray_NDIM(<cnp.ndarray>array)):
            extend(
                extent,
                cnp.PyArray_DIM(<cnp.ndarray>array, axis),
                cnp.PyArray_STRIDE(<cnp.ndarray>array, axis),
                &filled,
            )
    elif describe_tensor(info_for(type(array)), array, &tensor):
        extent.first = <intptr_t>tensor.data + tensor.byte_offset
        extent.high = filled = (tensor.bits * tensor.lanes + 7) // 8
        for axis in range(tensor.ndim):
            extend(extent, tensor.shape[axis], tensor_stride(&tensor, axis), &filled)
    elif in_c:
        return False
    else:
        from heurcache.arrays import locate

        try:
            spec, address = locate(array)
        except ArgumentTypeError:
            return False
        extent.first = address
        extent.high = filled = spec.dtype.itemsize
        for size, stride in zip(spec.shape, spec.strides):
            extend(extent, size, stride, &filled)
    extent.dense &= extent.high - extent.low == filled
    extent.low += extent.first
    extent.high += extent.first
    return filled != 0 and extent.first != 0


cdef bint extents_overlap(Extent* a, Extent* b) except -1:
    if a.high <= b.low or b.high <= a.low:
        return False
    if a.first == b.first or (a.dense and b.dense):
        return True
    from heurcache.arrays import share  # Two columns of one matrix have nothing in common.

    return share(<object>a.array, <object>b.array)


cdef object extent_name(Extent* extent, tuple names):
    name = names[extent.parameter]
    return name if extent.place < 0 else f"{name}[{extent.place}]"


cdef tuple find_overlaps(Arguments arguments, tuple names, const char* written):
    """`written` has a flag for each parameter."""
    cdef Extent extents[MAX_EXTENTS]
    cdef Extent* a
    cdef Extent* b
    cdef int count = 0, i, j
    cdef Py_ssize_t start
    cdef list inner = None  # Keeps the arrays of containers alive.
    cdef tuple found = ()
    cdef Category category
    for i in range(len(names)):
        value = <object>arguments[i]
        if Py_TYPE_OF(arguments[i]) == ndarray_type:
            category = NDARRAY
        elif value is None or type(value) is int:
            continue
        else:
            category = info_for(type(value)).category
        if category == NDARRAY or category == FOREIGN_ARRAY:
            if count < MAX_EXTENTS and measure_extent(value, &extents[count]):
                extents[count].parameter, extents[count].place = i, -1
                count += 1
        elif category == SEQUENCE or type(value) is dict:
            inner = [] if inner is None else inner
            start = len(inner)
            collect_arrays(value, inner, 0)
            for j in range(len(inner) - start):
                if count < MAX_EXTENTS and measure_extent(inner[start + j], &extents[count]):
                    extents[count].parameter, extents[count].place = i, j
                    count += 1
    for j in range(1, count):
        for i in range(j):
            a, b = &extents[i], &extents[j]
            if (written[a.parameter] or written[b.parameter]) and extents_overlap(a, b):
                first, second = extent_name(a, names), extent_name(b, names)
                if a.first == b.first:
                    found += ((first, "at", second),)
                else:
                    side = "before" if a.first < b.first else "after"
                    found += ((first, side, second, llabs(a.first - b.first)),)
    return found


# Inputs that share memory, of which none is written, pose the same problem as separate ones. Only
# their key differs, by a word that says roughly how they lie, so that they are checked once.

cdef enum:
    MOST_SHARING = 8  # Arrays of a call that are compared.


cdef inline uint64_t owner_bits(PyObject* value) noexcept:
    """Return 0 for a value without arrays. Two values with no bit in common share no memory."""
    cdef PyObject* owner = value
    if Py_TYPE_OF(value) == ndarray_type:
        if cnp.PyArray_BASE(<cnp.ndarray>value) != NULL:
            owner = cnp.PyArray_BASE(<cnp.ndarray>value)
        if Py_TYPE_OF(owner) == ndarray_type and (
            cnp.PyArray_FLAGS(<cnp.ndarray>owner) & cnp.NPY_ARRAY_OWNDATA
        ):
            return 1ULL << (<uintptr_t>owner >> 5 & 63)
        return ~0ULL
    if Py_TYPE_OF(value) == <PyObject*>int or value == <PyObject*>None:
        return 0
    if Py_TYPE_OF(value) == <PyObject*>tuple and Py_SIZE(value):
        if Py_TYPE_OF(PyTuple_GET_ITEM(value, Py_SIZE(value) - 1)) == <PyObject*>int and (
            Py_TYPE_OF(PyTuple_GET_ITEM(value, 0)) == <PyObject*>int
        ):
            return 0  # A shape, most likely.
    return ~0ULL if has_extent(value) or is_short_sequence(value) else 0


cdef inline bint has_extent(PyObject* value) noexcept:
    cdef PyObject* kind = Py_TYPE_OF(value)
    return kind == tensor_type or kind == parameter_type or cnp.PyArray_Check(<object>value)


cdef inline bint is_short_sequence(PyObject* value) noexcept:
    cdef PyObject* kind = Py_TYPE_OF(value)
    return (kind == <PyObject*>tuple or kind == <PyObject*>list) and Py_SIZE(value) <= MOST_SHARING


cdef inline bint may_share(Arguments arguments, Py_ssize_t count) noexcept:
    cdef uint64_t seen = 0, bits
    cdef Py_ssize_t i
    for i in range(count):
        bits = owner_bits(arguments[i])
        if bits & seen or (bits == ~0ULL and is_short_sequence(arguments[i])):
            return True
        seen |= bits
    return False


cdef int64_t find_sharing(Arguments arguments, Py_ssize_t count, bytes written) except -1:
    """Return a bit for each pair of parameters and way in which their arrays' bounds meet."""
    cdef Extent extents[MOST_SHARING]
    cdef Extent* a
    cdef Extent* b
    cdef int found = 0, i, j, way
    cdef int64_t bits = 0
    for i in range(count):
        if written is not None and written[i]:
            continue
        if is_short_sequence(arguments[i]):
            for item in tuple(<object>arguments[i]):
                found += note_extent(item, i, extents, found)
        else:
            found += note_extent(<object>arguments[i], i, extents, found)
    for j in range(1, found):
        for i in range(j):
            a, b = &extents[i], &extents[j]
            if a.low < b.high and b.low < a.high:
                way = 0 if a.array == b.array else 1 + (a.first < b.first) + 2 * (a.first > b.first)
                bits |= 1LL << (4 * (b.parameter * (b.parameter + 1) // 2 + a.parameter) + way) % 55
    return bits


cdef inline bint note_extent(value, int parameter, Extent* extents, int found) except -1:
    if found == MOST_SHARING or not has_extent(<PyObject*>value):
        return False
    extents[found].parameter = parameter
    return measure_extent(value, &extents[found], True)
