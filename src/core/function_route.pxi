# The route of a user's operator. It serves by the family's curves, and tells Python of surprises.

cdef enum:
    ELSEWHERE = -2  # The place of a candidate that may serve, but is no option.
    CHANGED_AFTER = 5  # Slow calls in a row.
    THINNING = 8

SPEED_CHANGED_AFTER = CHANGED_AFTER
NO_OPTION = ELSEWHERE

cdef double SAVINGS_SHARE = 0.5
cdef double SURPRISE = 0.6  # In log time.
cdef double POLL_SECONDS = 2


@cython.final
cdef class FunctionRoute(SamplingRoute):
    """`rule` is the author's heuristic, and `places` has the option for each name that it may
    return, or -1 to ignore that."""

    cdef object rule
    cdef dict places
    cdef bint rule_has_failed
    cdef double polled, surprises
    cdef double short  # The log time under which a call may be left out of the accounts.
    cdef uint64_t last_shapes, turn

    def __init__(self, account, tuple options, int dimensions, rule, dict places, limit, measures):
        super().__init__(account, options, dimensions, limit, measures)
        self.rule, self.places, self.polled = rule, places, now()
        self.short = -INFINITY

    cdef object serve(self, Call* call, Sizes* sizes, Guess guess):
        cdef Situation it = self.situation(call, sizes, 0)
        cdef Dispatcher dispatcher = <Dispatcher>call.dispatcher
        if it is None:
            return to_python(call)
        if guess is None and self.account.calls < 256 and sizes.shapes == self.last_shapes:
            dispatcher._notice_repeat(as_tuple(call.arguments, call.count))
        self.last_shapes = sizes.shapes
        it.calls = self.weight(it) if guess is None else guess.unpaid
        if it.calls == 0:
            return self.run(it, None)
        self.short = log(self.overhead / 2)
        it.seconds = self.account.used / max(self.account.calls, 1)
        it.seconds = it.time_of(it.serving, 0.5)
        cdef double loss = self.regret(it)
        if len(self.options) > 1:
            request = self.request(it)
            if request is not None:
                seconds, result = dispatcher._sample(
                    self, as_tuple(call.arguments, call.count), *request
                )
                self.pay(seconds, it.calls, guess)
                if guess is not None:  # Its runner was chosen before this sample.
                    guess.left = 0
                return result
        result = self.run(it, guess)
        if guess is not None and loss > 0.1 * self.overhead:
            guess.left = 0
        return result

    cdef long weight(self, Situation it) noexcept:
        """Return the calls that one of a new size stands for. On cold caches the accounts cost as
        much as the choice, so among short calls that have their winner, a few stand for all."""
        cdef Estimate* serving = &it.estimates[it.serving]
        cdef Estimate* rival
        cdef int place
        if self.account.calls < LEAST_HISTORY or not (serving.known and serving.mean < self.short):
            return 1
        if option_at(self.options, it.serving).evidence.slow_calls:
            return 1
        for place in range(len(self.options)):
            rival = &it.estimates[place]
            if not rival.known or (rival.mean < serving.mean and not rival.allowed):
                return 1
        # Steps of the golden ratio leave short gaps, and keep time with no cycle in the calls.
        self.turn += 0x9E3779B97F4A7C15ULL
        return THINNING if (self.turn >> 32) * THINNING >> 32 == 0 else 0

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
        return it

    cdef object run(self, Situation it, Guess guess):
        cdef Option option = option_at(self.options, it.serving)
        cdef Call* call = it.call
        cdef double start = now() if it.calls else 0, seconds
        runner = option.vouched if it.ruled == it.serving else option.runner
        if runner is None:
            result = to_python(call)
            self.pay(now() - start, it.calls, guess)
            return result
        try:
            if isinstance(runner, Runner):
                result = (<Runner>runner).run(call)
            else:
                result = steal(
                    PyObject_Vectorcall(<PyObject*>runner, call.arguments, call.count, NULL)
                )
        except Exception as error:
            failure = error
        else:
            if it.calls:
                seconds = now() - start
                self.review(it, seconds, start)
                self.pay(seconds, it.calls, guess)
            if guess is not None:
                guess.option = it.serving
                guess.runner = <PyObject*>runner if isinstance(runner, Runner) else NULL
            return result
        return self.fall_back(call, it.sizes, it.serving, it.skipped, failure)

    cdef object fall_back(self, Call* call, Sizes* sizes, int failed, uint32_t skipped, error):
        cdef Situation it
        if isinstance(error, Decline):
            it = self.situation(call, sizes, skipped | 1U << failed)
            if it is None:
                raise error
            it.calls = 1
            return self.run(it, None)
        if failed == 0 and not isinstance(error, MemoryError):
            raise error
        candidate = option_at(self.options, failed).candidate
        return (<Dispatcher>call.dispatcher)._guess_failed(
            candidate, as_tuple(call.arguments, call.count), error
        )

    cdef int review(self, Situation it, double seconds, double start) except -1:
        """Credit what a call has saved, and tell Python if it was not as the curve expected."""
        cdef Option option = option_at(self.options, it.serving)
        cdef Estimate* estimate = &it.estimates[it.serving]
        cdef Dispatcher dispatcher = <Dispatcher>it.call.dispatcher
        cdef double expected = exp(estimate.mean), error, share
        cdef int default = max(it.ruled, 0)
        if len(self.options) == 1:
            return 0
        if it.serving != default and it.estimates[default].known:
            saved = max(it.time_of(default, -0.5) - seconds, 0.0) * it.calls
            self.account.credit += SAVINGS_SHARE * saved
            option.evidence.saved += saved
        if estimate.known and self.measures:
            error = log(max(seconds, 1e-9)) - estimate.mean
            slow = error > SURPRISE + estimate.spread and seconds > 0.1 * self.overhead
            option.evidence.slow_calls = option.evidence.slow_calls + 1 if slow else 0
            if fabs(error) > SURPRISE:
                # Near timings, that is mostly noise. Far from them, the curve is wrong.
                share = 0.25 if estimate.spread > NEAR else 0.05
                self.surprises += share * fabs(seconds - expected) * it.calls
            if self.surprises > self.overhead:
                self.surprises = 0
                # Checks must not starve this, since the curve says which of them are worth most.
                if self.account.credit > -2 * FIRST_STEPS * self.overhead:
                    arguments = as_tuple(it.call.arguments, it.call.count)
                    dispatcher._surprised(self, arguments, option.candidate, seconds, expected)
        if it.serving and start - self.polled > POLL_SECONDS:
            self.polled = start
            dispatcher._poll(as_tuple(it.call.arguments, it.call.count))
        return 0
