# The arrays that dicts, long lists and other objects hold, which a key does not describe.
#
# A search sums them up as a structure and sizes. The structure is a hash of where each lies, its
# dtype and its layout. Like items of a list count together, by the least, the greatest and the
# common divisor of each axis, so that their number does not matter.
#
# The search is bounded by a number of steps. One that does not see everything vouches for nothing.
# But a long collection whose samples hold no array is plain data, until a whole search finds some.

from libcpp.vector cimport vector

cdef enum:
    # A number or a string in a list is one step, and these are the costs of the rest.
    ENTRY_STEPS = 8
    OBJECT_STEPS = 8
    HOLDER_STEPS = 64
    ARRAY_STEPS = 32
    FREE_STEPS = 1 << 13  # What any call may take.
    MOST_STEPS = 1 << 27  # What a check may take.
    SAMPLE_STEPS = 1 << 13  # What the samples of one collection may take.
    SAMPLES = 5
    FEW_HOLDERS = 32
    MOST_NAMINGS = 32  # With more structures than this, the keys of dicts are data.
    MOST_STRUCTURES = 256

# Beyond those, a call gets the steps, of 2 ns, that fit in an eighth of the reference's time.
cdef double STEPS_PER_SECOND = 1 / 2e-9 / 8

cdef enum Holding:
    HOLDS_NOTHING, IS_HELD, IS_TABLE, HOLDS_ITEMS, HOLDS_ENTRIES, HOLDS_ATTRIBUTES

cdef enum Reach:
    SEES_ALL, SKIPS_PLAIN_DATA, SEES_SAMPLES  # The last gives up at the first array.

cdef struct Spot:
    uint64_t path
    bint repeated  # It is within a list, or a dict whose keys are data.
    bint keyed  # The key describes an array here.

cdef struct Search:
    uint64_t structure
    Sizes sizes
    Reach reach
    bint by_name, has_tensors
    Py_ssize_t arrays  # That were met, but for bytes.
    Py_ssize_t left  # Of the steps. It is negative once something has gone unseen.
    int groups, alignment, named
    uintptr_t addresses[MOST_SHARING]  # Of the first arrays that are not repeated.
    uint64_t group_paths[MAX_SIZES]
    int group_starts[MAX_SIZES]

cdef dict holder_kinds = {}
cdef tuple INERT = (types.ModuleType, types.FunctionType, logging.Logger)
cdef tuple PLAIN_DICTS = (dict, collections.OrderedDict)
cdef object DEQUE = collections.deque
cdef tuple BOUND_FUNCTIONS = (types.MethodType, functools.partial)


@cython.final
cdef class HolderKind:
    cdef Holding holding
    cdef tuple slots


@cython.final
cdef class Holders:
    """Those of one argument, in the order in which they were met."""

    cdef list met
    cdef set ids  # Of them all, once they are many.
    cdef vector[Spot] spots

    def __cinit__(self):
        self.met = []

    cdef int add(self, holder, Spot spot) except -1:
        if len(self.met) < FEW_HOLDERS:
            for earlier in self.met:
                if earlier is holder:
                    return 0
        else:
            if self.ids is None:
                self.ids = {<uintptr_t><PyObject*>earlier for earlier in self.met}
            if <uintptr_t><PyObject*>holder in self.ids:
                return 0
            self.ids.add(<uintptr_t><PyObject*>holder)
        self.spots.push_back(spot)
        self.met.append(holder)
        return 0


cdef HolderKind holder_kind(kind):
    cdef HolderKind found = holder_kinds.get(kind)
    if found is not None:
        return found
    cdef TypeInfo info = info_for(kind)
    found = HolderKind()
    found.slots = tuple([
        slot for base in kind.__mro__ if "__slots__" in vars(base) or base in BOUND_FUNCTIONS
        for slot in vars(base).values() if type(slot) is types.MemberDescriptorType
    ])
    sparse = info.has_nnz and hasattr(kind, "shape")
    buffer = issubclass(kind, (std_array.array, bytes, bytearray))
    if info.category in (NDARRAY, FOREIGN_ARRAY, QUANTIZED) or sparse or buffer:
        found.holding = IS_HELD
    elif info.category == SEQUENCE or issubclass(kind, DEQUE):
        found.holding = HOLDS_ITEMS
    elif issubclass(kind, dict):
        found.holding = HOLDS_ENTRIES
    elif info.category == OTHER and not issubclass(kind, (INERT, Dispatcher)):
        bases = [base.__name__ for base in kind.__mro__ if base.__module__.startswith("pandas")]
        if bases:
            found.holding = IS_TABLE if "DataFrame" in bases else IS_HELD
        elif found.slots or kind.__dictoffset__:
            found.holding = HOLDS_ATTRIBUTES
    if len(holder_kinds) >= 1024:
        holder_kinds.clear()
    holder_kinds[kind] = found
    return found


