# The bounded, lock-protected table. References are dropped only after the lock is released, since
# dropping one can run any Python code.

cdef inline void drop(Removed removed) noexcept:
    Py_XDECREF(removed.value)
    Py_XDECREF(removed.key)


@cython.no_gc_clear
cdef class KeyTable:
    """A thread-safe map that evicts entries not used lately once it holds `max_entries`."""

    cdef Table table
    cdef SharedLock lock
    cdef readonly size_t max_entries

    def __cinit__(self):
        self.max_entries = 1
        if not table_grow(&self.table):
            raise MemoryError()

    def __dealloc__(self):
        for i in range(self.table.size):
            drop(Removed(self.table.entries[i].key, self.table.entries[i].value))
        free(self.table.slots)
        free(self.table.entries)
        free(self.table.hashes)

    def __len__(self):
        return self.table.size

    @cython.final
    cdef inline void borrow(
        self, const uint64_t* words, Py_ssize_t count, Loan* loan, Trail* trail
    ) noexcept:
        """Fill `loan`. Unless its value is NULL, it must go to `lock.give_back`."""
        cdef Entry* entry
        self.lock.begin_read(loan)
        if trail == NULL or kReadersLock:  # Without a GIL, threads would contend for a trail.
            entry = table_find(&self.table, words_hash(words, count), words, count)
        else:
            entry = table_follow(&self.table, trail, words, count)
        if entry != NULL and not entry.used:
            entry.used = True
        self.lock.end_read(loan, <PyObject*>NULL if entry == NULL else entry.value)

    @cython.final
    cdef Removed remove(self, size_t position) noexcept:
        self.lock.retire(self.table.entries[position].value)
        return table_remove(&self.table, position)

    def get(self, key, default=None):
        """Return the value under `key`, else `default`."""
        cdef Key wanted = as_key(key)
        cdef Loan loan
        self.borrow(wanted.words, wanted.count, &loan, NULL)
        if loan.value == NULL:
            return default
        value = <object>loan.value
        self.lock.give_back(&loan)
        return value

    def put(self, key, value):
        """Set the value under `key`."""
        cdef Key given = as_key(key)
        cdef Removed old = Removed(NULL, NULL)
        cdef bint stored = True
        self.lock.begin_write()
        cdef Entry* entry = table_find(&self.table, given.hash, given.words, given.count)
        if entry != NULL:
            self.lock.retire(entry.value)
            old = Removed(entry.key, entry.value)
            entry.key, entry.words, entry.value = <PyObject*>given, given.words, <PyObject*>value
        else:
            if self.table.size >= self.max_entries:
                old = self.remove(table_victim(&self.table))
            stored = table_add(
                &self.table, given.hash, given.words, given.count, <PyObject*>given,
                <PyObject*>value,
            )
        if stored:
            Py_XINCREF(<PyObject*>value)
            Py_XINCREF(<PyObject*>given)
        self.lock.end_write()
        drop(old)
        if not stored:
            raise MemoryError()

    def _resize(self, size_t max_entries):
        """Change the bound, evicting what no longer fits."""
        cdef Removed old
        self.max_entries = max(max_entries, 1)
        while self.table.size > self.max_entries:
            old = Removed(NULL, NULL)
            self.lock.begin_write()
            if self.table.size > self.max_entries:
                old = self.remove(table_victim(&self.table))
            self.lock.end_write()
            drop(old)

    def clear(self):
        """Remove every entry."""
        self._discard(0)

    def _discard(self, uint64_t owner):
        """Remove the entries of one dispatcher, or all for 0."""
        cdef size_t i, count = 0
        self.lock.begin_write()
        cdef Removed* removed = <Removed*>malloc((self.table.size + 1) * sizeof(Removed))
        i = self.table.size if removed != NULL else 0
        while i:
            i -= 1
            if owner == 0 or self.table.entries[i].head[0] == owner:
                removed[count] = self.remove(i)
                count += 1
        self.lock.end_write()
        if removed == NULL:
            raise MemoryError()
        for i in range(count):
            drop(removed[i])
        free(removed)

    def _count(self, uint64_t owner):
        """Return the number of entries of one dispatcher."""
        cdef size_t i, count = 0
        cdef Loan loan
        self.lock.begin_read(&loan)
        for i in range(self.table.size):
            count += self.table.entries[i].head[0] == owner
        self.lock.end_read(&loan, NULL)
        return count
