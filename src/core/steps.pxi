# Where a rival may be tried. A call cannot be cut short, and a rival that is fast on small problems
# may be quadratic, so it approaches large ones by steps.

cdef enum:
    PATIENCE = 64  # Calls for which a rival waits for sizes between its timings and a risky call.

cdef double FLAT = 0.4  # Time that grows by a lower power of the sizes is mostly a fixed cost.
cdef double RISK_SHARE = 0.1  # Of the family's time so far, which one trial may put at risk.


cdef class CautiousRoute(Route):
    """`options` has the reference first."""

    cdef tuple options
    cdef public double overhead  # The seconds that Python adds to a sample.

    cdef bint is_safe(self, Situation it, Evidence evidence) noexcept:
        """Return whether a rival's timings rule out that it takes far too long here."""
        cdef double fair = 20 * (it.seconds + self.overhead), risk = RISK_SHARE * self.account.used
        cdef double if_quadratic = exp(evidence.curve.if_quadratic(it.point))
        if if_quadratic > fair and self.waited(evidence) < PATIENCE:
            return False
        if if_quadratic > fair + risk and self.loses_ground(evidence.curve):
            return False
        if self.has_high_fixed_cost(evidence.curve):
            risk = self.account.used
        return exp(evidence.curve.at_worst(it.point)) <= fair + risk

    cdef bint may_win_further_on(self, Situation it, int place) noexcept:
        """Return whether a rival's timings, all of far shorter calls, have shown no growth yet."""
        cdef Curve curve = option_at(self.options, place).evidence.curve
        return (
            it.estimates[place].known
            and it.estimates[place].spread > 2 * NEAR
            and not (curve.power >= FLAT or curve.varies)
            and it.seconds > 10 * exp(curve.logs[curve.top])
        )

    cdef void wait(self, Situation it, Evidence evidence) noexcept:
        cdef Curve curve = evidence.curve
        if not evidence.waiting_since or curve.gap(it.point) > curve.gap(evidence.goal):
            memcpy(evidence.goal, it.point, it.sizes.count * sizeof(double))
        evidence.waiting_since = evidence.waiting_since or self.account.calls

    cdef double waited(self, Evidence evidence) noexcept:
        return self.account.calls - evidence.waiting_since if evidence.waiting_since else -1

    cdef bint is_step(self, Situation it, int place) noexcept:
        """Return whether a waiting rival should try this call, which must bring it nearer to its
        goal. A short step costs as much as a long one, so for a while it waits for a long one."""
        cdef Evidence evidence = option_at(self.options, place).evidence
        cdef Curve curve = evidence.curve
        cdef double usual = min(self.overhead, self.account.used / max(self.account.calls, 1))
        cdef bint choosy = self.waited(evidence) < PATIENCE // 2
        if choosy and it.seconds <= 0.1 * usual:
            return False
        if not it.estimates[place].known:
            return True
        if curve.power > FEARED_POWER and it.time_of(place, -1) > 4 * it.seconds:
            return False  # It has lost already, and will only lose by more.
        cdef double gap = curve.gap(evidence.goal), left = curve.doublings(it.point, evidence.goal)
        return (left == 0 or left <= gap - max(1.0, choosy * gap / 4)) and (
            it.estimates[place].spread > NEAR or curve.doublings(curve.point(curve.top), it.point) > 1
        )

    cdef bint has_high_fixed_cost(self, Curve curve) noexcept:
        """Such an algorithm is meant for large problems, while a cheap one may be quadratic."""
        cdef Curve reference = option_at(self.options, 0).evidence.curve
        cdef double mean, spread
        return (
            curve.power < FLAT
            and not curve.varies
            and reference.predict(curve.point(curve.top), &mean, &spread)
            and curve.logs[curve.top] > mean + 1
        )

    cdef bint loses_ground(self, Curve curve) noexcept:
        """Return whether time has grown, and clearly faster than the reference's. At tiny sizes,
        that is all that a quadratic algorithm shows."""
        cdef Curve reference = option_at(self.options, 0).evidence.curve
        cdef double* start = curve.point(curve.below)
        cdef double* end = curve.point(curve.top)
        cdef double first, last, spread
        return (
            curve.power >= FLAT
            and reference.predict(start, &first, &spread)
            and reference.predict(end, &last, &spread)
            and curve.power > (last - first) / (LN2 * curve.doublings(start, end) + 1e-9) + FLAT / 2
        )
