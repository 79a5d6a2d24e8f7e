"""The warm path: bind the arguments, build the key on the stack, find the plan, run it.

A hit stays in this file and allocates nothing for the look-up. Everything else is left to the
hooks of a Python subclass of Dispatcher. The parts are in core/, and build as one module so that
the compiler can inline across them.
"""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Next, PyDict_Size, PyDict_Values
from cpython.exc cimport PyErr_Clear
from cpython.object cimport Py_TYPE, PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.math cimport INFINITY, NAN, copysign, exp, fabs, hypot, isfinite, log, log1p, log2, sqrt
from libc.stdint cimport int32_t, int64_t, intptr_t, uintptr_t
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, llabs, malloc
from libc.string cimport memcpy, memmove
from libcpp.atomic cimport atomic
from libcpp.numeric cimport gcd

from core.capi cimport *
from core.dlpack cimport *
from core.shapes cimport *
from core.table cimport *
from core.words cimport *

import array as std_array
import collections
import contextvars
import enum
import functools
import itertools
import logging
import sys
import time
import types
import weakref

import numpy as np

from heurcache.model.errors import ArgumentError, ArgumentTypeError, Decline, Error, bad_argument
from heurcache.model.interrupts import propagate

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr "HEURCACHE_NEW_ARRAY"(
        PyObject*, PyObject*, int, cnp.npy_intp*, cnp.npy_intp*, void*, int, PyObject*
    )

cdef extern from *:
    """
    #define HEURCACHE_NEW_ARRAY(type, dtype, ...) \
        PyArray_NewFromDescr((PyTypeObject*)(type), (PyArray_Descr*)(dtype), __VA_ARGS__)
    """

cnp.import_array()

include "core/types.pxi"
include "core/settings.pxi"
include "core/key.pxi"
include "core/sized.pxi"
include "core/arrays.pxi"
include "core/quantised.pxi"
include "core/operands.pxi"
include "core/torch.pxi"
include "core/overlaps.pxi"
include "core/cache.pxi"
include "core/binding.pxi"
include "core/runners.pxi"
include "core/native_call.pxi"
include "core/torch_call.pxi"
include "core/device_call.pxi"
include "core/sequence.pxi"
include "core/seal.pxi"
include "core/kernels.pxi"
include "core/families.pxi"
include "core/coverage.pxi"
include "core/curve.pxi"
include "core/routes.pxi"
include "core/options.pxi"
include "core/steps.pxi"
include "core/sampling.pxi"
include "core/function_route.pxi"
include "core/native_route.pxi"
include "core/holdings.pxi"

cdef KeyTable plan_cache = KeyTable()
plans = plan_cache


cdef class CacheEntry:
    """What the cache holds for one key.

    `countdown` is the number of calls to run before one goes to the dispatcher's `_review` hook;
    a negative number means never. The runner is set once, and before that no call may run.
    """

    cdef readonly object runner
    cdef bint runs_in_c  # The runner is a Runner.
    cdef public long countdown
    cdef public bint unproven

    def start(self, runner not None):
        with cython.critical_section(self):
            if self.runner is None:
                self.runs_in_c = isinstance(runner, Runner)
                self.runner = runner


@cython.final
cdef class GuessEntry(CacheEntry):
    """Runs a `Guess`. It has no plan, so Python takes it for an entry that is out of date."""

    stale = True


def admit(Key key not None, CacheEntry entry not None):
    """Cache an entry, unless that would evict another for a problem that has not recurred."""
    if len(plan_cache) < plan_cache.max_entries or plan_cache.get(key) or seen_before(key.hash):
        plan_cache.put(key, entry)


