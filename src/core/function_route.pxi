# The route of a user's operator. It serves by the family's curves, and picks the calls to measure.
#
# Each call adds to a rival's urge what measuring it there is expected to save, over what that would
# cost. So measuring goes where the time does and where winners are close, and it fades as the
# curves become sure. The dispatcher's `_sample` hook does the measuring.

cdef enum:
    MAX_OPTIONS = 32
    FEWEST_SIZES = 8  # A family that has met fewer tries nothing new, unless they keep recurring.
    ELSEWHERE = -2  # The place of a candidate that may serve, but is no option.
    CHANGED_AFTER = 5  # Slow calls in a row.

MOST_OPTIONS = MAX_OPTIONS
SPEED_CHANGED_AFTER = CHANGED_AFTER
NO_OPTION = ELSEWHERE

cdef double MARGIN = 0.05  # By which, in log time, a rival must beat the default.
cdef double PAYBACK = 4  # Measuring may cost this many times the loss that it is expected to end.
cdef double CHECK_SHARE = 0.006, RIVALS_SHARE = 0.003, SAVINGS_SHARE = 0.25, LOSS_SHARE = 0.5
cdef double NEAR = 0.4  # The most spread of an estimate that has timings nearby.
cdef double FLAT = 0.4  # Time that grows by a lower power of the sizes is mostly a fixed cost.
cdef double SURPRISE = 0.6  # In log time.
cdef double POLL_SECONDS = 2


cdef struct Estimate:
    double mean, spread
    bint known, allowed


@cython.final
cdef class Option:
    """A candidate. `when` and `workspace` take a problem's values as users' hooks see them. Without
    a `runner`, its calls are planned in Python. A `trusted` one needs no check."""

    cdef readonly object candidate
    cdef Evidence evidence
    cdef bint trusted
    cdef object runner, when, workspace

    def __init__(
        self, candidate, Evidence evidence not None, trusted, runner=None, when=None, workspace=None
    ):
        self.candidate, self.evidence, self.trusted = candidate, evidence, trusted
        self.runner, self.when, self.workspace = runner, when, workspace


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
        estimate.allowed = option.trusted or option.evidence.coverage.holds(sizes)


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


cdef double expected_saving(Estimate* serving, Estimate* rival) noexcept:
    """Return the share of a call's time that running the rival instead is expected to save, counting
    nothing where it turns out slower."""
    if not (serving.known and rival.known):
        return 0.5
    cdef double width = 0.4 * hypot(serving.spread, rival.spread)
    # A rival that has been timed only far away may have shown nothing but its fixed costs.
    cdef double hope = max(rival.spread - NEAR, 0.0)
    cdef double gap = (serving.mean - rival.mean + hope - MARGIN) / width
    return 0.0 if gap < -12 else 1 - exp(-width * (gap if gap > 12 else log1p(exp(gap))))


@cython.final
cdef class Situation:
    """One call, while its route decides."""

    cdef Call* call
    cdef Sizes* sizes
    cdef double point[MAX_SIZES]
    cdef Estimate estimates[MAX_OPTIONS]
    cdef int ruled, serving
    cdef uint32_t skipped
    cdef double seconds  # Expected of the serving option.
    cdef list values  # As users' hooks see them; made when the first needs them.

    cdef object ask(self, hook):
        cdef Binder binder = (<Dispatcher>self.call.dispatcher).binder
        cdef Words words
        if self.values is None:
            words_open(&words)
            try:
                self.values = [
                    as_hooks_see(binder.add_argument(&words, [], i, <object>self.call.arguments[i]))
                    for i in range(binder.count)
                ]
            finally:
                words_close(&words)
        return hook(*self.values)

    cdef double time_of(self, int place, double caution) noexcept:
        cdef Estimate* estimate = &self.estimates[place]
        return exp(estimate.mean + caution * estimate.spread) if estimate.known else self.seconds


cdef object as_hooks_see(value):
    kind = type(value)
    if value is None or kind is TensorSpec or kind is int or kind is str or kind is bool_type:
        return value
    if kind is Opaque or kind is Sized:
        return value.type
    from heurcache.model.problem import visible

    return visible(value)


