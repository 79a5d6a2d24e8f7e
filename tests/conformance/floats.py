"""What the generated problems of a network's operators share: arrays of one float type."""

import numpy as np
from ml_dtypes import bfloat16, finfo

from . import oracle
from .cases import Case


class Floats:
    def __init__(self, draw):
        self.draw = draw
        self.dtype = np.dtype(draw.pick(["f4", "f8", "f2", bfloat16], [12, 2, 1, 2]))
        self.eps = min(float(finfo(self.dtype).eps), np.finfo("f4").eps)

    def array(self, shape, spoil=True):
        values = np.asarray(self.draw.values(shape, self.dtype))
        if spoil:
            self.draw.spoil(values)
        return self.draw.repeat(values) if values.ndim else values

    def optional(self, shape):
        return self.array(shape, spoil=False) if self.draw.chance(0.75) else None

    def activation(self):
        return self.draw.pick([None, "relu", self.draw.pick(oracle.CURVES)])

    def case(self, exact, magnitude, order=None, overall=0, **arguments):
        """Rounding may be relative to `magnitude`; without it the result must be exact. `order` is
        that of each array in memory, if it has as many axes. `overall` is the contract's M."""
        draw, activation = self.draw, arguments.get("activation")
        bound = (
            0 if magnitude is None else 16 * self.eps * np.nan_to_num(magnitude, posinf=0) + 1e-37
        )
        if activation in oracle.CURVES:
            bound = 1.5 * bound + 8 * self.eps
        exact = np.asarray(oracle.activate(exact, activation))
        with np.errstate(over="ignore", invalid="ignore"):
            exact = np.where(np.isinf(exact.astype(self.dtype)), exact * np.inf, exact)
        largest = np.nan_to_num(magnitude, posinf=0).max() if overall else 0
        expected = oracle.Expected(exact, self.dtype, bound, 1.5e-4 * overall, 1.5e-5 * largest)
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                arguments[name] = draw.store(value, order if value.ndim == exact.ndim else None)
        return Case({**arguments, "out": draw.out(expected, order, None)}, expected)

    def image_order(self, rank):
        """Return channels-first or channels-last, for axes that start with batch and channels."""
        return [0, *range(2, rank), 1] if self.draw.chance(0.6) else None


def wide(*arrays, absent=None):
    return [absent if array is None else oracle.widen(array) for array in arrays]