cdef class Dispatcher:
    """A callable that finds its plan in the cache. A subclass supplies these hooks:

    _bind(args, kwargs)               one value for each parameter, for a call that C cannot bind
    _coerce(name, value)              an operand as an array, or an error. A hit needs it only for
                                      what is not a plain NumPy array, tensor or Quantized
    _miss(arguments)                  count and serve a call that has no entry and no route
    _plan_call(arguments)             serve a call that a route has counted, and cannot plan
    _review(entry, arguments)         serve a call whose entry's countdown has run out
    _failed(entry, arguments, error)  serve a call whose runner declined or ran out of memory, or
                                      whose entry is `unproven` and raised anything

    `FunctionRoute` calls further hooks.
    """

    cdef void* vectorcall
    cdef Binder binder
    cdef readonly uint64_t _serial
    cdef Counter hits, routed
    cdef Trail trail
    cdef uint64_t clearings  # Sizes seen before the last one are new again.
    cdef bint has_routes

    def __cinit__(self):
        self._serial = next(serials)
        self.clearings = 1
        self.vectorcall = <void*>vectorcall
        enable_vectorcall(self, Dispatcher, &self.vectorcall)

    def __init__(self, str name, signature, modes, counting=None, written=()):
        self.binder = Binder(name, signature, modes, counting, written)

    def __call__(self, /, *args, **kwargs):
        return call_slowly(self, args, kwargs)

    @property
    def _hits(self):
        return self.hits.total()

    @property
    def _routed(self):
        """The number of misses that went to a route."""
        return self.routed.total()

    def _reset_hits(self):
        self.hits.reset()
        self.routed.reset()
        self.clearings += 1

    def _family(self, Key key not None):
        """Return the key of the route for a key under settings, and its sizes; or None."""
        cdef Words family
        cdef Sizes sizes
        words_open(&family)
        try:
            if split_key(key.words, key.count, not self.binder.has_operands, &family, &sizes):
                found = new_key(family.data, family.count, 0, [key])
                return found, [sizes.values[axis] for axis in range(sizes.count)]
        finally:
            words_close(&family)

    def _add_route(self, Key family not None, Route route not None):
        route.key, self.has_routes = family, True
        route_table.put(family, route)

    def _dispatch(self, tuple arguments not None):
        """Make a call again, with what `_arguments` has returned. It is not counted again."""
        if len(arguments) != self.binder.count:
            raise TypeError("_dispatch() takes one value for each parameter")
        return dispatch(self, PySequence_Fast_ITEMS(arguments), True, True)

    def _share_widely(self):
        share_widely(<PyObject*>self)

    def _arguments(self, tuple args not None, dict kwargs not None):
        """Return one value for each parameter, operands coerced."""
        cdef PyObject* bound[STACK_ARGUMENTS]
        cdef tuple names = tuple(kwargs), values = args + tuple(kwargs.values())
        if self.binder is None:
            getattr(self, "_definition", None)  # An operator pickled by value is made on first use.
        if self.binder is None:
            raise TypeError("the dispatcher has not been initialised")
        if self.binder.bind(PySequence_Fast_ITEMS(values), len(args), <PyObject*>names, bound):
            return coerced(self, bound)
        values = self._bind(args, kwargs)
        if len(values) != self.binder.count:
            raise TypeError("_bind() must return one value for each parameter")
        return coerced(self, PySequence_Fast_ITEMS(values))

    def _key(self, tuple arguments not None):
        """Return the key, less the settings, of one value for each parameter."""
        cdef Words words
        cdef list held = []
        cdef Key key
        if self.binder is None or len(arguments) != self.binder.count:
            raise TypeError("_key() takes one value for each parameter")
        words_open(&words)
        try:
            words_add(&words, self._serial)
            described = tuple([
                self.binder.add_argument(&words, held, i, arguments[i])
                for i in range(self.binder.count)
            ])
            overlaps = self.binder.add_overlaps(&words, held, PySequence_Fast_ITEMS(arguments))
            sharing = self.binder.add_sharing(&words, PySequence_Fast_ITEMS(arguments))
            key = new_key(words.data, words.count, 0, held)
            key.torch_state, key.overlaps, key.sharing = max(words.torch_state, 0), overlaps, sharing
        finally:
            words_close(&words)
        key.described = described
        return key


cdef object vectorcall(Dispatcher self, Arguments arguments, size_t flags, PyObject* keywords):
    cdef PyObject* bound[STACK_ARGUMENTS]
    cdef Py_ssize_t given = PyVectorcall_NARGS(flags)
    if self.binder is None or not self.binder.bind(arguments, given, keywords, bound):
        names = () if keywords == NULL else <tuple>keywords
        kwargs = dict(zip(names, as_tuple(arguments + given, len(names))))
        return call_slowly(self, as_tuple(arguments, given), kwargs)
    return dispatch(self, bound, False, False)


cdef object call_slowly(Dispatcher self, tuple args, dict kwargs):
    cdef tuple values = Dispatcher._arguments(self, args, kwargs)
    return dispatch(self, PySequence_Fast_ITEMS(values), True, False)


cdef tuple coerced(Dispatcher self, Arguments bound):
    return tuple([
        self._coerce(self.binder.names[i], <object>bound[i])
        if self.binder.needs_coercion(i, bound[i]) else <object>bound[i]
        for i in range(self.binder.count)
    ])


cdef object dispatch(Dispatcher self, Arguments bound, bint is_coerced, bint is_counted):
    cdef Words words
    cdef Loan entry
    cdef Call call
    cdef bint complete
    call.arguments, call.count = bound, self.binder.count
    call.dispatcher, call.coerced = <PyObject*>self, is_coerced
    words_open(&words)
    try:
        words_add(&words, self._serial)
        complete = self.binder.add_arguments(&words, &call, is_coerced)
        if complete:
            words_add(&words, settings_serial())
            plan_cache.borrow(words.data, words.count, &entry, &self.trail)
            if entry.value == NULL:
                return serve_miss(self, &words, &call, is_counted)
    finally:
        words_close(&words)
    if not complete:
        values = coerced(self, bound)
        return dispatch(self, PySequence_Fast_ITEMS(values), True, is_counted)
    if not is_counted:
        self.hits.add()
    try:
        return run_entry(self, entry.value, &call, is_coerced)
    finally:
        plan_cache.lock.give_back(&entry)


cdef tuple for_hook(Dispatcher self, Arguments bound, bint is_coerced):
    """Return the arguments as every hook takes them: coerced."""
    return as_tuple(bound, self.binder.count) if is_coerced else coerced(self, bound)


cdef inline object run_entry(Dispatcher self, PyObject* entry, Call* call, bint is_coerced):
    # A typed variable would count a reference, which every calling thread would contend for.
    cdef long countdown = (<CacheEntry>entry).countdown
    cdef PyObject* runner = <PyObject*>(<CacheEntry>entry).runner
    if countdown >= 0:
        if countdown == 0:
            return self._review(<CacheEntry>entry, for_hook(self, call.arguments, is_coerced))
        (<CacheEntry>entry).countdown = countdown - 1
    try:
        if (<CacheEntry>entry).runs_in_c:
            return (<Runner>runner).run(call)
        return steal(PyObject_Vectorcall(runner, call.arguments, call.count, NULL))
    except Exception as error:
        if not isinstance(error, (Decline, MemoryError)) and not (<CacheEntry>entry).unproven:
            raise
        failure = error
    return self._failed(<CacheEntry>entry, for_hook(self, call.arguments, is_coerced), failure)
