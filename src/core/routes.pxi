# Routes: how a call that has no cache entry is served without Python, from what its family knows.
#
# A size seen once leaves no entry. Seen again, it gets a Guess, which repeats the route's choice.
# Once its own calls could pay for tuning it, it is planned in Python like any other problem.

cdef enum:
    SEEN_SLOTS = 1 << 16
    FEWEST_TUNED_CALLS = 32

cdef double LEAST_TUNED_SECONDS = 0.03
cdef double SECONDS_BETWEEN_TIMINGS = 0.02

cdef KeyTable route_table = KeyTable()
route_table._resize(4096)
routes = route_table

cdef uint32_t seen_hashes[SEEN_SLOTS]
cdef object time_module = time


cdef inline bint seen_before(uint64_t hash) noexcept:
    """Return whether this key has missed lately, and note that it has now."""
    cdef uint32_t* slot = &seen_hashes[hash % SEEN_SLOTS]
    cdef uint32_t earlier = slot[0]
    slot[0] = hash >> 32
    return earlier == <uint32_t>(hash >> 32)


cdef inline double now() except? -1:
    return time_module.perf_counter()


cdef class Account:
    """The time that a family's calls have taken, and the `credit` that it gives for measuring."""

    cdef public double credit, used, calls, share
    # How many different sizes it has met, counting those behind the stored measurements.
    cdef public double experience
    # For a built-in operator: the credit at which a call should be planned in Python.
    cdef public double price
    # How many measurements it has learnt from. A new one makes every Guess ask its route again.
    cdef public long lessons
    cdef set ranked

    def __cinit__(self):
        self.share, self.ranked = 1, set()

    cpdef void pay(self, double seconds, long calls, bint new_size) noexcept:
        """The rate starts high, since a slow reference costs most while nothing is known, and
        falls to a hundredth."""
        cdef double rate = 0.01 + 0.09 / (1 + self.experience / 1000)
        if new_size:
            rate += 1 / (1 + self.experience * self.experience / 64)
            self.experience += calls
        self.credit += self.share * rate * seconds * calls
        self.used += seconds * calls
        self.calls += calls

    def note_ranking(self, values):
        """Send calls of these sizes to Python, since they have a ranking of their own."""
        cdef Sizes sizes
        read_sizes(values, &sizes)
        self.ranked.add(sizes.hash)

    @cython.final
    cdef inline bint has_ranking(self, Sizes* sizes) except -1:
        return len(self.ranked) and sizes.hash in self.ranked


cdef class Route:
    """Serves one family under one set of settings. Subclasses define `serve`."""

    cdef readonly Account account
    cdef public bint retired  # What it was made from has changed.
    cdef Key key
    cdef object __weakref__

    def __init__(self, Account account not None):
        self.account = account

    cdef object serve(self, Call* call, Sizes* sizes, Guess guess):
        """Run a call and pay for it. `guess` is None if its sizes are new."""
        return to_python(call)

    cdef object recover(self, Call* call, Sizes* sizes, Guess guess, error):
        """Serve a call for which the guess's runner has raised."""
        raise error

    cdef void pay(self, double seconds, long calls, Guess guess) noexcept:
        self.account.pay(seconds, calls, guess is None)
        if guess is not None:
            guess.note(seconds)


@cython.final
cdef class Guess(Runner):
    """Runs `runner` for `left` calls, and then asks the route again."""

    cdef Route route
    cdef PyObject* runner  # Borrowed, so that threads can replace it. It is the route's, or `owned`.
    cdef object owned
    cdef long left, unpaid, calls, lessons
    cdef int option  # For the route's own use.
    cdef double seconds
    cdef tuple sizes

    cdef object run(self, Call* call):
        cdef Sizes sizes
        cdef PyObject* runner = self.runner
        self.unpaid += 1
        failure = None
        current = self.lessons == self.route.account.lessons and not self.route.retired
        if self.left > 0 and runner != NULL and current:
            self.left -= 1
            try:
                return (<Runner>runner).run(call)
            except Exception as error:
                failure = error
        read_sizes(self.sizes, &sizes)
        if failure is not None:
            return self.route.recover(call, &sizes, self, failure)
        if self.route.retired or (
            self.calls >= FEWEST_TUNED_CALLS and self.calls * self.seconds >= LEAST_TUNED_SECONDS
        ):
            return to_python(call)
        return self.route.serve(call, &sizes, self)

    cdef void note(self, double seconds) noexcept:
        self.seconds = min(seconds, self.seconds) if self.calls else seconds
        self.calls += self.unpaid
        self.unpaid, self.lessons = 0, self.route.account.lessons
        self.left = min(4 * self.calls, <long>(SECONDS_BETWEEN_TIMINGS / max(seconds, 1e-7)))


cdef object to_python(Call* call):
    """Have Python plan a call that has been counted."""
    cdef Dispatcher dispatcher = <Dispatcher>call.dispatcher
    return dispatcher._plan_call(for_hook(dispatcher, call.arguments, call.coerced))


cdef object without_route(Dispatcher self, Call* call, bint is_counted):
    if is_counted:
        return to_python(call)
    return self._miss(for_hook(self, call.arguments, call.coerced))


cdef object serve_miss(Dispatcher self, Words* words, Call* call, bint is_counted):
    """Serve a call whose key, in `words`, has no entry."""
    cdef Words family
    cdef Sizes sizes
    cdef Loan loan
    cdef Route route = None
    cdef Guess guess
    cdef CacheEntry entry
    cdef int axis
    if not self.has_routes:
        return without_route(self, call, is_counted)
    words_open(&family)
    try:
        if split_key(words.data, words.count, not self.binder.has_operands, &family, &sizes):
            route_table.borrow(family.data, family.count, &loan, NULL)
            if loan.value != NULL:
                route = <Route>loan.value
                route_table.lock.give_back(&loan)
    finally:
        words_close(&family)
    if route is None or route.retired or route.account.has_ranking(&sizes):
        return without_route(self, call, is_counted)
    cdef uint64_t hash = words_hash(words.data, words.count)
    if not seen_before(hash + self.clearings * 0x9E3779B97F4A7C15ULL):
        if not is_counted:
            self.routed.add()
        return route.serve(call, &sizes, None)
    if not is_counted:
        self.hits.add()
    guess = Guess.__new__(Guess)
    guess.route = route
    guess.sizes = tuple([sizes.values[axis] for axis in range(sizes.count)])
    entry = GuessEntry.__new__(GuessEntry)
    entry.runner, entry.runs_in_c, entry.countdown = guess, True, -1
    plan_cache.put(new_key(words.data, words.count, 0, [route.key]), entry)
    return guess.run(call)