@cython.final
cdef class FunctionRoute(Route):
    """`options` has the reference first. `rule` is the author's heuristic, and `places` has the
    option for each name that it may return, or -1 to ignore that. `limit` is the workspace limit."""

    cdef tuple options
    cdef object rule, limit
    cdef dict places
    cdef public bint measures
    cdef bint rule_has_failed
    cdef public double overhead  # The seconds that Python adds to a sample.
    cdef public double check_urge
    cdef double polled, surprises, usual_scale
    cdef uint64_t last_shapes

    def __init__(self, account, tuple options, int dimensions, rule, dict places, limit, measures):
        super().__init__(account)
        check_options(options, dimensions)
        self.options, self.rule, self.places, self.limit = options, rule, places, limit
        self.measures, self.overhead, self.polled = measures, 5e-4, now()

    cdef object serve(self, Call* call, Sizes* sizes, Guess guess):
        cdef Situation it = self.situation(call, sizes, 0)
        cdef Dispatcher dispatcher = <Dispatcher>call.dispatcher
        if it is None:
            return to_python(call)
        if guess is None and self.account.calls < 256 and sizes.shapes == self.last_shapes:
            dispatcher._notice_repeat(as_tuple(call.arguments, call.count))
        self.last_shapes = sizes.shapes
        cdef double loss = 0 if guess is None else self.loss_to_coverage(it)
        if loss:  # These sizes recur, so a check here is sure to end it.
            self.account.credit += LOSS_SHARE * loss * guess.unpaid
        if len(self.options) > 1:
            request = self.request(it, 1 if guess is None else guess.unpaid)
            if request is not None:
                seconds, result = dispatcher._sample(
                    self, as_tuple(call.arguments, call.count), *request
                )
                self.pay(seconds, guess)
                if guess is not None:  # Its runner was chosen before this sample.
                    guess.left = 0
                return result
        result = self.run(it, guess)
        if loss > 0.1 * self.overhead:
            guess.left = 0
        return result

    cdef double loss_to_coverage(self, Situation it) except -1:
        """Return the seconds that a rival would surely save, if only its checks covered the call."""
        cdef double loss = 0, saving
        cdef int place
        for place in range(len(self.options) if self.measures else 0):
            if it.estimates[place].known and not it.estimates[place].allowed and place != it.serving:
                saving = it.time_of(it.serving, -1) - it.time_of(place, 1)
                saving /= option_at(self.options, place).evidence.back_off
                if saving > loss and self.accepts(it, place):
                    loss = saving
        return loss

    cdef object recover(self, Call* call, Sizes* sizes, Guess guess, error):
        return self.fall_back(call, sizes, guess.option, 0, error)

    cdef Situation situation(self, Call* call, Sizes* sizes, uint32_t skipped):
        """Choose the option to run. Return None to leave that to Python."""
        cdef Situation it = Situation.__new__(Situation)
        it.call, it.sizes, it.skipped, it.ruled = call, sizes, skipped, -1
        assess(self.options, sizes, it.point, it.estimates)
        if self.rule is not None:
            try:
                name = it.ask(self.rule)
                it.ruled = -1 if name is None else self.places[name]
            except Exception as error:
                propagate(error)
                if not self.rule_has_failed:  # Python gives the warning.
                    self.rule_has_failed = True
                    return None
            if it.ruled == ELSEWHERE:
                return None
            it.estimates[max(it.ruled, 0)].allowed = True
        while True:
            it.serving = fastest(it.estimates, len(self.options), it.ruled, it.skipped)
            if it.serving < 0:
                return None
            if self.accepts(it, it.serving):
                break
            it.skipped |= 1U << it.serving
        it.seconds = self.account.used / max(self.account.calls, 1)
        it.seconds = it.time_of(it.serving, 0.5)
        return it

    cdef bint accepts(self, Situation it, int place) except -1:
        cdef Option option = option_at(self.options, place)
        try:
            return (option.when is None or it.ask(option.when)) and (
                option.workspace is None or 0 <= it.ask(option.workspace) <= self.limit
            )
        except Exception as error:
            propagate(error)
            return False

    cdef object run(self, Situation it, Guess guess):
        cdef Option option = option_at(self.options, it.serving)
        cdef Call* call = it.call
        cdef double start = now(), seconds
        if option.runner is None:
            result = to_python(call)
            self.pay(now() - start, guess)
            return result
        try:
            if isinstance(option.runner, Runner):
                result = (<Runner>option.runner).run(call)
            else:
                result = steal(
                    PyObject_Vectorcall(<PyObject*>option.runner, call.arguments, call.count, NULL)
                )
        except Exception as error:
            failure = error
        else:
            seconds = now() - start
            self.review(it, seconds, start, 1 if guess is None else guess.unpaid)
            self.pay(seconds, guess)
            if guess is not None:
                guess.option = it.serving
                guess.runner = <PyObject*>option.runner if isinstance(option.runner, Runner) else NULL
            return result
        return self.fall_back(call, it.sizes, it.serving, it.skipped, failure)

    cdef object fall_back(self, Call* call, Sizes* sizes, int failed, uint32_t skipped, error):
        cdef Situation it
        if isinstance(error, Decline):
            it = self.situation(call, sizes, skipped | 1U << failed)
            if it is None:
                raise error
            return self.run(it, None)
        if failed == 0 and not isinstance(error, MemoryError):
            raise error
        candidate = option_at(self.options, failed).candidate
        return (<Dispatcher>call.dispatcher)._guess_failed(
            candidate, as_tuple(call.arguments, call.count), error
        )

    cdef int review(self, Situation it, double seconds, double start, long calls) except -1:
        """Credit what a call has saved, and tell Python if it was not as the curve expected."""
        cdef Option option = option_at(self.options, it.serving)
        cdef Estimate* estimate = &it.estimates[it.serving]
        cdef Dispatcher dispatcher = <Dispatcher>it.call.dispatcher
        cdef double expected = exp(estimate.mean), error
        cdef int default = max(it.ruled, 0)
        if len(self.options) == 1:
            return 0
        if it.serving != default and it.estimates[default].known:
            saved = it.time_of(default, -0.5) - seconds
            self.account.credit += SAVINGS_SHARE * max(saved, 0.0) * calls
        if estimate.known and self.measures:
            error = log(max(seconds, 1e-9)) - estimate.mean
            slow = error > SURPRISE + estimate.spread and seconds > 0.1 * self.overhead
            option.evidence.slow_calls = option.evidence.slow_calls + 1 if slow else 0
            if fabs(error) > SURPRISE:
                self.surprises += fabs(seconds - expected) * calls
                if self.surprises > 20 * self.overhead and self.account.credit > 0:
                    self.surprises = 0
                    arguments = as_tuple(it.call.arguments, it.call.count)
                    dispatcher._surprised(self, arguments, option.candidate, seconds, expected)
        if it.serving and start - self.polled > POLL_SECONDS:
            self.polled = start
            dispatcher._poll(as_tuple(it.call.arguments, it.call.count))
        return 0

    cdef tuple request(self, Situation it, long calls):
        """Return what `_sample` should do with this call, or None: the candidate to run, those to
        check against it, the seconds that the call would have taken, and if the check is only a
        routine one, its expected cost."""
        cdef int place, doubted, timings, count = len(self.options), wanted = -1
        cdef double gains[MAX_OPTIONS]
        cdef double gain, cost, scale = 0
        cdef Evidence evidence
        cdef Estimate* serving = &it.estimates[it.serving]
        # A check has the reference serve the call.
        cdef double check = 2 * self.overhead + max(it.time_of(0, 0) - it.seconds, 0.0)
        for place in range(it.sizes.count):
            scale += it.point[place]
        self.usual_scale += (scale - self.usual_scale) / min(self.account.calls + 1, 64.0)

        gains[it.serving] = 0
        for place in range(count):
            if place != it.serving:
                gain = expected_saving(serving, &it.estimates[place]) * it.seconds
                gains[place] = RIVALS_SHARE / PAYBACK / (count - 1) * it.seconds
                doubted = place
                if it.estimates[place].known and it.estimates[place].allowed:
                    if not serving.known or serving.spread > it.estimates[place].spread:
                        doubted = it.serving
                    # Each further timing says less, since most doubt that is left is a tie.
                    timings = option_at(self.options, doubted).evidence.curve.count
                    gain /= 1 + timings * timings / 150.0
                gains[doubted] += gain
        for place in range(count if self.measures else 0):
            evidence = option_at(self.options, place).evidence
            cost = self.cost_of(it, place, check)
            evidence.urge += PAYBACK * calls * gains[place] / (cost * evidence.back_off)
            if it.estimates[place].known and it.estimates[place].spread > 2 * NEAR:
                evidence.too_far |= place != it.serving and self.may_win_further_on(it, place)
            if evidence.urge >= 1 or (evidence.too_far and it.estimates[place].spread > NEAR):
                evidence.urge *= evidence.urge < 1
                if (wanted < 0 or gains[place] > gains[wanted]) and self.may_try(
                    it, place, gains[place], cost, scale
                ):
                    wanted = place
        if wanted >= 0:
            option_at(self.options, wanted).evidence.too_far = False
        if wanted >= 0 and (it.estimates[wanted].allowed or wanted == it.serving):
            return option_at(self.options, wanted).candidate, (), it.seconds, 0.0

        cost = check + 2 * it.seconds
        if it.serving:
            self.check_urge += CHECK_SHARE * calls * it.seconds / cost
        if wanted < 0 and (self.check_urge < 1 or it.serving == 0):
            return None
        # The reference's run is the dear part, so check whatever else may well be the fastest, or is
        # close behind and adds little.
        cdef int best = it.serving if wanted < 0 else wanted
        cdef double cheap = min(1.5 * it.time_of(best, 0), 0.2 * check)
        checked = [
            option_at(self.options, place).candidate
            for place in range(1, count)
            if place == wanted or place == it.serving or (
                self.measures
                and not it.estimates[place].allowed
                and (
                    expected_saving(&it.estimates[best], &it.estimates[place]) > 1.5 * MARGIN
                    or it.time_of(place, 0) < cheap
                )
                and self.may_try(it, place, gains[place], 0, scale)
            )
        ]
        return option_at(self.options, 0).candidate, checked, it.seconds, cost * (wanted < 0)

    cdef bint may_win_further_on(self, Situation it, int place) noexcept:
        """Return whether a rival's timings, all of far shorter calls, have shown no growth yet."""
        cdef Curve curve = option_at(self.options, place).evidence.curve
        return not curve.power >= FLAT and it.seconds > 10 * exp(curve.logs[curve.top])

    cdef bint has_high_fixed_cost(self, Curve curve) noexcept:
        """Such an algorithm is meant for large problems, while a cheap one may be quadratic."""
        cdef Curve reference = option_at(self.options, 0).evidence.curve
        cdef double mean, spread
        return (
            curve.power < FLAT
            and reference.predict(curve.point(curve.top), &mean, &spread)
            and curve.logs[curve.top] > mean + 1
        )

    cdef double cost_of(self, Situation it, int place, double check) noexcept:
        if place == it.serving:
            return self.overhead + 0.03 * it.seconds
        cdef double seconds = it.time_of(place, 1)
        if it.estimates[place].spread > 2 * NEAR:  # That is no estimate. `may_try` bounds the risk.
            seconds = min(seconds, 3 * it.seconds)
        if it.estimates[place].allowed:  # Even an equal one has a price: it changes the last bits.
            return self.overhead + max(seconds - it.seconds, 0.3 * it.seconds)
        return check + 2 * seconds

    cdef bint may_try(
        self, Situation it, int place, double gain, double cost, double scale
    ) except -1:
        cdef Account account = self.account
        cdef Evidence evidence = option_at(self.options, place).evidence
        cdef double credit = account.credit
        cdef bint started = account.experience >= FEWEST_SIZES or (
            account.experience >= 2 and account.calls >= FEWEST_TUNED_CALLS
        )
        if place == it.serving:
            return credit >= cost and started
        if not it.estimates[place].known:
            # Nothing says how its time grows, so it starts on one of the smaller calls.
            if not started or (scale > self.usual_scale and account.calls < 64):
                evidence.too_far |= cost > 0
                return False
        else:
            if gain >= cost / PAYBACK:  # The next few such calls will repay it.
                credit += 3 * it.seconds + 10 * self.overhead
            worst = exp(evidence.curve.at_worst(it.point))
            # Where no sizes come in between, the risk may grow with the time that is being lost.
            risk = account.used if self.has_high_fixed_cost(evidence.curve) else 0.0
            if worst > 10 * (it.seconds + self.overhead) + max(credit, risk):
                evidence.too_far |= cost > 0
                return False
        return credit >= cost and not it.skipped >> place & 1 and self.accepts(it, place)
