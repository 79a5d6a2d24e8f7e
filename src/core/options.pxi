# The candidates of a user's operator as its route sees them, and which of them should serve a call.

cdef enum:
    MAX_OPTIONS = 32

MOST_OPTIONS = MAX_OPTIONS

cdef double MARGIN = 0.05  # By which, in log time, a rival must beat the default.
cdef double NEAR = 0.4  # The most spread of an estimate that has timings nearby.


cdef struct Estimate:
    double mean, spread
    bint known, allowed


@cython.final
cdef class Evidence:
    """What a family knows of one candidate."""

    cdef readonly Coverage coverage
    cdef readonly Curve curve

    # For sampling: how near the next measurement is to being bought (at 1), by what factor
    # fruitless ones have put it off, and how many calls in a row were far slower than expected.
    cdef double urge
    cdef public double back_off
    cdef public int slow_calls
    # The family's calls when it was first wanted too far beyond its timings to risk, or 0, and the
    # furthest such point. It is then tried at sizes in between.
    cdef double waiting_since
    cdef double goal[MAX_SIZES]
    # The seconds that it has saved, and those that it would have but for its coverage.
    cdef double saved, regret

    def __cinit__(self, int dimensions):
        self.coverage, self.curve, self.back_off = Coverage(), Curve(dimensions), 1


@cython.final
cdef class Option:
    """A candidate. `when` and `workspace` take a problem's values as users' hooks see them. Without
    a `runner`, its calls are planned in Python. A `trusted` one needs no check. `vouched` runs
    the calls for which the author's rule names it, and `coverage` stands for the evidence's."""

    cdef readonly object candidate
    cdef Evidence evidence
    cdef Coverage coverage
    cdef bint trusted
    cdef object runner, vouched, when, workspace

    def __init__(
        self, candidate, Evidence evidence not None, trusted, runner=None, when=None, workspace=None,
        vouched=None, Coverage coverage=None,
    ):
        self.candidate, self.evidence, self.trusted = candidate, evidence, trusted
        self.runner, self.when, self.workspace = runner, when, workspace
        self.vouched = runner if vouched is None else vouched
        self.coverage = evidence.coverage if coverage is None else coverage


cdef inline Option option_at(tuple options, int place):
    return <Option>PyTuple_GET_ITEM(<PyObject*>options, place)


cdef void assess(tuple options, Sizes* sizes, double* point, Estimate* estimates) noexcept:
    cdef Option option
    cdef Estimate* estimate
    cdef int place
    place_sizes(sizes, point)
    for place in range(len(options)):
        option, estimate = option_at(options, place), &estimates[place]
        estimate.known = option.evidence.curve.predict(point, &estimate.mean, &estimate.spread)
        estimate.allowed = option.trusted or option.coverage.holds(sizes)


cdef int fastest(Estimate* estimates, int count, int ruled, uint32_t skipped) noexcept:
    """Return the option to run, or -1. The one that the author's rule picks, else the first, which
    is the reference, serves until measurements say otherwise. Only near ones overrule a rule."""
    cdef double caution = 0.25 if ruled < 0 else 0.7, least = INFINITY, score
    cdef int place, found = -1, default = max(ruled, 0)
    for place in range(count):
        if skipped >> place & 1 or not (estimates[place].allowed or place == default):
            continue
        if not estimates[place].known or (place == ruled and estimates[place].spread > NEAR):
            score = -1e9 if place == default else 1e9
        elif place == default:
            score = estimates[place].mean - caution * estimates[place].spread
        else:
            score = estimates[place].mean + caution * estimates[place].spread + MARGIN
        if score < least:
            least, found = score, place
    return found


def rank_options(tuple options not None, values, int ruled):
    """Return the candidates that may serve these sizes, in the order that a route tries them."""
    cdef Sizes sizes
    cdef double point[MAX_SIZES]
    cdef Estimate estimates[MAX_OPTIONS]
    cdef uint32_t skipped = 0
    cdef int place
    read_sizes(values, &sizes)
    check_options(options, sizes.count)
    assess(options, &sizes, point, estimates)
    ranked = []
    while (place := fastest(estimates, len(options), ruled, skipped)) >= 0:
        ranked.append(option_at(options, place).candidate)
        skipped |= 1U << place
    return ranked


cdef int check_options(tuple options, int dimensions) except -1:
    cdef Option option
    if not 0 < len(options) <= MAX_OPTIONS:
        raise ValueError(f"a route has from 1 to {MAX_OPTIONS} options")
    for option in options:
        if option.evidence.curve.dimensions != dimensions:
            raise ValueError("the evidence is of another family")
    return 0


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class Situation:
    """One call, while its route decides."""

    cdef Call* call
    cdef Sizes* sizes
    cdef double point[MAX_SIZES]
    cdef Estimate estimates[MAX_OPTIONS]
    cdef int ruled, serving
    cdef uint32_t skipped
    cdef long calls  # That it stands for in the accounts. With none, it is not timed.
    cdef double seconds  # Expected of the serving option.
    cdef tuple values  # As users' hooks see them; made when the first needs them.

    cdef object ask(self, hook):
        cdef Binder binder = (<Dispatcher>self.call.dispatcher).binder
        cdef Call call
        if self.values is None:
            self.values = tuple([
                as_hooks_see(binder, i, <object>self.call.arguments[i]) for i in range(binder.count)
            ])
        if type(hook) is not Forward:
            return hook(*self.values)
        call.arguments, call.count = PySequence_Fast_ITEMS(self.values), binder.count
        return (<Forward>hook).run(&call)

    cdef double time_of(self, int place, double caution) noexcept:
        cdef Estimate* estimate = &self.estimates[place]
        return exp(estimate.mean + caution * estimate.spread) if estimate.known else self.seconds


cdef object as_hooks_see(Binder binder, Py_ssize_t position, value):
    cdef Words words
    if binder.modes[position] == AUTOMATIC_MODE and type(value) is <object>ndarray_type:
        return ndarray_spec(value, "numpy.ndarray", None)
    if binder.modes[position] == AUTOMATIC_MODE and type(value) is int:
        return value
    words_open(&words)
    try:
        value = binder.add_argument(&words, [], position, value)
    finally:
        words_close(&words)
    kind = type(value)
    if value is None or kind is TensorSpec or kind is int or kind is str or kind is bool_type:
        return value
    if kind is Opaque or kind is Sized:
        return value.type
    from heurcache.model.problem import visible

    return visible(value)
