# The bounded, lock-protected table. References are dropped only after the lock is released, since
# dropping one can run any Python code.

cdef enum:
    FIRST_CAPACITY = 16


cdef inline void drop(Slot slot) noexcept:
    if slot.words != NULL:
        Py_XDECREF(slot.value)
        Py_XDECREF(slot.key)


cdef inline Key as_key(key):
    return key if type(key) is Key else key_of((key,), None, True)


@cython.no_gc_clear
cdef class KeyTable:
    """A thread-safe map that evicts entries not used lately once it holds `max_entries`."""

    cdef Table table
    cdef SpinLock lock
    cdef readonly size_t max_entries

    def __cinit__(self):
        self.max_entries = 1
        if not table_resize(&self.table, FIRST_CAPACITY):
            raise MemoryError()

    def __dealloc__(self):
        if self.table.slots != NULL:
            for i in range(self.table.mask + 1):
                drop(self.table.slots[i])
            free(self.table.slots)

    def __len__(self):
        return self.table.size

    @cython.final
    cdef inline PyObject* find(
        self, uint64_t hash, const uint64_t* words, Py_ssize_t count
    ) noexcept:
        """Return a new reference to the value, or NULL."""
        cdef PyObject* value = NULL
        self.lock.acquire()
        cdef Slot* slot = table_find(&self.table, hash, words, count)
        if slot.words != NULL:
            if not slot.used:
                slot.used = True
            value = slot.value
            Py_XINCREF(value)
        self.lock.release()
        return value

    def get(self, key, default=None):
        """Return the value under `key`, else `default`."""
        cdef Key wanted = as_key(key)
        cdef PyObject* value = self.find(wanted.hash, wanted.words, wanted.count)
        return default if value == NULL else steal(value)

    def put(self, key, value):
        """Set the value under `key`."""
        cdef Key entry = as_key(key)
        cdef Slot old
        cdef Slot* slot
        cdef bint room = True
        old.words = NULL
        self.lock.acquire()
        slot = table_find(&self.table, entry.hash, entry.words, entry.count)
        if slot.words != NULL:
            old = table_remove(&self.table, slot)
        elif self.table.size >= self.max_entries:
            old = table_evict(&self.table)
        elif 2 * self.table.size > self.table.mask:
            room = table_resize(&self.table, 2 * (self.table.mask + 1))
        if room:
            table_find(&self.table, entry.hash, entry.words, entry.count)[0] = Slot(
                entry.hash, entry.words, <PyObject*>value, <PyObject*>entry, entry.count, False
            )
            Py_XINCREF(<PyObject*>value)
            Py_XINCREF(<PyObject*>entry)
            self.table.size += 1
        self.lock.release()
        drop(old)
        if not room:
            raise MemoryError()

    def resize(self, size_t max_entries):
        """Change the bound, evicting what no longer fits."""
        cdef Slot old
        self.max_entries = max(max_entries, 1)
        while self.table.size > self.max_entries:
            old.words = NULL
            self.lock.acquire()
            if self.table.size > self.max_entries:
                old = table_evict(&self.table)
            self.lock.release()
            drop(old)

    def clear(self):
        """Remove every entry."""
        self.discard(0)

    def discard(self, uint64_t owner):
        """Remove the entries of one dispatcher, or all for 0."""
        cdef size_t i = 0, count = 0
        cdef Slot* slot
        self.lock.acquire()
        cdef Slot* removed = <Slot*>malloc((self.table.size + 1) * sizeof(Slot))
        while removed != NULL and i <= self.table.mask:
            slot = self.table.slots + i
            if slot.words != NULL and (owner == 0 or slot.words[0] == owner):
                removed[count] = table_remove(&self.table, slot)
                count += 1
            else:
                i += 1
        self.lock.release()
        if removed == NULL:
            raise MemoryError()
        for i in range(count):
            drop(removed[i])
        free(removed)

    def count(self, uint64_t owner):
        """Return the number of entries of one dispatcher."""
        cdef size_t i, count = 0
        self.lock.acquire()
        for i in range(self.table.mask + 1):
            count += self.table.slots[i].words != NULL and self.table.slots[i].words[0] == owner
        self.lock.release()
        return count