def may_hold_arrays(kind):
    return holder_kind(kind).holding > IS_HELD


cdef inline bint is_plain_value(value) noexcept:
    kind = type(value)
    return kind is float or kind is int or kind is str or kind is bool_type or value is None


cdef inline bint afford(Search* search, Py_ssize_t steps) noexcept:
    search.left -= steps
    return search.left >= 0


cdef Py_ssize_t skip_plain(items, Py_ssize_t at) noexcept:
    """Return the place of the next item of a list or a tuple that is not plain, else its length."""
    cdef PyObject** first
    cdef PyObject* plain = NULL
    with cython.critical_section(items):
        first = PySequence_Fast_ITEMS(items)
        while at < Py_SIZE(<PyObject*>items):
            if Py_TYPE_OF(first[at]) != plain:
                if not is_plain_value(<object>first[at]):
                    break
                plain = Py_TYPE_OF(first[at])
            at += 1
    return at


cdef bint search_arguments(Search* search, Arguments arguments, tuple positions) except -1:
    """Return whether the steps that are `left` were enough, and a check can speak for the call."""
    cdef Py_ssize_t position
    cdef Holders holders
    search.structure = search.groups = search.named = search.arrays = search.has_tensors = 0
    search.alignment = MAX_ALIGNMENT
    sizes_open(&search.sizes)
    try:
        for position in positions:
            holders = Holders.__new__(Holders)
            meet(search, holders, <object>arguments[position], Spot(position, False, True))
            open_holders(search, holders)
    except Exception as error:  # A call must not fail on what it would never read.
        propagate(error)
        return False
    if search.alignment < MAX_ALIGNMENT:
        search.structure = mixed(search.structure, search.alignment)
    cdef int state = torch_state() if search.has_tensors else 0  # The key may have missed them.
    if state:
        search.structure = mixed(search.structure, state)
    return search.left >= 0 and not state & UNUSUAL


cdef int meet(Search* search, Holders holders, value, Spot spot) except -1:
    """Take note of an array, or put what may hold some at the end of `holders`."""
    cdef Holding holding = IS_HELD
    cdef Py_ssize_t count
    if not afford(search, OBJECT_STEPS):
        return 0
    if type(value) is list or type(value) is tuple:
        count = Py_SIZE(<PyObject*>value)
        if count <= LONG_SEQUENCE and skip_plain(value, 0) == count:  # Such as one of many points.
            return afford(search, count)
    if type(value) is not <object>ndarray_type:
        holding = holder_kind(type(value)).holding
    if holding == IS_HELD or holding == IS_TABLE:
        if type(value) is not bytes:
            search.arrays += 1
        if search.reach == SEES_SAMPLES:
            return afford(search, 0 if type(value) is bytes else SAMPLE_STEPS)
        if holding == IS_TABLE:
            spot.path = mixed(spot.path, hash_of_columns(value))
        if not spot.keyed:
            note_held(search, value, spot)
        elif holding == IS_TABLE:  # The key has its shape, but no dtype.
            search.structure = mixed(search.structure, spot.path)
        if not cnp.PyArray_Check(value) or cnp.PyArray_TYPE(<cnp.ndarray>value) != cnp.NPY_OBJECT:
            return 0
        spot.keyed = False
    if holding == HOLDS_NOTHING or (type(value) in PLAIN_DICTS and PyDict_Size(value) == 0):
        return 0
    return holders.add(value, spot)


cdef uint64_t hash_of_columns(table) except? 0:
    blocks = getattr(getattr(table, "_mgr", None), "blocks", ())
    return hash(frozenset([trait_name(block.dtype) for block in blocks[:LONG_SEQUENCE]]))


cdef int open_holders(Search* search, Holders holders) except -1:
    cdef Py_ssize_t at = 0
    while at < len(holders.met) and afford(search, HOLDER_STEPS):
        open_holder(search, holders, holders.met[at], holders.spots[at])
        at += 1
    return 0


