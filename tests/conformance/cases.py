"""Generated problems: families of shapes, crossed with types, parameters and memory layouts."""

from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np

import heurcache as hc

from . import oracle

# Each kind of problem by name: its factors' types, what they promote to, and its share.
TYPES = {
    "float32": ("f4", "f4", "f4", 12),
    "float64": ("f8", "f8", "f8", 3),
    "float16": ("f2", "f2", "f2", 2),
    "bfloat16": (ml_dtypes.bfloat16, ml_dtypes.bfloat16, ml_dtypes.bfloat16, 1),
    "complex64": ("c8", "f4", "c8", 0.5),
    "complex128": ("c16", "c16", "c16", 0.5),
    "mixed": ("u1", "f4", "f4", 0.5),
    "mixed_floats": ("f4", "f8", "f8", 0.5),
    "int8": ("i1", "i1", "i4", 1.5),
    "uint8_int8": ("u1", "i1", "i4", 1.5),
    "int8_uint8": ("i1", "u1", "i4", 0.5),
    "uint8": ("u1", "u1", "i4", 0.5),
    "int16": ("i2", "u1", "i2", 0.5),
    "int32": ("i4", "i4", "i4", 0.5),
    "uint64": ("u8", "u4", "u8", 0.3),
    "bool": ("?", "?", "?", 0.2),
    "quantised": (None, None, "i4", 5),
}


@dataclass
class Case:
    arguments: dict
    expected: oracle.Expected


