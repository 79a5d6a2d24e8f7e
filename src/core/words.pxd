# A key under construction: 64-bit words, on the stack unless there are very many.

from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from core.capi cimport fold_product

cdef enum:
    STACK_WORDS = 192
    MAX_WORDS = 1 << 20

cdef struct Words:
    uint64_t* data
    Py_ssize_t count
    Py_ssize_t capacity
    int torch_state  # See add_tensor_with_state.
    uint64_t stack[STACK_WORDS]


cdef inline void words_open(Words* words) noexcept:
    words.data = words.stack
    words.count = words.torch_state = 0
    words.capacity = STACK_WORDS


cdef inline void words_close(Words* words) noexcept:
    if words.data != words.stack:
        free(words.data)


cdef inline int words_grow(Words* words, Py_ssize_t needed) except -1:
    if needed > MAX_WORDS:
        raise OverflowError("has too many items to be part of a key")
    cdef uint64_t* larger = <uint64_t*>malloc(2 * needed * sizeof(uint64_t))
    if larger == NULL:
        raise MemoryError()
    memcpy(larger, words.data, words.count * sizeof(uint64_t))
    words_close(words)
    words.data = larger
    words.capacity = min(2 * needed, <Py_ssize_t>MAX_WORDS)
    return 0


cdef inline uint64_t* words_extend(Words* words, Py_ssize_t count) except NULL:
    """Return room for `count` more words."""
    if words.count + count > words.capacity:
        words_grow(words, words.count + count)
    words.count += count
    return words.data + words.count - count


cdef inline int words_add(Words* words, uint64_t word) except -1:
    words_extend(words, 1)[0] = word
    return 0


cdef inline uint64_t words_hash(const uint64_t* data, Py_ssize_t count) noexcept nogil:
    # The products do not depend on each other, so the processor overlaps them. Each position has
    # its own constants, or a permutation of the words would collide.
    cdef uint64_t a = 0x9E3779B97F4A7C15ULL, b = 0xC2B2AE3D27D4EB4FULL, total = count
    cdef Py_ssize_t i = 0
    while i + 1 < count:
        total += fold_product(data[i] ^ a, data[i + 1] ^ b)
        a += 0xD6E8FEB86659FD93ULL
        b += 0xA24BAED4963EE407ULL
        i += 2
    if i < count:
        total += fold_product(data[i] ^ a, b)
    return fold_product(total, 0x9FB21C651E98DF25ULL)


cdef inline bint words_equal(const uint64_t* a, const uint64_t* b, Py_ssize_t count) noexcept nogil:
    cdef uint64_t difference = 0
    cdef Py_ssize_t i
    for i in range(count):
        difference |= a[i] ^ b[i]
    return difference == 0