cdef list samples_of(holder):
    """Return a few items of a long collection, in constant time. None for any other holder."""
    cdef Py_ssize_t count, sample, at
    cdef PyObject* found
    cdef bint boxed = cnp.PyArray_Check(holder)
    if boxed:
        count = cnp.PyArray_SIZE(<cnp.ndarray>holder)
    elif isinstance(holder, dict):
        count = PyDict_Size(holder)
    elif isinstance(holder, (list, tuple)):
        count = Py_SIZE(<PyObject*>holder)
    elif isinstance(holder, DEQUE) and len(holder) > LONG_SEQUENCE:
        return [holder[0], holder[len(holder) - 1]]
    else:
        return None
    if count <= LONG_SEQUENCE:
        return None
    cdef list samples = []
    for sample in range(SAMPLES):
        at = (count - 1) * sample // (SAMPLES - 1)
        if boxed:
            samples.append(np.asarray(holder).item(at))
            continue
        with cython.critical_section(holder):
            if isinstance(holder, dict):  # Its position is an index, whose range CPython checks.
                if PyDict_Next(holder, &at, NULL, &found):
                    samples.append(<object>found)
            elif at < Py_SIZE(<PyObject*>holder):
                samples.append(<object>PySequence_Fast_ITEMS(holder)[at])
    return samples


cdef bint skips_items(Search* search, Holders holders, holder) except -1:
    """Return whether a holder's samples speak for all its items."""
    cdef list samples = None if search.reach == SEES_ALL else samples_of(holder)
    if samples is None:
        return False
    if skip_plain(samples, 0) == len(samples):
        return True
    if search.reach == SEES_SAMPLES:
        open_items(search, holders, samples, Spot(0, True, False))
        return True
    cdef Search probe
    probe.reach, probe.left, probe.by_name, probe.arrays = SEES_SAMPLES, SAMPLE_STEPS, False, 0
    holders = Holders.__new__(Holders)
    open_items(&probe, holders, samples, Spot(0, True, False))
    open_holders(&probe, holders)
    search.left -= SAMPLE_STEPS - probe.left if probe.arrays == 0 else HOLDER_STEPS
    return probe.left >= 0


cdef int open_holder(Search* search, Holders holders, holder, Spot spot) except -1:
    cdef HolderKind kind = holder_kind(type(holder))
    cdef Py_ssize_t at = 0
    cdef bint skipped = skips_items(search, holders, holder)
    if cnp.PyArray_Check(holder):  # Of objects.
        if not skipped and afford(search, ENTRY_STEPS * cnp.PyArray_SIZE(<cnp.ndarray>holder)):
            open_items(search, holders, np.asarray(holder).ravel().tolist(), spot)
        return 0
    if skipped:
        pass
    elif kind.holding == HOLDS_ENTRIES:
        by_name = search.by_name and PyDict_Size(holder) <= LONG_SEQUENCE
        open_dict(search, holders, holder, spot, by_name, spot.keyed)
    elif kind.holding == HOLDS_ITEMS and isinstance(holder, (list, tuple)):
        open_items(search, holders, holder, spot)
    elif kind.holding == HOLDS_ITEMS and afford(search, ENTRY_STEPS * len(holder)):
        open_items(search, holders, list(holder), spot)
    for slot in kind.slots:
        at, search.left = at + 1, search.left - ENTRY_STEPS
        try:
            item = get_descriptor(slot, <PyObject*>holder)
        except AttributeError:
            continue
        if not is_plain_value(item):
            meet(search, holders, item, Spot(mixed(spot.path, -at), spot.repeated, False))
    if has_attribute_dict(holder):
        attributes = PyObject_GenericGetDict(holder, NULL)
        open_dict(search, holders, attributes, spot, True, False)
    return 0


cdef int open_items(Search* search, Holders holders, items, Spot spot) except -1:
    cdef Py_ssize_t count = Py_SIZE(<PyObject*>items), at = 0
    cdef bint fixed = isinstance(items, tuple)  # Any list may be data.
    cdef bint keyed = spot.keyed and fixed and count <= LONG_SEQUENCE
    cdef Spot inner = Spot(mixed(spot.path, 0), True, keyed)
    afford(search, count)
    while search.left >= 0:
        at = skip_plain(items, at)
        with cython.critical_section(items):
            if at >= Py_SIZE(<PyObject*>items):
                break
            item = <object>PySequence_Fast_ITEMS(items)[at]
        at += 1
        if fixed and count <= MOST_SHARING:
            inner.path, inner.repeated = mixed(spot.path, at), spot.repeated
        meet(search, holders, item, inner)
    return 0


