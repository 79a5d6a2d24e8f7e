# The settings in force, as one word for the key. heurcache.settings gives them their meaning.

cdef class Snapshot:
    """An immutable set of settings."""

    cdef uint64_t serial

    def __cinit__(self):
        self.serial = next(serials)


cdef uint64_t generation = 1  # Rises whenever the process's settings change.
cdef atomic[long] live_scopes


cdef class Scope:
    """A source of settings, and the last that it gave. Subclasses define resolve()."""

    cdef uint64_t generation
    cdef uint64_t serial
    cdef list resolved  # One item. A list, since threads may replace it while others read it.

    def __cinit__(self):
        live_scopes.fetch_add(1)
        self.resolved = [None]

    def __dealloc__(self):
        live_scopes.fetch_sub(1)

    @cython.final
    cdef int refresh(self) except -1:
        cdef uint64_t started
        cdef Snapshot snapshot
        while self.generation != generation:
            started = generation
            snapshot = self.resolve()
            with cython.critical_section(self):
                if started == generation:
                    self.resolved[0] = snapshot
                    self.serial = snapshot.serial
                    self.generation = started
        return 0


cdef object scope_variable = contextvars.ContextVar("heurcache.settings")
cdef Scope process_scope
scope = scope_variable


def set_process_scope(Scope outermost not None):
    global process_scope
    process_scope = outermost


def forget_settings():
    """Make every scope resolve its settings again."""
    global generation
    generation = next(serials) + 1


def current_settings():
    cdef Scope active = scope_variable.get(process_scope)
    active.refresh()
    return active.resolved[0]


cdef inline uint64_t settings_serial() except 0:
    cdef PyObject* active = NULL
    if live_scopes.load() > 1:  # Looking for an unset variable is slow.
        PyContextVar_Get(<PyObject*>scope_variable, NULL, &active)
    if active == NULL:
        active = <PyObject*>process_scope
    else:
        Py_XDECREF(active)  # This thread's context keeps it alive.
    if (<Scope>active).generation != generation:
        (<Scope>active).refresh()
    return (<Scope>active).serial
