# A key's family: its words with the sizes taken out. Problems of one family differ only in size.

cdef enum:
    MAX_SIZES = 64
    LONGEST_STEP = 4096  # Longer gaps between neighbouring elements are not told apart.

cdef struct Sizes:
    int count
    uint64_t hash  # Of all the values.
    uint64_t shapes  # A hash of those that are not numbers given as arguments.
    double values[MAX_SIZES]


cdef inline uint64_t mixed(uint64_t hash, uint64_t word) noexcept:
    return fold_product(hash ^ word ^ 0x9E3779B97F4A7C15ULL, 0x9FB21C651E98DF25ULL)


cdef inline void sizes_open(Sizes* sizes) noexcept:
    sizes.count = sizes.hash = sizes.shapes = 0


cdef inline bint sizes_add(Sizes* sizes, double value) noexcept:
    cdef uint64_t bits
    if sizes.count == MAX_SIZES:
        return False
    sizes.values[sizes.count] = value
    sizes.count += 1
    memcpy(&bits, &value, 8)
    sizes.hash = mixed(sizes.hash, bits)
    return True


cdef int read_sizes(values, Sizes* sizes) except -1:
    sizes_open(sizes)
    for value in values:
        if not sizes_add(sizes, value):
            raise ValueError(f"a family has at most {MAX_SIZES} sizes")
    return 0


cdef uint64_t layout_word(const int64_t* axes, int ndim) noexcept:
    """Sum up an array's strides in a way that its sizes do not change. `axes` has each one's size
    and then its stride."""
    cdef uint64_t order = 0, single = 0, flags = 0, odd = 0
    cdef int64_t step, size, least = LONGEST_STEP, count = 1, reach = 0, inner
    cdef int i, j
    for i in range(ndim):
        size, step = axes[2 * i], axes[2 * i + 1]
        order *= ndim
        flags |= size == 0
        single |= <uint64_t>(size == 1) << i
        if size > 1:
            if step <= 0:  # Which axes are reversed, and which are broadcast.
                odd = mixed(odd, 2 * i + (step == 0))
            least = min(least, llabs(step))
            count = <int64_t>(<uint64_t>count * size)
            reach = <int64_t>(<uint64_t>reach + <uint64_t>(size - 1) * llabs(step))
            for j in range(i + 1, ndim):
                order += axes[2 * j] > 1 and llabs(axes[2 * j + 1]) > llabs(step)
    flags |= (<uint64_t>reach != (<uint64_t>count - 1) * least) << 3  # There are gaps.
    for i in range(ndim):
        size, step, inner = axes[2 * i], llabs(axes[2 * i + 1]), 0
        for j in range(ndim):
            if j != i and axes[2 * j] > 1 and llabs(axes[2 * j + 1]) <= step:
                inner = <int64_t>(<uint64_t>inner + <uint64_t>(axes[2 * j] - 1) * llabs(axes[2 * j + 1]))
        flags |= (size > 1 and 0 < step <= inner) << 1  # Its steps overlap, as sliding windows do.
    if order:  # Which order that is depends on the axes that it leaves out.
        order = fold_product(order ^ single << 32, 0x9FB21C651E98DF25ULL)
    return (order ^ odd) << 20 | least << 4 | flags


cdef bint split_key(
    const uint64_t* words, Py_ssize_t count, bint numbers, Words* family, Sizes* sizes
) except -1:
    """Divide the words of a key under settings. With `numbers`, ints and floats are sizes too.
    Return False if there are too many sizes."""
    cdef Py_ssize_t i = 1, length, axis, ndim
    cdef uint64_t word, tag
    cdef double value
    sizes_open(sizes)
    words_add(family, words[0])
    while i < count - 1:
        word, tag, length = words[i], words[i] & 0xFF, 1
        if tag == ARRAY_TAG or tag == SIZED_TAG:
            ndim = word >> 8 & 0xFFFF
            words_add(family, word)
            i += 1
            if tag == ARRAY_TAG:
                if word & HAS_TOKEN:
                    words_add(family, words[i])
                    i += 1
                words_add(family, layout_word(<const int64_t*>words + i, ndim))
                length = 2
            for axis in range(ndim):
                if not sizes_add(sizes, <int64_t>words[i]):
                    return False
                sizes.shapes = sizes.shapes * 1000003 + words[i]
                i += length
            continue
        if tag == STR_TAG:
            length += ((word >> 8) + 7) // 8
        elif tag in (FLOAT_TAG, SEQUENCE_TAG, OBJECT_TAG, TYPED_TAG, OPAQUE_TAG):
            length = 2
        value = INFINITY
        if tag == INT_TAG:
            value = <int64_t>word >> 8
        elif tag == FLOAT_TAG:
            memcpy(&value, words + i + 1, 8)
        if numbers and isfinite(value):
            words_add(family, tag)
            if not sizes_add(sizes, value):
                return False
        else:
            memcpy(words_extend(family, length), words + i, 8 * length)
        i += length
    words_add(family, words[count - 1])
    return True
