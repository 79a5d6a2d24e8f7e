# A hash table from words to objects. It neither locks nor counts references: its owner does both.
#
# Entries lie densely in the order of their arrival, with short keys inside them, and a small
# open-addressed index points to them. A program that repeats its sequence of problems thus reads
# memory in order, which keeps a hit cheap when the table has outgrown the processor's caches.

from cpython.object cimport PyObject
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

from core.words cimport words_equal, words_hash

cdef enum:
    INLINE_WORDS = 28  # Makes an entry 256 bytes. Two 4-D arrays need 20 words.

cdef struct Entry:
    PyObject* value
    PyObject* key
    const uint64_t* words  # Owned by `key`.
    uint32_t count
    bint used              # Since the eviction hand last passed.
    uint64_t head[INLINE_WORDS]

cdef struct Slot:
    uint32_t hash
    uint32_t entry  # One more than the entry's position; 0 marks a free slot.

cdef struct Table:
    Slot* slots
    Entry* entries
    uint32_t* hashes  # Of the entries.
    size_t mask
    size_t size
    size_t hand

# What an entry held, for its owner to release.
cdef struct Removed:
    PyObject* key
    PyObject* value


# Where a caller's last key was, and how far that was from the one before.
cdef struct Trail:
    size_t position, step


cdef inline bint entry_is(Entry* entry, const uint64_t* words, Py_ssize_t count) noexcept nogil:
    return entry.count == count and words_equal(
        entry.words if count > INLINE_WORDS else <const uint64_t*>entry.head, words, count
    )


cdef inline Entry* table_find(
    Table* table, uint32_t hash, const uint64_t* words, Py_ssize_t count
) noexcept nogil:
    cdef size_t i = hash & table.mask
    cdef Entry* entry
    while table.slots[i].entry:
        if table.slots[i].hash == hash:
            entry = table.entries + (table.slots[i].entry - 1)
            if entry_is(entry, words, count):
                return entry
        i = (i + 1) & table.mask
    return NULL


cdef inline Entry* table_follow(
    Table* table, Trail* trail, const uint64_t* words, Py_ssize_t count
) noexcept nogil:
    """Find words. A caller that keeps to one entry, or to each next one, is spared the hash."""
    cdef size_t position = trail.position + trail.step
    cdef Entry* entry
    if trail.step <= 1 and position < table.size:
        if entry_is(table.entries + position, words, count):
            trail.position = position
            return table.entries + position
    entry = table_find(table, words_hash(words, count), words, count)
    if entry == NULL:
        trail.step = 2  # Too long to follow.
    else:
        position = entry - table.entries
        trail[0] = Trail(position, position - trail.position)
    return entry


cdef inline size_t table_slot(Table* table, uint32_t hash, uint32_t entry) noexcept nogil:
    """Return the first slot along a hash's probes that holds `entry`."""
    cdef size_t i = hash & table.mask
    while table.slots[i].entry != entry:
        i = (i + 1) & table.mask
    return i


cdef inline bint table_grow(Table* table) noexcept nogil:
    """Double the room, keeping the index at most half full. Return False if memory is short."""
    cdef size_t i, room = table.mask + 1 if table.mask else 8
    cdef void* larger = NULL if room >> 31 else realloc(table.entries, room * sizeof(Entry))
    if larger == NULL:
        return False
    table.entries = <Entry*>larger
    larger = realloc(table.hashes, room * sizeof(uint32_t))
    if larger == NULL:
        return False
    table.hashes = <uint32_t*>larger
    larger = calloc(2 * room, sizeof(Slot))
    if larger == NULL:
        return False
    free(table.slots)
    table.slots = <Slot*>larger
    table.mask = 2 * room - 1
    for i in range(table.size):
        table.slots[table_slot(table, table.hashes[i], 0)] = Slot(table.hashes[i], i + 1)
    return True


cdef inline bint table_add(
    Table* table, uint32_t hash, const uint64_t* words, Py_ssize_t count, PyObject* key,
    PyObject* value,
) noexcept nogil:
    """Add words that are not in the table. Return False if memory is short."""
    if 2 * table.size > table.mask and not table_grow(table):
        return False
    cdef Entry* entry = table.entries + table.size
    entry.value, entry.key, entry.words, entry.count, entry.used = value, key, words, count, False
    memcpy(entry.head, words, min(count, <Py_ssize_t>INLINE_WORDS) * sizeof(uint64_t))
    table.hashes[table.size] = hash
    table.size += 1
    table.slots[table_slot(table, hash, 0)] = Slot(hash, table.size)
    return True


cdef inline Removed table_remove(Table* table, size_t position) noexcept nogil:
    """Remove an entry. The last one takes its place."""
    cdef Removed removed = Removed(table.entries[position].key, table.entries[position].value)
    cdef size_t hole = table_slot(table, table.hashes[position], position + 1)
    cdef size_t i = (hole + 1) & table.mask, last = table.size - 1
    while table.slots[i].entry:  # Later slots move up, so that no tombstone is needed.
        if (i - table.slots[i].hash) & table.mask >= (i - hole) & table.mask:
            table.slots[hole] = table.slots[i]
            hole = i
        i = (i + 1) & table.mask
    table.slots[hole].entry = 0
    if position != last:
        table.slots[table_slot(table, table.hashes[last], last + 1)].entry = position + 1
        table.entries[position] = table.entries[last]
        table.hashes[position] = table.hashes[last]
    table.size = last
    return removed


cdef inline size_t table_victim(Table* table) noexcept nogil:
    """Return the position of an entry that has not been used lately (the clock algorithm)."""
    while True:
        table.hand = table.hand + 1 if table.hand + 1 < table.size else 0
        if not table.entries[table.hand].used:
            return table.hand
        table.entries[table.hand].used = False
