# The dispatch table of one operator: (backend, layout, dtype), packed in 32 bits, to algorithms.

BACKENDS = (None, "cpu", "cuda", "cuda_vendor", "rocm_vendor")
LAYOUTS = ("any", "contiguous", "channels_last")

cdef dict dtype_numbers = {None: 0}
cdef object next_dtype_number = itertools.count(1)


cdef uint32_t position_in(tuple allowed, str field, value) except? 0:
    if not (value is None or isinstance(value, str)) or value not in allowed:
        names = ", ".join([repr(name) for name in allowed if name])
        raise bad_argument("KernelKey", field, value, f"one of {names}")
    return allowed.index(value)


@cython.final
cdef class KernelKey:
    """Where algorithms are filed. A backend or dtype of None, and the layout "any", match all."""

    cdef readonly object backend, layout, dtype
    cdef readonly uint32_t packed  # 8 bits of backend, 8 of layout, 16 of dtype.

    def __init__(self, backend=None, layout="any", dtype=None):
        if dtype is not None and not isinstance(dtype, np.dtype):
            dtype = as_dtype(dtype)
        number = dtype_numbers.get(dtype)
        if number is None:
            number = dtype_numbers.setdefault(dtype, next(next_dtype_number))
        if number > 0xFFFF:
            raise bad_argument("KernelKey", "dtype", dtype, "one of at most 65,535 distinct dtypes")
        self.backend, self.layout, self.dtype = backend, layout, dtype
        self.packed = (
            position_in(BACKENDS, "backend", backend) << 24
            | position_in(LAYOUTS, "layout", layout) << 16
            | <uint32_t>number
        )

    def __hash__(self):
        return self.packed

    def __int__(self):
        return self.packed

    def __eq__(self, other):
        if type(other) is not KernelKey:
            return NotImplemented
        return self.packed == (<KernelKey>other).packed

    def __reduce__(self):
        return KernelKey, (self.backend, self.layout, self.dtype)

    def __repr__(self):
        dtype = None if self.dtype is None else str(self.dtype)
        return f"KernelKey({self.backend!r}, {self.layout!r}, {dtype!r})"


cdef object as_dtype(value):
    from heurcache.model.specs import dtype_of

    try:
        return dtype_of(value)
    except TypeError:
        raise bad_argument("KernelKey", "dtype", value, "a NumPy dtype", wrong_type=True) from None


cdef bint share_a_name(a, b) except -1:
    if a.name != b.name:
        return False
    return a.backend is None or b.backend is None or (a.backend == "cpu") == (b.backend == "cpu")


@cython.final
cdef class KernelTable:
    """One operator's algorithms, by kernel key."""

    # Both are replaced, never changed, so readers need no lock.
    cdef dict filed  # Packed key -> [(place in the order of registration, algorithm)].
    cdef readonly dict keys  # Algorithm -> its keys.

    def __cinit__(self):
        self.filed, self.keys = {}, {}

    def add(self, algorithm):
        """File an algorithm, in place of any of the same name that serves the same devices."""
        dtypes = [None] if algorithm.dtypes is None else algorithm.dtypes
        own = tuple({KernelKey(algorithm.backend, algorithm.layout, d): None for d in dtypes})
        while not self.replace(self.keys, algorithm, own):
            pass

    cdef bint replace(self, dict earlier, algorithm, tuple own) except -1:
        """Return False if another thread has changed the table meanwhile."""
        cdef dict filed = {}, keys = {}
        for other in (*earlier, algorithm):
            if share_a_name(other, algorithm):
                keys[algorithm] = own
            else:
                keys[other] = earlier[other]
        for place, member in enumerate(keys):
            for key in keys[member]:
                filed.setdefault((<KernelKey>key).packed, []).append((place, member))
        with cython.critical_section(self):
            if self.keys is not earlier:
                return False
            self.keys, self.filed = keys, filed
        return True

    def named(self, name):
        """Return the algorithms of this name: at most one for each kind of device."""
        return [algorithm for algorithm in self.keys if algorithm.name == name]

    def tiers(self, backends, KernelKey key not None):
        """Return the non-empty tiers that match: for each backend in turn, the key's layout and
        then any layout. The last backend is the plain one, and has what names no backend too."""
        cdef uint32_t backend, layout, dtype
        cdef dict filed = self.filed
        cdef list found = []
        for place, name in enumerate(backends, 1):
            backend = position_in(BACKENDS, "backend", name) << 24
            for layout in dict.fromkeys((key.packed & 0xFF0000, 0)):
                tier = []
                for dtype in {key.packed & 0xFFFF, 0}:
                    tier += filed.get(backend | layout | dtype, ())
                    if backend and place == len(backends):
                        tier += filed.get(layout | dtype, ())
                if tier:
                    found.append(tuple([member for _, member in sorted(tier)]))
        return found