class Generator:
    """Draws one problem. Without `awkward`, arrays are dense, aligned and in native byte order."""

    def __init__(self, seed, types=None, awkward=True):
        self.random = np.random.default_rng(seed)
        names = list(types or TYPES)
        self.kind = self.pick(names, [TYPES[name][3] for name in names])
        self.awkward = awkward and self.chance(0.35)

    def pick(self, options, weights=None):
        shares = None if weights is None else np.divide(weights, sum(weights))
        return options[self.random.choice(len(options), p=shares)]

    def chance(self, probability):
        return self.random.random() < probability

    def size(self, most):
        """Small sizes are likelier, and multiples of 8, which kernels treat apart."""
        size = int(np.exp(self.random.uniform(0, np.log(most + 1))))
        return -(-size // 8) * 8 if most >= 32 and self.chance(0.3) else size

    def values(self, shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return self.random.random(shape) < 0.2
        if dtype.kind in "iu":
            least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
            if dtype.itemsize > 1 and self.chance(0.6):
                least, most = max(least, -999), 999
            values = self.random.integers(least, most, shape, dtype, endpoint=True)
            extremes = np.where(values % 4 == 0, dtype.type(least), dtype.type(most))
            return extremes if self.chance(0.15) else values
        values = self.random.standard_normal(shape)
        if dtype.itemsize > 2 and self.chance(0.2):  # Like pixels, or tiny or large.
            values = self.pick([128 + 40 * values, 1e-9 * values, 1e6 * values])
        return (
            values + 1j * self.random.standard_normal(shape) if dtype.kind == "c" else values
        ).astype(dtype)

    def qtype(self, storage, scale, channels=None):
        least, most = oracle.RANGES[storage]
        zero = 0 if self.chance(0.4) else self.random.integers(least, most, channels, endpoint=True)
        return hc.QuantType(storage, scale * self.random.uniform(0.5, 2, channels), zero)

    def quantised(self, shape, scale=0.02, channels=None):
        qtype = self.qtype(self.pick(["int8", "uint8", "uint4"], [3, 3, 1]), scale, channels)
        least, most = oracle.RANGES[qtype.storage]
        values = self.random.integers(least, most, shape, endpoint=True)
        return values.astype("i1" if least else "u1"), qtype

    def factors(self, first_shape, second_shape, channels):
        """Return both factors' values and, if they are quantised, their types."""
        if self.kind == "quantised":
            second = self.quantised(second_shape, channels=channels if self.chance(0.5) else None)
            return zip(self.quantised(first_shape), second, strict=True)
        first, second = map(self.values, (first_shape, second_shape), TYPES[self.kind])
        return (self.repeat(first), self.repeat(second)), (None, None)

    def repeat(self, array):
        """Broadcast some arrays along one axis."""
        if not (self.awkward and self.chance(0.15)):
            return array
        return np.broadcast_to(array.take([0], self.random.integers(array.ndim)), array.shape)

    def spoil(self, array):
        """Put a few NaNs and infinities into some float arrays."""
        if array.dtype.kind == "f" and array.flags.writeable and self.chance(0.12):
            for _ in range(self.size(3)):
                array.flat[self.random.integers(array.size)] = self.pick([np.nan, np.inf, -np.inf])

    def out_dtype(self, scale):
        """Return the argument, and the result's type as the oracle takes it."""
        promoted = np.dtype(TYPES[self.kind][2])
        if self.kind != "quantised":
            other = np.dtype("c16" if promoted.kind == "c" else self.pick(["f4", "f8"]))
            return (other, other) if self.chance(0.12) else (None, promoted)
        if self.chance(0.4):
            return self.pick([(None, None), (np.float32, np.dtype("f4"))], [3, 1])
        qtype = self.qtype(self.pick(["int8", "uint8", "uint4"], [3, 3, 1]), scale)
        return qtype, (qtype.storage, qtype.scale, qtype.zero_point)

    def store(self, array, order=None, qtype=None, written=False):
        """Return the same values in memory of the given order, or in some awkward way."""
        if self.awkward and not array.flags.writeable and 0 in array.strides and not qtype:
            return array
        order = list(range(array.ndim)) if order is None else order
        how = self.pick(["dense", "permuted", "reversed", "sliced", "unaligned", "swapped"])
        how = how if self.awkward and array.ndim else "dense"
        order = self.random.permutation(array.ndim) if how == "permuted" else order
        shape, dtype = [array.shape[axis] for axis in order], array.dtype
        if how == "unaligned":
            memory = np.zeros(array.nbytes + 1, "u1")[1:].view(dtype).reshape(shape)
        elif how == "sliced":
            steps = [self.pick([1, 1, 2]) for _ in shape]
            memory = np.zeros([1 + n * step for n, step in zip(shape, steps, strict=True)], dtype)
            memory = memory[tuple(slice(1, None, step) for step in steps)]
        elif how == "reversed":
            memory = np.flip(np.zeros(shape, dtype), self.random.integers(array.ndim))
        else:
            swaps = how == "swapped" and dtype.kind != "V" and not qtype
            memory = np.zeros(shape, dtype.newbyteorder() if swaps else dtype)
        stored = memory.transpose(np.argsort(order))
        stored[...] = array
        stored.flags.writeable = written or not (self.awkward and self.chance(0.3))
        return hc.Quantized(stored, qtype) if qtype else stored

    def out(self, expected, order, qtype):
        if not self.chance(0.3):
            return None
        return self.store(np.full(expected.values.shape, 7, expected.dtype), order, qtype, True)


def _centred(values, qtype, shape=-1):
    return oracle.widen(values) - np.reshape(qtype.zero_point, shape)


def _result_type(out_dtype, first, second):
    if first and out_dtype is None:
        return hc.QuantType("int32", first.scale * second.scale)
    return out_dtype if isinstance(out_dtype, hc.QuantType) else None


def _conv_geometry(draw):
    """Return channels, filters, groups, kernel, stride, dilation and the image's size."""
    pick, size = draw.pick, draw.size
    family = pick(
        ["3x3", "5x5", "1x1", "first", "depthwise", "image", "any"], [5, 1, 3, 2, 4, 3, 4]
    )
    one, either, image = (1, 1), pick([(1, 1), (2, 2)], [2, 1]), (size(30) + 1, size(40) + 1)
    channels, filters = size(72), size(72)
    if family in ("3x3", "5x5"):
        return channels, filters, 1, (int(family[0]),) * 2, pick([one, either]), one, image
    if family == "1x1":
        return channels, filters, 1, one, either, one, image
    if family == "first":
        return size(4), filters, 1, (pick([3, 5, 7]),) * 2, either, one, image
    if family == "depthwise":
        filters = channels * pick([1, 2], [6, 1])
        return channels, filters, channels, (pick([3, 5, 7]),) * 2, either, one, image
    if family == "image":
        channels, kernel = pick([1, 3], [3, 1]), (size(21), size(21))
        return channels, channels, channels, kernel, one, one, (size(90) + 8, size(140) + 8)
    groups, pair = size(4), lambda most: (size(most), size(most))
    return groups * size(20), groups * size(20), groups, pair(5), pair(3), pair(3), image


def _conv_padding(draw, image, reach, stride, flip):
    """Return the argument, what it means, and an image size that is large enough."""
    if draw.chance(0.3):
        totals = [
            max((-(-n // s) - 1) * s + r - n, 0)
            for n, r, s in zip(image, reach, stride, strict=True)
        ]
        halves = [(total // 2, total - total // 2) for total in totals]
        return "same", [half[::-1] if flip else half for half in halves], image
    uneven = tuple(tuple(draw.random.integers(0, r + 2, 2).tolist()) for r in reach)
    centred = tuple(r // 2 for r in reach)
    argument, padding = draw.pick(
        [(0, [(0, 0)] * 2), (centred, [(p, p) for p in centred]), (uneven, uneven)], [2, 3, 1]
    )
    return (
        argument,
        padding,
        [max(n, r - sum(p)) for n, r, p in zip(image, reach, padding, strict=True)],
    )


def conv_bias(draw):
    channels, filters, groups, kernel, stride, dilation, image = _conv_geometry(draw)
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    batch, flip = draw.pick([1, 2, 3, 5], [6, 2, 1, 1]), draw.chance(0.2)
    spelling, padding, image = _conv_padding(draw, image, reach, stride, flip)
    w_shape = (filters, channels // groups, *kernel)
    (x, w), (x_type, w_type) = draw.factors((batch, channels, *image), w_shape, filters)
    separate = channels == filters == groups and not w_type and draw.chance(0.4)
    w = np.broadcast_to(w[:1], w_shape) if separate else w
    operation = partial(
        oracle.correlate, stride=stride, padding=padding, dilation=dilation, groups=groups
    )
    size = [
        (n + sum(p) - r) // s + 1 for n, p, r, s in zip(image, padding, reach, stride, strict=True)
    ]
    shape, terms = (batch, filters, *size), w[0].size

    promoted = np.dtype(TYPES[draw.kind][2])
    activations = {"f": 4, "V": 4, "c": 1}.get(promoted.kind, 4 if x_type else 2)
    activation = draw.pick(
        [None, "relu", "sigmoid", "hswish"][:activations], [4, 3, 1, 1][:activations]
    )
    if activation in (None, "relu"):
        draw.spoil(x)
    bias_shape = draw.pick([None, (filters, 1, 1), shape], [3, 6, 1])
    bias = bias_shape and draw.values(bias_shape, "i2" if x_type else promoted).astype(promoted)
    z, z_type, bias_type = None, None, None
    if draw.chance(0.3):
        z, z_type = (
            draw.quantised(shape, 0.05)
            if x_type
            else (draw.repeat(draw.values(shape, promoted)), None)
        )
    out_dtype, result = draw.out_dtype(0.05 * terms**0.5)
    turned = w[..., ::-1, ::-1] if flip else w
    if x_type:
        scale = x_type.scale * w_type.scale
        bias_type = hc.QuantType("int32", scale)
        sums = operation(_centred(x, x_type), _centred(turned, w_type, (-1, 1, 1, 1)))
        sums = (sums if bias is None else sums + bias).astype("i4")
        real_z = z_type and (_centred(z, z_type), z_type.scale)
        scale = np.reshape(scale, (-1, 1, 1))
        expected = oracle.quantised(sums, scale, real_z, activation, result)
    else:
        addends = [addend for addend in (bias, z) if addend is not None]
        expected = oracle.plain(operation, x, turned, addends, activation, terms, promoted, result)

    layout = draw.pick(["NCHW", "channels_last", "NHWC"], [4, 3, 2])
    rank = 4 if batch > 1 or draw.chance(0.7) else 2 if separate and channels == 1 else 3

    def spell(array):
        array = np.broadcast_to(array, shape) if np.ndim(array) != 4 else array
        if rank == 2:
            return array[0, 0]
        return (array.transpose(0, 2, 3, 1) if layout == "NHWC" else array)[0 if rank == 3 else ...]

    order = {4: [0, 2, 3, 1], 3: [1, 2, 0]}.get(rank) if layout == "channels_last" else None
    expected.values, expected.direct = spell(expected.values), spell(expected.direct)
    if bias is not None:
        bias = (
            oracle.widen(bias)
            if promoted.kind != "b" and draw.awkward and draw.chance(0.3)
            else bias
        )
        bias = draw.store(bias.ravel() if bias.ndim == 3 else spell(bias), None, bias_type)
    arguments = {
        "x": draw.store(spell(x), order, x_type),
        "w": draw.store(w[0, 0] if separate else w, None, w_type),
        "bias": bias,
        "stride": stride,
        "padding": spelling,
        "dilation": dilation,
        "groups": 1 if separate else groups,
        "layout": "NHWC" if layout == "NHWC" else "NCHW",
        "flip": flip,
        "out_dtype": out_dtype,
        "activation": activation,
        "z": None if z is None else draw.store(spell(z), order, z_type),
        "out": draw.out(expected, order, _result_type(out_dtype, x_type, w_type)),
    }
    return Case(arguments, expected)


def _matmul_geometry(draw):
    """Return the batch, m, k and n."""
    pick, size = draw.pick, draw.size
    family = pick(["tiny", "square", "vector", "deep", "any"], [2, 2, 3, 1, 5])
    if family == "tiny":
        return (size(70) + 1,), size(16), size(16), size(16)
    if family == "square":
        return (size(70) + 1,), *(size(15) + 1,) * 3
    batch = pick([(), (size(4),), (size(3), size(3))], [3, 2, 1])
    if family == "vector":
        return batch, *pick([(1, size(400), size(200)), (size(200), size(400), 1)])
    if family == "deep":
        return (), size(24), 500 + size(2000), size(24)
    return batch, size(150), size(300), size(150)


def matmul(draw):
    batch, m, k, n = _matmul_geometry(draw)
    batches = [
        tuple(1 if draw.chance(0.15) else size for size in batch)[draw.chance(0.15) :] for _ in "ab"
    ]
    (a, b), (a_type, b_type) = draw.factors((*batches[0], m, k), (*batches[1], k, n), n)
    draw.spoil(a)
    out_dtype, result = draw.out_dtype(0.05 * k**0.5)
    if a_type:
        sums = oracle.multiply(_centred(a, a_type), _centred(b, b_type)).astype("i4")
        expected = oracle.quantised(sums, a_type.scale * b_type.scale, None, None, result)
    else:
        promoted = np.dtype(TYPES[draw.kind][2])
        expected = oracle.plain(oracle.multiply, a, b, [], None, k, promoted, result)

    row, column = a.shape == (1, k) and draw.chance(0.5), b.shape == (k, 1) and draw.chance(0.5)
    index = (..., 0 if row else slice(None), 0 if column else slice(None))
    expected.direct = np.broadcast_to(expected.direct, expected.values.shape)[index]
    expected.values = expected.values[index]
    transpose_a, transpose_b = draw.chance(0.25), draw.chance(0.35)
    arguments = {
        "a": draw.store(a[0] if row else a.mT if transpose_a else a, None, a_type),
        "b": draw.store(b[:, 0] if column else b.mT if transpose_b else b, None, b_type),
        "transpose_a": transpose_a,
        "transpose_b": transpose_b,
        "out_dtype": out_dtype,
        "out": draw.out(expected, None, _result_type(out_dtype, a_type, b_type)),
    }
    return Case(arguments, expected)
