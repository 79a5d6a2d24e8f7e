"""The passes of `scipy.ndimage`'s separable filters: their weights, and when they may be fused.

SciPy stores each pass in the result's type and pads it anew. Fusing passes gives the same result
unless that truncates or wraps between them, or pads with something that a pass would change.
"""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from ...opkit.types import Array, DType
from . import folding
from . import scipy_terms as terms
from .operator import operator

P = ParamSpec("P")
R = TypeVar("R")

# The native kernels fuse this many.
MOST_AXES = 3
_SUPPORTED = frozenset("?bBhHiIlLqQfdFD")
_BYTE = np.dtype(np.uint8)


class Pass(NamedTuple):
    """The arguments of one call of the operator. `taps` is None for a full kernel."""

    weights: Array
    axes: tuple[int, ...]
    borders: tuple[str, ...]
    origins: tuple[int, ...]
    taps: tuple[int, ...] | None


class Passes:
    """1-D passes in turn. They `smooth` if each one's weights are positive and sum to 1, and are
    `whole` if the weights are integers."""

    def __init__(self, single: Sequence[Pass], smooth: bool, whole: bool = False) -> None:
        self.single, self.smooth, self.whole = single, smooth, whole
        self.fused = [_fused(single[i : i + MOST_AXES]) for i in range(0, len(single), MOST_AXES)]
        self.pads = any("constant" in one.borders for one in single)
        self.long = any(math.prod(one.taps or ()) >= folding.LEAST_TERMS for one in self.fused)

    def apply(self, x: Array, dtype: DType, out: Array | None, cval: Any) -> Array:
        if not self.single:
            out = np.empty(x.shape, dtype) if out is None else out
            out[...] = x
            return out
        pads = self.pads and cval != 0
        if dtype.kind not in "biu":
            fuses = self.smooth or not pads
        elif self.smooth:
            fuses = not pads and (x.dtype == dtype or np.can_cast(x.dtype, dtype))
        else:
            # A negative value that has wrapped to a uint64 is more than a float64 holds.
            fuses = self.whole and not pads and x.dtype.kind in "biu" and dtype != np.uint64
        chosen = self.fused if fuses else self.single
        *earlier, last = [_folded(one, x.shape) for one in chosen] if self.long else chosen
        # A derivative would magnify the error of 16-bit arithmetic in the passes before it.
        direct = not fuses and dtype.kind in "biu"
        for one in earlier:
            # SciPy stores a whole byte in each element of a bool array.
            x = run(x, one, _BYTE if dtype.kind == "b" else dtype, None, cval, direct=direct)
        return run(x, last, dtype, out, cval, direct=direct)


def run(
    x: Array,
    one: Pass | tuple[Any, ...],
    dtype: DType,
    out: Array | None,
    cval: Any,
    flip: bool = False,
    direct: bool = False,
) -> Array:
    weights, axes, borders, origins, taps = one
    needless = dtype.kind == "c" and "c" not in (x.dtype.kind, weights.dtype.kind)
    if x.dtype.char not in _SUPPORTED or dtype.char not in _SUPPORTED or needless:
        unknown = dtype if x.dtype.char in _SUPPORTED else x.dtype
        raise RuntimeError(f"array type {unknown!r} not supported")
    if dtype.kind != "c" == x.dtype.kind:
        raise RuntimeError("output must have complex dtype")
    fill = None
    if type(cval) is not float or cval:
        if x.dtype.kind != "c" and isinstance(cval, complex | np.complexfloating):
            raise TypeError("Cannot provide a complex-valued cval when the input is real.")
        if cval + 0 != 0 and "constant" in borders:
            fill = terms.constant(cval, x.dtype.kind == "c")
    return operator(x, weights, axes, borders, fill, origins, flip, dtype, out, taps, True, direct)  # type: ignore[no-any-return]


def remembered(function: Callable[P, R]) -> Callable[P, R]:
    """Cache a function of positional arguments, among them lists and arrays of numbers."""
    cached: Any = functools.lru_cache(maxsize=256, typed=True)(function)

    @functools.wraps(function)
    def call(*arguments: P.args, **_: P.kwargs) -> R:
        try:
            return cached(*arguments)  # type: ignore[no-any-return]
        except TypeError:
            pass
        return cached(*map(_hashable, arguments))  # type: ignore[no-any-return]

    return call


