# C interfaces that the core uses. Those returning PyObject* leave error checks to the caller.

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport uint64_t

ctypedef PyObject* const* Arguments

cdef extern from "Python.h":
    """
    #define HEURCACHE_HAS_DICT(object) (Py_TYPE(object)->tp_dictoffset != 0)
    """
    object PyType_GenericAlloc(PyTypeObject*, Py_ssize_t)
    Py_ssize_t PyVectorcall_NARGS(size_t)
    PyObject* PyObject_Vectorcall(PyObject*, Arguments, size_t, PyObject*)
    PyObject** PySequence_Fast_ITEMS(object)
    Py_ssize_t PyTuple_GET_SIZE(PyObject*)
    Py_ssize_t Py_SIZE(PyObject*)
    PyObject* PyTuple_GET_ITEM(PyObject*, Py_ssize_t)
    PyObject* Py_TYPE_OF "(PyObject*)Py_TYPE"(PyObject*)
    int PyContextVar_Get(PyObject*, PyObject*, PyObject**) except -1
    long long PyLong_AsLongLongAndOverflow(PyObject*, int*)
    const char* PyUnicode_AsUTF8AndSize(PyObject*, Py_ssize_t*)
    int PyUnicode_Compare(PyObject*, PyObject*)
    object PyObject_GenericGetDict(object, void*)
    bint has_attribute_dict "HEURCACHE_HAS_DICT"(object)
    object steal "(PyObject*)"(PyObject*)

cdef extern from "core/native.h" namespace "heurcache" nogil:
    uint64_t fold_product(uint64_t, uint64_t)
    object get_descriptor(object descriptor, PyObject* instance)
    void enable_vectorcall(object instance, object base, void* field)

cdef extern from "core/sharing.h" namespace "heurcache" nogil:
    cdef struct Loan:
        PyObject* value

    const bint kReadersLock

    cppclass SharedLock:
        void begin_read(Loan*)
        void end_read(Loan*, PyObject*)
        void give_back(const Loan*)
        void begin_write()
        void end_write()
        void retire(PyObject*)

    cdef cppclass Counter:
        void add()
        uint64_t total()
        void reset()

    void share_widely(PyObject*)
