# The fields of QuantType and Quantized, and the scales of one quantised call as kernels take them.

# A bias scale that was worked out in float32 is a few roundings away from the exact product.
cdef double SCALE_TOLERANCE = 1e-6
cdef double LARGEST_FLOAT32 = 3.4e38


@cython.auto_pickle(False)
cdef class QuantTypeBase:
    """The scale and the zero point are each a number, or a dense float64 or int32 array."""

    cdef readonly object _scale, _zero_point, _spec
    cdef readonly Py_ssize_t _channels  # The length of those arrays, or 0 if there is none.
    cdef double* scales  # NULL where there is one for all channels, which is then in `scale`.
    cdef int32_t* zeros
    cdef double scale
    cdef int32_t zero
    cdef bint is_int32

    cpdef _initialise(self, scale, zero_point, spec):
        self._scale, self._zero_point, self._spec = scale, zero_point, spec
        self.is_int32 = spec.storage == "int32"
        self._channels = 0
        self.scales = NULL
        self.zeros = NULL
        if cnp.PyArray_Check(scale):
            self._channels, self.scales = len(scale), <double*>cnp.PyArray_DATA(scale)
        else:
            self.scale = scale
        if cnp.PyArray_Check(zero_point):
            self._channels, self.zeros = len(zero_point), <int32_t*>cnp.PyArray_DATA(zero_point)
        else:
            self.zero = zero_point

    @cython.final
    cdef inline double scale_at(self, Py_ssize_t channel) noexcept:
        return self.scale if self.scales == NULL else self.scales[channel]

    @cython.final
    cdef inline int32_t zero_at(self, Py_ssize_t channel) noexcept:
        return self.zero if self.zeros == NULL else self.zeros[channel]


@cython.auto_pickle(False)
cdef class QuantizedBase:
    cdef readonly object _values, _axis
    cdef readonly QuantTypeBase _qtype

    cpdef _initialise(self, values, QuantTypeBase qtype, axis):
        self._values, self._qtype, self._axis = values, qtype, axis


@cython.final
cdef class Scales:
    """`block` is an int32 array that holds, for K output channels and with floats as their bits:

        x_zero, z_zero, out_zero, 0, w_zero[K], multiplier[K], z_multiplier[K], out_scale[K]

    In matmul, x is `a` and w is `b`. The epilogue, with each float32 operation rounded by itself:

        acc = Σ (x − x_zero)(w − w_zero) + bias + (z if it is int32)    in int32, wrapping
        t = float32(acc) × multiplier
        t = t + float32(z − z_zero) × z_multiplier                      if z has 4 or 8 bits
        t = max(t, 0), or activation(t × out_scale) / out_scale
        out = clip(rint(t) + out_zero)                                  to the storage's range

    Without requantisation, a narrow `z`, a sigmoid or an hswish, `out` is acc or max(acc, 0).
    """

    cdef tuple names, types
    cdef readonly cnp.ndarray block
    cdef readonly QuantTypeBase result  # A dequantised result counts as having a scale of 1.
    cdef readonly int x_zero, z_zero, out_zero

    @property
    def qtypes(self):
        return dict(zip(self.names, self.types))

    @property
    def w_zero(self):
        return self.block[4:].reshape(4, -1)[0]

    @property
    def multiplier(self):
        return self.block[4:].reshape(4, -1)[1].view(np.float32)

    @property
    def z_multiplier(self):
        return self.block[4:].reshape(4, -1)[2].view(np.float32)

    @property
    def out_scale(self):
        return self.block[4:].reshape(4, -1)[3].view(np.float32)