cdef int open_dict(
    Search* search, Holders holders, entries, Spot spot, bint by_name, bint lists_count
) except -1:
    """A list of numbers is data in a dict that is an argument, and often a log elsewhere."""
    cdef Sizes length
    cdef Py_ssize_t at = 0
    cdef PyObject* key
    cdef PyObject* found
    cdef Spot inner
    afford(search, ENTRY_STEPS * PyDict_Size(entries))
    while search.left >= 0:
        with cython.critical_section(entries):
            if not PyDict_Next(entries, &at, &key, &found):
                break
            name, item = <object>key, <object>found
        if not is_plain_value(item):
            if by_name and type(name) is str:
                inner = Spot(mixed(spot.path, hash(name)), spot.repeated, False)
            else:
                inner = Spot(mixed(spot.path, 0), True, False)
            first = next(iter(item), item) if lists_count and type(item) is list else item
            if is_plain_value(first):
                read_sizes((len(item),), &length)
                path = mixed(inner.path, <uintptr_t>Py_TYPE(first))
                add_held_sizes(search, path, &length, inner.repeated)
            meet(search, holders, item, inner)
    return 0


cdef int note_held(Search* search, array, Spot spot) except -1:
    """An array's words, as a key would have them, divide into a family and sizes."""
    cdef Words words, family
    cdef Sizes sizes
    cdef DLTensor tensor
    cdef uint64_t path = spot.path
    cdef Extent extent
    cdef int earlier
    search.left -= ARRAY_STEPS
    if type(array) is not <object>ndarray_type and info_for(type(array)).tracks_gradients:
        search.has_tensors, path = True, mixed(path, bool(array.requires_grad))
    if not spot.repeated and search.named < MOST_SHARING and measure_extent(array, &extent, True):
        for earlier in range(search.named):  # One that is right for f(a, a) may be only for that.
            if search.addresses[earlier] == <uintptr_t>extent.first:
                path = mixed(path, earlier)
        search.addresses[search.named] = extent.first
        search.named += 1
    words_open(&words)
    words_open(&family)
    words.torch_state = -1
    try:
        words_add(&words, 0)
        if not add_common(&words, <PyObject*>array):
            info = info_for(type(array))
            if describe_tensor(info, array, &tensor):
                add_dltensor(&words, &tensor, info, None)
            else:
                add_value(&words, None, array, BY_ITEMS, 0)
        if words.data[1] & 0xFF == ARRAY_TAG:  # Only the least alignment counts.
            search.alignment = min(search.alignment, <int>(words.data[1] >> 24 & 0xFF))
            words.data[1] &= ~(0xFFULL << 24)
        words_add(&words, 0)
        split_key(words.data, words.count, False, &family, &sizes)
        path = mixed(path, words_hash(family.data, family.count))
    except Exception as error:
        propagate(error)
        sizes.count = 0
    finally:
        words_close(&words)
        words_close(&family)
    add_held_sizes(search, path, &sizes, spot.repeated)
    return 0