def _hashable(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _along(axis: int, weights: Any, mode: Any, origin: Any = 0) -> Pass:
    weights = np.array(weights, float)
    origins = (terms.origin(origin, len(weights)),)
    return Pass(weights, (axis,), (terms.border(mode),), origins, (len(weights),))


def _fused(single: Sequence[Pass]) -> Pass:
    if len(single) == 1:
        return single[0]
    weights, *rest = zip(*single, strict=True)
    return Pass(np.concatenate(weights), *(sum(field, ()) for field in rest))


def _folded(one: Pass, shape: Sequence[int]) -> Pass:
    assert one.taps
    lengths = [shape[axis] for axis in one.axes]
    weights, taps, origins = folding.folded(
        one.weights, one.taps, lengths, one.borders, one.origins
    )
    return Pass(weights, one.axes, one.borders, origins, taps)


@functools.lru_cache(maxsize=64)
def _gaussian_weights(sigma: float, order: int, radius: int) -> Array:
    """Return the weights whose correlation is the derivative of the smoothed input."""
    if order < 0:
        raise ValueError("order must be non-negative")
    scale = 1 / (sigma * sigma)
    offsets = np.arange(-radius, radius + 1.0)
    bell = np.exp(offsets * offsets * (-0.5 * scale))
    bell /= bell.sum()
    # The derivatives are the bell times Hermite polynomials, each from the two before it.
    previous, current = np.zeros_like(bell), bell
    for degree in range(order):
        previous, current = current, (offsets * current - degree * previous) * scale
    return current


def _gaussian(axis: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any) -> Pass:
    reach = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if not isinstance(reach, numbers.Integral) or reach < 0:
        raise ValueError("Radius must be a nonnegative integer.")
    return _along(axis, _gaussian_weights(float(sigma), order, int(reach)), mode)


@remembered
def gaussian_along(
    ndim: int, axis: Any, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any
) -> Passes:
    return Passes(
        [_gaussian(terms.axis(axis, ndim), sigma, order, mode, truncate, radius)], not order
    )


@remembered
def gaussian(
    ndim: int, axes: Any, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any
) -> Passes:
    axes = terms.axes(axes, ndim)
    lists = (terms.each(value, len(axes)) for value in (sigma, order, mode, radius))
    rows = [row for row in zip(axes, *lists, strict=True) if row[1] > 1e-15]
    single = [_gaussian(a, s, o, m, truncate, r) for a, s, o, m, r in rows]
    return Passes(single, smooth=not any(row[2] for row in rows))


@remembered
def uniform_along(ndim: int, axis: Any, size: Any, mode: Any, origin: Any) -> Passes:
    axis = terms.axis(axis, ndim)
    if size < 1:
        raise RuntimeError("incorrect filter size")
    return Passes([_along(axis, np.full(size, 1 / size), mode, origin)], smooth=True)


@remembered
def uniform(ndim: int, axes: Any, size: Any, mode: Any, origin: Any) -> Passes:
    axes = terms.axes(axes, ndim)
    lists = (terms.each(value, len(axes)) for value in (size, mode, origin))
    rows = [row for row in zip(axes, *lists, strict=True) if row[1] > 1]
    return Passes([_along(a, np.full(int(n), 1 / int(n)), m, o) for a, n, m, o in rows], True)


@remembered
def edges(ndim: int, axis: Any, middle: int, mode: Any) -> Passes:
    """A difference along `axis`, and the weights (1, middle, 1) along the others."""
    axis, modes = terms.axis(axis, ndim), terms.each(mode, ndim)
    others = [_along(a, [1, middle, 1], modes[a]) for a in range(ndim) if a != axis]
    return Passes([_along(axis, [-1, 0, 1], modes[axis]), *others], smooth=False, whole=True)


@remembered
def second_differences(ndim: int, axes: Any, mode: Any) -> tuple[list[Pass], Pass | None]:
    """Return one for each axis and, if the kernels can take it, their sum as one kernel."""
    axes = terms.axes(axes, ndim)
    modes = terms.each(mode, len(axes)) if axes else ()
    single = [_along(axis, [1, -2, 1], one) for axis, one in zip(axes, modes, strict=True)]
    if not 0 < len(axes) <= MOST_AXES:
        return single, None
    cross = np.zeros([3] * len(axes))
    for place in range(len(axes)):
        np.moveaxis(cross, place, -1)[(1,) * (len(axes) - 1)] += [1, -2, 1]
    return single, _fused(single)._replace(weights=cross, taps=None)
