# A candidate's time over the sizes of one family.

cdef enum:
    MAX_TIMINGS = 64

# Variances, in squared natural logarithms of time.
cdef double LEVEL_VARIANCE = 4, SLOPE_VARIANCE = 0.1, NOISE = 0.006, DOUBTFUL_NOISE = 0.15
cdef double LN2 = log(2)

# Time is feared to grow as this power of a size, and beyond so many doublings as steeply as it has.
cdef double FEARED_POWER = 1.2, FEW_DOUBLINGS = 3


cdef inline double local_covariance(double squared_distance) noexcept:
    """A wide part for the bend from fixed costs to work, and a narrow one for caches."""
    return 0.6 / (1 + squared_distance * (1.0 / 16)) + 0.03 / (1 + squared_distance)


@cython.final
cdef class Curve:
    """A Gaussian process for log time over log sizes: a power law in their magnitudes, and local
    departures from it.

    It is fitted here and not by NumPy, whose BLAS ends the process if it cannot get its buffers.
    Its arrays never move, so a thread that reads during a fit gets at worst a poor estimate.
    """

    cdef int dimensions, fitted
    cdef readonly int count
    cdef double* points  # The oldest first.
    cdef double logs[MAX_TIMINGS]
    cdef double weights[MAX_TIMINGS]
    cdef bint doubtful[MAX_TIMINGS]
    cdef double level
    cdef double slopes[MAX_SIZES]
    cdef double stretch[MAX_SIZES]
    # Its largest problem, and the power by which time grew from one below that, or NaN.
    cdef int top, below
    cdef double power
    cdef bint varies  # Its timings differ by more than noise and caches explain.

    def __cinit__(self, int dimensions):
        if not 0 <= dimensions <= MAX_SIZES:
            raise ValueError(f"a family has at most {MAX_SIZES} sizes")
        self.dimensions = dimensions
        self.points = <double*>calloc(MAX_TIMINGS * dimensions + 1, sizeof(double))
        if self.points == NULL:
            raise MemoryError()
        for axis in range(dimensions):
            self.stretch[axis] = 1

    def __dealloc__(self):
        free(self.points)

    def add(self, values, double seconds, bint doubtful):
        """Note a timing, which counts from the next `fit`."""
        cdef double point[MAX_SIZES]
        self.read_point(values, point)
        with cython.critical_section(self):
            if self.count == MAX_TIMINGS:
                self.remove(self.most_redundant())
            memcpy(self.point(self.count), point, self.dimensions * sizeof(double))
            self.logs[self.count], self.doubtful[self.count] = log(max(seconds, 1e-9)), doubtful
            self.weights[self.count] = 0
            self.count += 1

    def forget(self):
        """Drop every timing."""
        with cython.critical_section(self):
            self.count = self.fitted = 0

    def fit(self):
        cdef double noises[MAX_TIMINGS]
        cdef double excess
        cdef int i, axis
        cdef bint again = False
        with cython.critical_section(self):
            for axis in range(self.dimensions):
                self.stretch[axis] = 64  # While all its values are small, each stands alone.
                for i in range(self.count):
                    if fabs(self.point(i)[axis]) > log2(2 * SMALL):
                        self.stretch[axis] = 1
            for i in range(self.count):
                noises[i] = DOUBTFUL_NOISE if self.doubtful[i] else NOISE
            self.solve(noises)
            for i in range(self.count):  # Noise only adds time, so trust slow outliers less.
                excess = noises[i] * self.weights[i]
                if excess > 0.1:
                    noises[i] += 8 * excess * excess
                    again = True
            if again:
                self.solve(noises)
            self.find_power()
            self.fitted = self.count

    def seconds(self, values):
        """Return the expected time, or None if there is no timing."""
        cdef double point[MAX_SIZES]
        cdef double mean, spread
        self.read_point(values, point)
        return exp(mean) if self.predict(point, &mean, &spread) else None

    cdef bint predict(self, const double* point, double* mean, double* spread) noexcept:
        """Give log time and its uncertainty, which grows with the distance to the timings."""
        cdef double total = self.level, nearest = INFINITY, near = 0, distance
        cdef int i, count = self.fitted
        for i in range(self.dimensions):
            total += self.slopes[i] * fabs(point[i])
        for i in range(count):
            distance = self.squared_distance(point, self.point(i))
            total += self.weights[i] * local_covariance(distance)
            distance += 0.5 * self.doubtful[i]
            nearest = min(nearest, distance)
            near += max(1 - 0.5 * distance, 0.0)
        mean[0] = min(total, 20.0)
        spread[0] = min(0.12 / sqrt(1 + near) + (0.12 + 0.3 / max(count, 1)) * sqrt(nearest), 2.0)
        return count > 0

    cdef double if_quadratic(self, const double* point) noexcept:
        """Return log time, if it grew as the square of one size from every timing on."""
        cdef double least = INFINITY, growth
        cdef int i, axis
        for i in range(self.fitted):
            growth = 0
            for axis in range(self.dimensions):
                growth = max(growth, fabs(point[axis]) - fabs(self.point(i)[axis]))
            least = min(least, self.logs[i] + 2 * LN2 * growth)
        return least

    cdef double at_worst(self, const double* point) noexcept:
        """Return log time, if it grew faster than each different size from every timing on."""
        cdef double least = INFINITY, growth, steeper = min(self.power, 3.0) - FEARED_POWER
        cdef int i
        for i in range(self.fitted):
            growth = self.doublings(self.point(i), point)
            growth = FEARED_POWER * growth + (
                steeper * max(growth - FEW_DOUBLINGS, 0.0) if self.power > FEARED_POWER else 0.0
            )
            least = min(least, self.logs[i] + LN2 * growth)
        return least

    cdef double gap(self, const double* point) noexcept:
        """Return the fewest doublings that lead from a timing to a point."""
        cdef double least = INFINITY
        cdef int i
        for i in range(self.fitted):
            least = min(least, self.doublings(self.point(i), point))
        return least

    cdef double doublings(self, const double* start, const double* end) noexcept:
        """Return how often the different sizes double between two points."""
        cdef double growth = 0, last = 0
        cdef int axis
        for axis in range(self.dimensions):
            if end[axis] != last:
                growth += max(fabs(end[axis]) - fabs(start[axis]), 0.0)
            last = end[axis]
        return growth

    cdef void find_power(self) noexcept:
        cdef double growth, shortest = INFINITY, power = NAN, least = INFINITY, most = -INFINITY
        cdef double* here
        cdef int i, top = 0, below = 0
        for i in range(self.count):
            here, least, most = self.point(i), min(least, self.logs[i]), max(most, self.logs[i])
            if self.doublings(self.point(top), here) >= self.doublings(here, self.point(top)):
                top = i
        for i in range(self.count):
            growth = self.doublings(self.point(i), self.point(top))
            if 0.7 < growth <= shortest:  # Over less, noise would hide it.
                shortest, power = growth, (self.logs[top] - self.logs[i]) / (LN2 * growth)
                below = i
        self.top, self.below, self.power, self.varies = top, below, power, most - least > 1.5

    cdef int read_point(self, values, double* point) except -1:
        cdef Sizes sizes
        read_sizes(values, &sizes)
        if sizes.count != self.dimensions:
            raise ValueError(f"expected {self.dimensions} sizes, not {sizes.count}")
        place_sizes(&sizes, point)
        return 0

    cdef inline double* point(self, int i) noexcept:
        return self.points + i * self.dimensions

    cdef inline double squared_distance(self, const double* a, const double* b) noexcept:
        cdef double total = 0
        cdef int axis
        for axis in range(self.dimensions):
            total += self.stretch[axis] * (a[axis] - b[axis]) * (a[axis] - b[axis])
        return total

    cdef int most_redundant(self) noexcept:
        """Return the older of the two timings that are nearest to each other."""
        cdef double least = INFINITY, distance
        cdef int i, j, found = 0
        for i in range(self.count):
            for j in range(i + 1, self.count):
                distance = self.squared_distance(self.point(i), self.point(j)) - self.doubtful[i]
                if distance < least:
                    least, found = distance, i
        return found

    cdef void remove(self, int i) noexcept:
        cdef int later = self.count - 1 - i
        memmove(self.point(i), self.point(i + 1), later * self.dimensions * sizeof(double))
        memmove(self.logs + i, self.logs + i + 1, later * sizeof(double))
        memmove(self.weights + i, self.weights + i + 1, later * sizeof(double))
        memmove(self.doubtful + i, self.doubtful + i + 1, later * sizeof(bint))
        self.count -= 1
        self.fitted = min(self.fitted, self.count)

    cdef void solve(self, const double* noises) noexcept:
        """Set the weights, by a Cholesky factorisation of the timings' covariance."""
        cdef double factor[MAX_TIMINGS * MAX_TIMINGS]
        cdef double centre[MAX_SIZES]
        cdef double solved[MAX_TIMINGS]
        cdef int i, j, k, n = self.count, d = self.dimensions
        cdef double total, mean = 0
        cdef double prior = LN2 / max(d, 1)  # Doubling every size doubles the time.
        for k in range(d):
            centre[k] = 0
            for i in range(n):
                centre[k] += fabs(self.point(i)[k]) / n
        for i in range(n):
            mean += self.logs[i] / n
        for i in range(n):
            for j in range(i + 1):
                total = LEVEL_VARIANCE + noises[i] * (i == j)
                total += local_covariance(self.squared_distance(self.point(i), self.point(j)))
                for k in range(d):
                    total += (
                        SLOPE_VARIANCE
                        * (fabs(self.point(i)[k]) - centre[k])
                        * (fabs(self.point(j)[k]) - centre[k])
                    )
                for k in range(j):
                    total -= factor[i * n + k] * factor[j * n + k]
                factor[i * n + j] = sqrt(max(total, 1e-9)) if i == j else total / factor[j * n + j]
            total = self.logs[i] - mean
            for k in range(d):
                total -= prior * (fabs(self.point(i)[k]) - centre[k])
            for k in range(i):
                total -= factor[i * n + k] * solved[k]
            solved[i] = total / factor[i * n + i]
        for i in reversed(range(n)):
            for k in range(i + 1, n):
                solved[i] -= factor[k * n + i] * solved[k]
            solved[i] /= factor[i * n + i]
            self.weights[i] = solved[i]
            mean += LEVEL_VARIANCE * solved[i]
        for k in range(d):
            total = prior
            for i in range(n):
                total += SLOPE_VARIANCE * solved[i] * (fabs(self.point(i)[k]) - centre[k])
            self.slopes[k] = total
            mean -= total * centre[k]
        self.level = mean