cdef void add_held_sizes(Search* search, uint64_t path, Sizes* sizes, bint repeated) noexcept:
    cdef int group, axis, copies = 3 if repeated else 1
    cdef double size
    cdef double* known
    for group in range(search.groups if repeated else 0):
        if search.group_paths[group] == path:
            for axis in range(sizes.count):
                known = search.sizes.values + search.group_starts[group] + copies * axis
                size = sizes.values[axis]
                known[0], known[1] = min(known[0], size), max(known[1], size)
                known[2] = gcd(<int64_t>known[2], <int64_t>size)
            return
    search.structure = mixed(search.structure, path)
    if search.sizes.count + copies * sizes.count > MAX_SIZES:  # These must be the very same.
        search.structure = mixed(search.structure, sizes.hash)
        return
    if repeated and search.groups < MAX_SIZES:
        search.group_paths[search.groups] = path
        search.group_starts[search.groups] = search.sizes.count
        search.groups += 1
    for axis in range(copies * sizes.count):
        sizes_add(&search.sizes, sizes.values[axis // copies])


@cython.final
cdef class HeldSearch:
    """How far the calls of one family are searched."""

    cdef Reach reach
    cdef bint surveyed

    def __cinit__(self):
        self.reach = SKIPS_PLAIN_DATA

    cdef int survey(self, Arguments arguments, tuple positions) except -1:
        """From now on see all, if these arguments have arrays in what looks like plain data."""
        cdef Search whole, quick
        if self.reach == SEES_ALL:
            return 0
        whole.reach, quick.reach = SEES_ALL, SKIPS_PLAIN_DATA
        whole.left = quick.left = MOST_STEPS
        whole.by_name = quick.by_name = False
        search_arguments(&whole, arguments, positions)
        search_arguments(&quick, arguments, positions)
        if whole.arrays > quick.arrays:
            self.reach = SEES_ALL
        self.surveyed = True
        return 0

    def for_check(self, tuple arguments not None, tuple positions not None):
        """Return the steps of a call's search, and the structure and the sizes that it finds: with
        the keys of dicts taken for data, and then for names. None if it cannot be told."""
        cdef Search search
        cdef int axis
        if not all([0 <= position < len(arguments) for position in positions]):
            raise IndexError("no argument at this position")
        self.survey(PySequence_Fast_ITEMS(arguments), positions)
        found = []
        for by_name in range(2):
            search.reach, search.by_name, search.left = self.reach, by_name, MOST_STEPS
            if not search_arguments(&search, PySequence_Fast_ITEMS(arguments), positions):
                return None
            sizes = [search.sizes.values[axis] for axis in range(search.sizes.count)]
            found.append((search.structure, sizes))
        return MOST_STEPS - search.left, found


@cython.final
cdef class HeldCoverage(Account):
    """The held arrays on which one candidate has passed in one family, and the credit for more."""

    cdef dict nameless, named  # From a structure to its Coverage.
    cdef set namings
    cdef HeldSearch family
    cdef Py_ssize_t steps  # That a call's search may take.

    def __cinit__(self, HeldSearch family not None):
        self.family, self.nameless, self.named, self.namings = family, {}, {}, set()
        self.steps = FREE_STEPS

    def add(self, held, double seconds):
        """Note a passed check, given what `for_check` had returned and the reference's time.

        Return whether calls can afford that search.
        """
        cdef double steps = held[0]
        self.steps = max(self.steps, <Py_ssize_t>min(4 * steps, seconds * STEPS_PER_SECOND))
        for coverages, (structure, sizes) in zip((self.nameless, self.named), held[1]):
            if len(coverages) >= MOST_STRUCTURES:
                coverages.pop(next(iter(coverages.copy())), None)
            coverages.setdefault(structure, Coverage()).add(sizes, True)
        return steps <= self.steps

    cdef bint holds(self, Arguments arguments, tuple positions) except -1:
        cdef Search search
        if not self.family.surveyed:  # The checks were another process's.
            self.family.survey(arguments, positions)
        search.reach = self.family.reach
        search.by_name, search.left = len(self.namings) <= MOST_NAMINGS, self.steps
        if not search_arguments(&search, arguments, positions):
            return False
        cdef dict coverages = self.named if search.by_name else self.nameless
        cdef Coverage coverage = coverages.get(search.structure)
        if coverage is not None:
            return coverage.holds(&search.sizes)
        if search.by_name:
            self.namings.add(search.structure)
        return search.structure == 0 and not coverages  # No call has had any.


@cython.final
cdef class IfCovered(Runner):
    """Runs `runner` if what the arguments at `positions` hold is covered, else `other`."""

    cdef HeldCoverage coverage
    cdef tuple positions
    cdef object runner, other

    def __init__(self, HeldCoverage coverage not None, tuple positions not None, runner, other):
        self.coverage, self.positions, self.runner, self.other = coverage, positions, runner, other
        self.arity = max(positions) + 1
        if isinstance(runner, Runner):
            self.arity = max(self.arity, (<Runner>runner).arity)

    cdef object run(self, Call* call):
        runner = self.runner if self.coverage.holds(call.arguments, self.positions) else self.other
        if isinstance(runner, Runner):
            return (<Runner>runner).run(call)
        return steal(PyObject_Vectorcall(<PyObject*>runner, call.arguments, call.count, NULL))