@cython.final
cdef class Quantisation:
    """Checks the types of a task's quantised operands, makes their Scales and wraps the result.

    `fixed` has the operands, and perhaps the `out_dtype`, that do not come from the call; the rest
    are at `positions`. `classes` are QuantType, Quantized and QuantSpec.
    """

    cdef str operator
    cdef tuple names  # The two factors, any addends, "out" and "out_dtype".
    cdef tuple positions, fixed  # For each name. The position of a fixed one is None.
    cdef Py_ssize_t channels
    cdef bint dequantised
    cdef object weight_axis, result_axis, QuantType, Quantized
    cdef tuple int32_specs  # Per tensor, and per channel.
    cdef list latest  # One item. A list, since threads may replace it while others read it.

    def __init__(self, str operator, task, positions, fixed, classes):
        self.operator, self.names = operator, (*task.operands, "out_dtype")
        fixed = {**fixed, **{name: None for name in task.operands if not getattr(task, name)}}
        if not task.types.requantised:
            fixed["out_dtype"] = None
        self.positions = tuple([None if n in fixed else positions.get(n) for n in self.names])
        self.fixed = tuple([fixed.get(name) for name in self.names])
        self.channels, self.dequantised = task.out.shape[task.channel_axis], task.types.dequantised
        self.weight_axis, self.result_axis = task.weight_channel_axis, task.result_channel_axis
        self.QuantType, self.Quantized, QuantSpec = classes
        self.int32_specs = QuantSpec("int32", False, True), QuantSpec("int32", True, True)
        self.latest = [None]

    def of_types(self, qtypes):
        """Return the Scales of these types, given by name."""
        return self.new_scales(tuple([qtypes.get(name) for name in self.names]))

    def of_arguments(self, tuple arguments not None):
        """Return the Scales of a call."""
        return self.scales(PySequence_Fast_ITEMS(arguments), len(arguments))

    cpdef object wrap(self, values, Scales scales):
        """Return a new result as the caller gets it."""
        if self.dequantised:
            return values
        if isinstance(values, cnp.generic):
            values = np.asarray(values)
        cdef QuantizedBase result = QuantizedBase.__new__(self.Quantized)
        result._values, result._qtype = values, scales.result
        result._axis = self.result_axis if scales.result._channels else None
        return result

    cdef Scales scales(self, Arguments arguments, Py_ssize_t count):
        cdef Scales latest = self.latest[0]
        cdef bint same = latest is not None
        cdef list types = []
        cdef Py_ssize_t i
        for i in range(len(self.names)):
            value, position = self.fixed[i], self.positions[i]
            if position is not None and <Py_ssize_t>position < count:
                value = <object>arguments[<Py_ssize_t>position]
            if isinstance(value, QuantizedBase):
                axis = (<QuantizedBase>value)._axis
                if i == 1 and axis is not None and axis != self.weight_axis:
                    allowed = f"{self.weight_axis}, that of the output channels"
                    raise bad_argument(self.operator, f"{self.names[1]}'s axis", axis, allowed)
                value = (<QuantizedBase>value)._qtype
            elif not isinstance(value, QuantTypeBase):
                value = None
            same = same and value is latest.types[i]  # A QuantType is immutable.
            types.append(value)
        if not same:
            latest = self.latest[0] = self.new_scales(tuple(types))
        return latest

    cdef Scales new_scales(self, tuple types):
        cdef Py_ssize_t k, count = len(types), channels = self.channels
        cdef QuantTypeBase qtype, z = None, x = types[0], w = types[1]
        cdef QuantTypeBase out = types[count - 2], result = types[count - 1]
        if x is None or w is None:
            raise ArgumentTypeError(f"{self.operator}: a call needs arrays; a TensorSpec has no data")
        for name, qtype in zip(self.names, types):
            if qtype is not None and qtype._channels not in (0, channels):
                allowed = f"1, or {channels}: one for each output channel"
                subject = f"{name}'s number of scales"
                raise bad_argument(self.operator, subject, qtype._channels, allowed)
        product = x._scale * w._scale
        for k in range(2, count - 2):
            name, qtype = self.names[k], types[k]
            if qtype is not None and qtype.is_int32:
                self.check_scale(name, qtype, product, "the product of the operands' scales")
            if name == "z":
                z = qtype
        if result is None:
            result = self.int32_type(1.0 if self.dequantised else product)
        if out is not None and out is not result:
            self.check_scale("out", out, result._scale, "the result's scale")
            for k in range(max(channels, 1)):
                if out.zero_at(k) != result.zero_at(k):
                    allowed = f"the result's, {result._zero_point}"
                    raise bad_argument(self.operator, "out's zero point", out._zero_point, allowed)

        cdef Scales scales = Scales.__new__(Scales)
        cdef cnp.npy_intp length = 4 + 4 * channels
        scales.names, scales.types, scales.result = self.names, types, result
        scales.block = cnp.PyArray_ZEROS(1, &length, cnp.NPY_INT32, 0)
        cdef int32_t* block = <int32_t*>cnp.PyArray_DATA(scales.block)
        cdef float* floats = <float*>(block + 4 + channels)
        block[0] = scales.x_zero = x._zero_point
        block[1] = scales.z_zero = 0 if z is None or z.is_int32 else z._zero_point
        block[2] = scales.out_zero = result._zero_point
        cdef double scale, multiplier, z_multiplier
        for k in range(channels):
            scale = result.scale_at(k)
            multiplier = x.scale_at(k) * w.scale_at(k) / scale
            z_multiplier = 0 if z is None else z.scale_at(k) / scale
            if max(multiplier, z_multiplier, scale) > LARGEST_FLOAT32:
                allowed = "one whose ratios to the operands' scales fit float32"
                raise bad_argument(self.operator, "the result's scale", result._scale, allowed)
            block[4 + k] = w.zero_at(k)
            floats[k], floats[channels + k] = multiplier, z_multiplier
            floats[2 * channels + k] = scale
        return scales

    cdef QuantTypeBase int32_type(self, scale):
        cdef QuantTypeBase qtype = QuantTypeBase.__new__(self.QuantType)
        cdef bint per_channel = cnp.PyArray_Check(scale)
        if per_channel:
            cnp.PyArray_CLEARFLAGS(scale, cnp.NPY_ARRAY_WRITEABLE)
        qtype._initialise(scale, 0, self.int32_specs[per_channel])
        for k in range(max(qtype._channels, 1)):
            if not 0 < qtype.scale_at(k) < INFINITY:
                return self.QuantType("int32", scale)  # This raises the error.
        return qtype

    cdef int check_scale(self, name, QuantTypeBase qtype, expected, str meaning) except -1:
        cdef bint per_channel = cnp.PyArray_Check(expected)
        cdef double scale
        for k in range(max(self.channels, 1) if per_channel or qtype._channels else 1):
            scale = (<double*>cnp.PyArray_DATA(expected))[k] if per_channel else expected
            if abs(qtype.scale_at(k) - scale) > SCALE_TOLERANCE * scale:
                allowed = f"{meaning}, {expected}"
                raise bad_argument(self.operator, f"{name}'s scale", qtype._scale, allowed)
        return 0
