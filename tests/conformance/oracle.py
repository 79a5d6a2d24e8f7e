"""What the operators' oracles share. They use none of heurcache's code."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

RANGES = {"int8": (-128, 127), "uint8": (0, 255), "uint4": (0, 15), "int32": (-(2**31), 2**31 - 1)}


@dataclass
class Expected:
    values: np.ndarray
    dtype: np.dtype
    # What a direct sum may be off by, and what a transform may under precision="default".
    direct: object = 0
    transformed: object = 0
    # The tighter bound that "default" promises on random data, as all data here is.
    typical: float = np.inf

    def check(self, found, precision):
        assert found.shape == self.values.shape
        assert found.dtype.newbyteorder("=") == self.dtype.newbyteorder("=")
        if not np.any(self.direct):
            np.testing.assert_array_equal(found.astype(self.dtype), self.values.astype(self.dtype))
            return
        found = widen(found)
        finite = np.isfinite(self.values)
        np.testing.assert_array_equal(np.isfinite(found), finite)
        allowed = {"strict": 0, "default": 1, "fast": 20}[precision] * self.transformed
        allowed = min(allowed, self.typical) if precision == "default" else allowed
        bound = np.maximum(self.direct, allowed) + spacing(self.dtype) * np.abs(self.values)
        bound = bound + (6e-8 if self.dtype == np.float16 else 0)
        with np.errstate(invalid="ignore"):
            wrong = finite & ~(np.abs(found - self.values) <= bound)
        assert not wrong.any(), (
            f"{wrong.sum()} of {wrong.size} are off, first at {np.argwhere(wrong)[0]}: "
            f"{found[wrong][0]}, expected {self.values[wrong][0]}"
        )


def is_integer(dtype):
    return dtype.kind in "biu"


def widen(array):
    """int64 arithmetic wraps, which leaves the low bits of every narrower type right."""
    kind = array.dtype.kind
    return array.astype("i8" if kind in "biu" else "c16" if kind == "c" else "f8")


def spacing(dtype):
    return 0 if is_integer(dtype) else 2.0**-7 if dtype.kind == "V" else np.finfo(dtype).eps


CURVES = ["sigmoid", "hswish", "relu6", "silu", "gelu", "gelu_tanh", "hsigmoid", "tanh"]
CURVES += [("leaky_relu", 0.1), ("leaky_relu", -1.25)]


@np.errstate(over="ignore", invalid="ignore")
def activate(x, activation):
    if isinstance(activation, tuple):
        return np.where(x < 0, x * activation[1], x)
    return {
        None: lambda: x,
        "relu": lambda: np.where(x < 0, 0, x),
        "relu6": lambda: np.clip(x, 0, 6),
        "sigmoid": lambda: 1 / (1 + np.exp(-x)),
        "hsigmoid": lambda: np.clip(x + 3, 0, 6) / 6,
        "hswish": lambda: x * np.clip(x + 3, 0, 6) / 6,
        "silu": lambda: x / (1 + np.exp(-x)),
        "gelu": lambda: x * ndtr(x),
        "gelu_tanh": lambda: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        "tanh": lambda: np.tanh(x),
    }[activation]()


def plain(operation, x, w, addends, activation, terms, promoted, result):
    """Return the expectation for unquantised operands. `operation` sums over all but one of w's
    axes, and the addends broadcast against its result."""
    x, w, addends = widen(x), widen(w), [widen(addend) for addend in addends]
    exact = operation(x, w) + sum(addends)
    if is_integer(promoted):
        return Expected(activate(exact.astype(promoted), activation).astype(result), result)
    eps = min(spacing(promoted), np.finfo("f4").eps)
    scale = eps / np.finfo("f4").eps
    size = np.where(np.isfinite(x), np.abs(x), 0)
    own = operation(size, np.abs(w)) + sum(map(np.abs, addends))
    overall = size.max() * operation(np.ones(x.shape), np.abs(w)).max()
    overall += sum(np.abs(addend).max() for addend in addends)
    slope, floor = (1.5, 1e-6 * scale) if activation in CURVES else (1, 1e-300)
    direct = slope * max(1e-5 * scale, terms * eps) * own + floor
    bounds = slope * 1e-4 * scale * overall, slope * 1e-5 * scale * own.max()
    return Expected(activate(exact, activation), result, direct, *bounds)


def quantised(sums, scale, z, activation, out):
    """Return the expectation for int32 `sums` at `scale`. `z` is None or (values less their zero
    point, scale); `out` is None, a float dtype or (storage, scale, zero point)."""
    f4 = np.float32
    if out is None and z is None and activation in (None, "relu"):
        return Expected(activate(sums, activation), np.dtype("i4"))
    real = isinstance(out, np.dtype)
    storage, out_scale, zero = ("", 1.0, 0) if real else out or ("int32", scale, 0)
    t = sums.astype(f4) * np.asarray(scale / out_scale).astype(f4)
    if z is not None:
        t = t + z[0].astype(f4) * np.asarray(z[1] / out_scale).astype(f4)
    exact = activation in (None, "relu")
    t = activate(t, activation) if exact else activate(widen(t) * out_scale, activation) / out_scale
    if real:
        return Expected(widen(t), out, 0 if exact else 1e-5 * (1 + np.abs(t)))
    values = np.clip(np.rint(widen(t)) + zero, *RANGES[storage])
    slack = 0 if exact else 1 + 1e-5 * (np.abs(t) + 1 / out_scale) * (storage == "int32")
    return Expected(values, np.dtype("u1" if storage == "uint4" else storage), slack)
