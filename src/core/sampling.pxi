# Which calls of a user's operator to measure.
#
# Each call adds to a rival's urge what measuring it there is expected to save, over what that would
# cost. So measuring goes where the time does and where winners are close, and it fades as the
# curves become sure. The dispatcher's `_sample` hook does the measuring.

cdef enum:
    FEWEST_SIZES = 8  # A family that has met fewer tries nothing new, unless they keep recurring.
    LEAST_HISTORY = 500  # Calls. A family is expected to go on as if it had had this many.

cdef double PAYBACK = 4  # A family is expected to have this many more calls for each that it has had.
cdef double CHECK_SHARE = 0.006, RIVALS_SHARE = 0.003
cdef double FIRST_STEPS = 20  # Samples, whose cost a family may owe where it has no timings nearby.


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


cdef class SamplingRoute(CautiousRoute):
    """`limit` is the workspace limit."""

    cdef object limit
    cdef public bint measures
    # What copying and comparing add to a check, for each second that the reference takes.
    cdef public double handling
    cdef public double check_urge
    cdef double usual_scale
    cdef double beyond  # The share of recent calls that were beyond all before them.
    cdef double lows[MAX_SIZES]  # Of all the sizes met.
    cdef double highs[MAX_SIZES]

    def __init__(self, account, tuple options, int dimensions, limit, measures):
        super().__init__(account)
        check_options(options, dimensions)
        self.options, self.limit, self.measures, self.overhead = options, limit, measures, 5e-4
        for axis in range(dimensions):
            self.lows[axis], self.highs[axis] = INFINITY, -INFINITY

    cdef bint accepts(self, Situation it, int place) except -1:
        cdef Option option = option_at(self.options, place)
        try:
            return (option.when is None or it.ask(option.when)) and (
                option.workspace is None or 0 <= it.ask(option.workspace) <= self.limit
            )
        except Exception as error:
            propagate(error)
            return False

    cdef double regret(self, Situation it) except -1:
        """Return the seconds that a rival would surely save, had an earlier call been checked. They
        count towards its next check, whatever the account's balance."""
        cdef double most = 0, saving, size
        cdef Evidence evidence
        cdef bint within = True
        cdef int axis, place
        for axis in range(it.sizes.count):
            size = it.sizes.values[axis]
            within &= self.lows[axis] <= size <= self.highs[axis]
            self.lows[axis], self.highs[axis] = min(self.lows[axis], size), max(self.highs[axis], size)
        self.beyond += ((not within) - self.beyond) / 16
        if not (within and self.measures) or self.sizes_are_moving(it):
            return 0
        for place in range(len(self.options)):
            if it.estimates[place].known and not it.estimates[place].allowed and place != it.serving:
                evidence = option_at(self.options, place).evidence
                saving = (it.time_of(it.serving, -1) - it.time_of(place, 1)) / evidence.back_off
                if saving > 0 and self.accepts(it, place):
                    evidence.regret += saving * it.calls
                    most = max(most, saving)
        return most

    cdef inline bint sizes_are_moving(self, Situation it) noexcept:
        """Sizes that keep growing or shrinking leave behind whatever a check covers. Drawn at
        random, two in n are beyond the n before them on each axis."""
        return self.beyond > 0.2 + 8 * it.sizes.count / (self.account.calls + 1)

    cdef tuple request(self, Situation it):
        """Return what `_sample` should do with this call, or None: the candidate to run, those to
        check against it, the seconds that the call would have taken, whether it would have run
        another candidate, and if the check is only a routine one, its expected cost."""
        cdef int place, wanted = -1
        cdef double gains[MAX_OPTIONS]
        cdef double cost, scale = 0
        cdef Evidence evidence
        # A check has the reference serve the call.
        cdef double own = it.time_of(0, 0)
        cdef double check = 2 * self.overhead + self.handling * own + max(own - it.seconds, 0.0)
        for place in range(it.sizes.count):
            scale += it.point[place]
        self.usual_scale += (scale - self.usual_scale) / min(self.account.calls + 1, 64.0)

        self.weigh(it, gains)
        for place in range(len(self.options) if self.measures else 0):
            evidence = option_at(self.options, place).evidence
            cost = self.cost_of(it, place, check)
            evidence.urge += PAYBACK * it.calls * gains[place] / (cost * evidence.back_off)
            if place != it.serving and self.may_win_further_on(it, place):
                self.wait(it, evidence)
            if evidence.urge >= 1 or (evidence.waiting_since and self.is_step(it, place)):
                evidence.urge *= evidence.urge < 1
                if (wanted < 0 or gains[place] > gains[wanted]) and self.may_try(
                    it, place, gains[place], cost, scale
                ):
                    wanted = place
        if wanted >= 0:
            option_at(self.options, wanted).evidence.waiting_since = 0
            if it.estimates[wanted].allowed or wanted == it.serving:
                candidate = option_at(self.options, wanted).candidate
                return candidate, (), it.seconds, wanted != it.serving, 0.0

        cost = check + 2 * it.seconds
        if it.serving:
            self.check_urge += CHECK_SHARE * it.calls * it.seconds / cost
        if wanted < 0 and (self.check_urge < 1 or it.serving == 0):
            return None
        # The reference's run is the dear part, so check whatever else may well be the fastest, or is
        # close behind and adds little.
        cdef int best = it.serving if wanted < 0 else wanted
        cdef double cheap = min(4 * it.time_of(best, 0), 0.5 * check)
        checked = []
        for place in range(1, len(self.options)):
            if place == wanted or place == it.serving or (
                self.measures
                and not it.estimates[place].allowed
                and (
                    expected_saving(&it.estimates[best], &it.estimates[place]) > 1.5 * MARGIN
                    or it.time_of(place, 0) < cheap
                )
                and self.may_try(it, place, gains[place], 0, scale)
            ):
                option_at(self.options, place).evidence.regret = 0
                checked.append(option_at(self.options, place).candidate)
        candidate = option_at(self.options, 0).candidate
        return candidate, checked, it.seconds, it.serving != 0, cost * (wanted < 0)

    cdef void weigh(self, Situation it, double* gains) noexcept:
        """Give the seconds that measuring each option here would save, in one call of PAYBACK."""
        cdef int place, doubted, timings, count = len(self.options)
        cdef double gain, calls = self.account.calls, like
        cdef Evidence evidence
        cdef Estimate* serving = &it.estimates[it.serving]
        cdef Estimate* rival
        cdef bint only_reference = True
        for place in range(1, count):
            only_reference &= not it.estimates[place].allowed
        gains[it.serving] = 0
        for place in range(count):
            if place == it.serving:
                continue
            rival, doubted = &it.estimates[place], place
            gain = expected_saving(serving, rival) * it.seconds
            gains[place] = RIVALS_SHARE / PAYBACK / (count - 1) * it.seconds
            if rival.known and rival.allowed:
                if not serving.known or serving.spread > rival.spread:
                    doubted = it.serving
                if place == 0 and rival.mean < serving.mean + 3 * MARGIN:  # Noise may have ousted it.
                    gain = max(gain, 2 * MARGIN * it.seconds)
                # Each further timing says less, since most doubt that is left is a tie.
                timings = option_at(self.options, doubted).evidence.curve.count
                gain /= 1 + timings * timings / 150.0
            elif rival.known:
                evidence = option_at(self.options, place).evidence
                like = option_at(self.options, place).coverage.widening(it.sizes, it.point)
                like *= max(calls, LEAST_HISTORY)
                gain *= min(like, 3.0)
                if only_reference:  # A short call may widen an axis that long ones will need.
                    gain = max(gain, like * evidence.saved / max(calls, 1))
                if self.sizes_are_moving(it):
                    gain /= 32
            gains[doubted] += gain

    cdef double cost_of(self, Situation it, int place, double check) noexcept:
        if place == it.serving:
            return self.overhead + 0.03 * it.seconds
        cdef double seconds = it.time_of(place, 1)
        if it.estimates[place].spread > 2 * NEAR:  # That is a poor estimate. `is_safe` bounds the risk.
            seconds = min(seconds, 3 * it.seconds)
            if option_at(self.options, place).evidence.curve.varies:
                seconds = max(seconds, it.time_of(place, -0.5))
        if it.estimates[place].allowed:  # Even an equal one has a price: it changes the last bits.
            return self.overhead + max(seconds - it.seconds, 0.3 * it.seconds)
        return check + 2 * seconds

    cdef bint may_try(
        self, Situation it, int place, double gain, double cost, double scale
    ) except -1:
        cdef Account account = self.account
        cdef Evidence evidence = option_at(self.options, place).evidence
        cdef Estimate* estimate = &it.estimates[place]
        cdef double credit = account.credit
        cdef bint safe, started = account.experience >= FEWEST_SIZES or (
            account.experience >= 2 and account.calls >= FEWEST_TUNED_CALLS
        )
        if place == it.serving:
            return credit >= cost and started
        if not (estimate.allowed or (estimate.known and estimate.spread <= NEAR)):
            credit += account.share * min(account.used, FIRST_STEPS * self.overhead)
        if not estimate.known:
            # Nothing says how its time grows, so it starts on one of the smaller calls.
            safe = started and (scale <= self.usual_scale or account.calls >= PATIENCE)
        else:
            if gain >= cost / PAYBACK:  # The next few such calls will repay it.
                credit += 10 * (it.seconds + self.overhead)
            safe = self.is_safe(it, evidence)
        if not safe:
            if cost > 0:
                self.wait(it, evidence)
            return False
        if not estimate.allowed:
            credit = max(credit, 2 * evidence.regret)
        if credit < cost and evidence.waiting_since:  # So sizes in between are not what it lacks.
            evidence.waiting_since = account.calls
        return credit >= cost and not it.skipped >> place & 1 and self.accepts(it, place)
