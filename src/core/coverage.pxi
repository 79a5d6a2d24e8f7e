# The sizes that a candidate's passed checks vouch for.

cdef enum:
    # An integer up to this is often an axis or an option, so it must have passed itself, unless it
    # is positive and far larger ones have.
    SMALL = 4

cdef double AWKWARD_SHARE = 0.05  # A guess at the calls that are as awkward as one within the spans.

cdef struct Span:
    double low, high
    int64_t divisor  # Of every size that has passed; negative once a fraction has.
    uint64_t at_most  # The axes that were no larger than this one in every check.
    uint32_t small  # A bit for each small integer that has passed.
    bint any_base  # Whether a size that is no power of two has passed.
    bint any_even  # A median, or a centred window, is often right only for odd sizes.


cdef inline bint is_whole(double size) noexcept:
    return fabs(size) < 2.0**62 and size == <int64_t>size


cdef inline uint32_t small_bit(double size) noexcept:
    return 1 << <int>(size + SMALL) if fabs(size) <= SMALL and is_whole(size) else 0


cdef inline bint is_power_of_two(double size) noexcept:
    return is_whole(size) and llabs(<int64_t>size) & (llabs(<int64_t>size) - 1) == 0


cdef inline uint64_t axes_up_to(Sizes* sizes, int axis) noexcept:
    cdef uint64_t found = 0
    cdef int other
    for other in range(sizes.count):
        found |= <uint64_t>(sizes.values[other] <= sizes.values[axis]) << other
    return found


cdef inline double product_of(Sizes* sizes) noexcept:
    cdef double product = 1
    cdef int axis
    for axis in range(sizes.count):
        product *= max(fabs(sizes.values[axis]), 1.0)
    return product


@cython.final
cdef class Coverage:
    """The sizes that are no larger, smaller or more awkward than those of some passed checks.

    Whatever block size an algorithm works in, it has met a remainder unless that block divides
    every size that passed. So only multiples of their greatest common divisor are covered.
    """

    cdef int count  # Of sizes; negative before the first check.
    cdef Span spans[MAX_SIZES]
    cdef double largest  # Of the products of all the sizes, where that is a limit.

    def __cinit__(self):
        self.count = -1

    def covers(self, values):
        cdef Sizes sizes
        read_sizes(values, &sizes)
        return self.holds(&sizes)

    def spans_of(self):
        """Return the least and the greatest size of each axis."""
        return [(self.spans[axis].low, self.spans[axis].high) for axis in range(self.count)]

    def add(self, values, bint multiplied):
        """Note a passed check. Return whether it covers anything new.

        If the sizes are `multiplied` to count elements, so that an index could overflow, their
        product is a limit too.
        """
        cdef Sizes sizes
        cdef Span* span
        cdef double size
        cdef int axis
        read_sizes(values, &sizes)
        with cython.critical_section(self):
            if self.holds(&sizes):
                return False
            for axis in range(sizes.count):
                span, size = &self.spans[axis], sizes.values[axis]
                if self.count < 0:
                    span[0] = Span(size, size, 0, ~0ULL, 0, False, False)
                span.low, span.high = min(span.low, size), max(span.high, size)
                whole = span.divisor >= 0 and is_whole(size)
                span.divisor = gcd(span.divisor, <int64_t>size) if whole else -1
                span.at_most &= axes_up_to(&sizes, axis)
                span.small |= small_bit(size)
                span.any_base |= not is_power_of_two(size)
                span.any_even |= whole and <int64_t>size % 2 == 0
            self.largest = max(self.largest, product_of(&sizes)) if multiplied else INFINITY
            self.count = sizes.count
        return True

    cdef double widening(self, Sizes* sizes, const double* point) noexcept:
        """Return about what share of all calls a check of these sizes would add to those covered."""
        cdef double share = 0, low, high, beyond
        cdef int axis
        for axis in range(self.count):
            if not self.spans[axis].low <= sizes.values[axis] <= self.spans[axis].high:
                low, high = place_of(self.spans[axis].low), place_of(self.spans[axis].high)
                beyond = max(low - point[axis], point[axis] - high)
                share = max(share, beyond / (high - low + beyond + 1))
        return share or AWKWARD_SHARE

    cdef bint holds(self, Sizes* sizes) noexcept:
        cdef Span* span
        cdef double size
        cdef int axis
        if self.count != sizes.count or product_of(sizes) > self.largest:
            return False
        for axis in range(self.count):
            span, size = &self.spans[axis], sizes.values[axis]
            if not span.low <= size <= span.high:
                return False
            if span.at_most & ~axes_up_to(sizes, axis):
                return False
            if span.divisor >= 0 and (
                not is_whole(size)
                or (small_bit(size) & ~span.small and (size <= 0 or span.high <= 4 * SMALL))
                or (span.divisor > 1 and <int64_t>size % span.divisor)
                or not (span.any_base or is_power_of_two(size))
                or not (span.any_even or <int64_t>size % 2)
            ):
                return False
        return True


cdef inline double place_of(double size) noexcept:
    """Return a size's place on a scale of doublings: log2 of twice it, to within 0.008."""
    cdef double doubled = 2 * max(fabs(size), 0.5), part
    cdef uint64_t bits
    memcpy(&bits, &doubled, 8)
    part = (bits & ((1ULL << 52) - 1)) / 2.0**52
    return copysign(<int>(bits >> 52) - 1023 + part + 0.346 * part * (1 - part), size)


cdef inline void place_sizes(Sizes* sizes, double* point) noexcept:
    cdef int axis
    for axis in range(sizes.count):
        point[axis] = place_of(sizes.values[axis])
