"""What generated problems are drawn from: sizes, types, values and memory layouts."""

from collections.abc import Callable
from dataclasses import dataclass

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
    """`layer`, if given, makes a layer of the arguments. It returns that and the rest of them."""

    arguments: dict
    expected: oracle.Expected
    layer: Callable | None = None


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


def centred(values, qtype, shape=-1):
    return oracle.widen(values) - np.reshape(qtype.zero_point, shape)


def result_type(out_dtype, first, second):
    if first and out_dtype is None:
        return hc.QuantType("int32", first.scale * second.scale)
    return out_dtype if isinstance(out_dtype, hc.QuantType) else None
