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


cdef bint measure_extent(array, Extent* extent) except -1:
    """Return False for an array that has no memory, or none that strides describe."""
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
