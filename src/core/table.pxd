# An open-addressed hash table from words to objects. It neither locks nor counts references: the
# Cache that owns it does both.

from cpython.object cimport PyObject
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from core.words cimport words_equal

cdef struct Slot:
    uint64_t hash
    const uint64_t* words  # Owned by `key`. NULL marks a free slot.
    PyObject* value
    PyObject* key
    uint32_t count
    bint used              # Since the eviction hand last passed.

cdef struct Table:
    Slot* slots
    size_t mask
    size_t size
    size_t hand


cdef inline Slot* table_find(
    Table* table, uint64_t hash, const uint64_t* words, Py_ssize_t count
) noexcept nogil:
    """Return the slot that holds these words, else the free slot where they belong."""
    cdef size_t i = hash & table.mask
    cdef Slot* slot
    while True:
        slot = table.slots + i
        if slot.words == NULL or (
            slot.hash == hash and slot.count == count and words_equal(slot.words, words, count)
        ):
            return slot
        i = (i + 1) & table.mask


cdef inline bint table_resize(Table* table, size_t capacity) noexcept nogil:
    """Move to `capacity` slots, a power of two. Return False if there is no memory for them."""
    cdef Slot* old = table.slots
    cdef size_t i, old_capacity = table.mask + 1 if old != NULL else 0
    cdef Slot* fresh = <Slot*>calloc(capacity, sizeof(Slot))
    if fresh == NULL:
        return False
    table.slots = fresh
    table.mask = capacity - 1
    for i in range(old_capacity):
        if old[i].words != NULL:
            table_find(table, old[i].hash, old[i].words, old[i].count)[0] = old[i]
    free(old)
    return True


cdef inline Slot table_remove(Table* table, Slot* slot) noexcept nogil:
    """Empty a slot and return what it held. Later slots move up, so no tombstone is needed."""
    cdef Slot removed = slot[0]
    cdef size_t hole = slot - table.slots, i = hole
    while True:
        i = (i + 1) & table.mask
        if table.slots[i].words == NULL:
            break
        if (i - table.slots[i].hash) & table.mask >= (i - hole) & table.mask:
            table.slots[hole] = table.slots[i]
            hole = i
    table.slots[hole].words = NULL
    table.size -= 1
    return removed


cdef inline Slot table_evict(Table* table) noexcept nogil:
    """Remove an entry that has not been used lately (the clock algorithm)."""
    cdef Slot* slot
    while True:
        # An odd stride visits every slot. A stride of one would leave long probe runs ahead of it.
        table.hand += 0x9E3779B1U
        slot = table.slots + (table.hand & table.mask)
        if slot.words != NULL:
            if not slot.used:
                return table_remove(table, slot)
            slot.used = False
