# A quick test that many objects are as they were. A model's modules have thousands of attributes,
# and between its calls they are all out of the cache.

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void*) noexcept nogil

cdef enum:
    LOOK_AHEAD = 8


@cython.final
cdef class Seal:
    """Remembers the classes of `objects`, and the keys and values of `tables` by identity."""

    cdef tuple objects, classes, tables, items, empty

    def __init__(self, objects, tables):
        self.objects = tuple(objects)
        self.classes = tuple([type(value) for value in self.objects])
        if not all([isinstance(table, dict) for table in tables]):
            raise TypeError("a seal takes dictionaries")
        self.tables = tuple([table for table in tables if table])
        self.empty = tuple([table for table in tables if not table])
        self.items = tuple([
            tuple(itertools.chain(*dict.items(table))) for table in self.tables
        ])

    def holds(self):
        cdef PyObject** objects = PySequence_Fast_ITEMS(self.objects)
        cdef PyObject** classes = PySequence_Fast_ITEMS(self.classes)
        cdef PyObject** empty = PySequence_Fast_ITEMS(self.empty)
        cdef PyObject** tables = PySequence_Fast_ITEMS(self.tables)
        cdef PyObject** items = PySequence_Fast_ITEMS(self.items)
        cdef Py_ssize_t i, count = len(self.tables)
        for i in range(len(self.objects)):
            if Py_TYPE_OF(objects[i]) != classes[i]:
                return False
        for i in range(len(self.empty)):
            prefetch(empty[min(i + LOOK_AHEAD, len(self.empty) - 1)])
            if PyDict_Size(<object>empty[i]):
                return False
        for i in range(count):
            prefetch(tables[min(i + LOOK_AHEAD, count - 1)])
            prefetch(items[min(i + LOOK_AHEAD, count - 1)])
            if not has_items(<object>tables[i], <tuple>items[i]):
                return False
        return True


cdef bint has_items(table, tuple items) except -1:
    cdef PyObject** expected = PySequence_Fast_ITEMS(items)
    cdef PyObject* key
    cdef PyObject* value
    cdef Py_ssize_t position = 0
    cdef bint same
    with cython.critical_section(table):
        same = 2 * PyDict_Size(table) == len(items)
        while same and PyDict_Next(table, &position, &key, &value):
            same = key == expected[0] and value == expected[1]
            expected += 2
    return same
