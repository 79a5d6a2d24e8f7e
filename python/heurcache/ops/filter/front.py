"""`hc.linear_filter`: puts a call's arguments in the form that the operator takes."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays.coercion import as_array
from ...model.errors import bad_argument
from ...opkit.types import Array
from .operator import operator, refuse_dask
from .scipy_terms import constant

if TYPE_CHECKING:
    from ...dispatch.operator import CacheInfo
    from ...model.report import Report

_NAME = "linear_filter"


def _arguments(
    x: Any,
    kernel: Any,
    *,
    axes: Any = None,
    border: Any = "reflect",
    cval: Any = 0,
    origin: Any = 0,
    flip: bool = False,
    nan: str = "propagate",
    out_dtype: Any = None,
    out: Any = None,
) -> tuple[Any, ...]:
    taps = None
    if isinstance(kernel, tuple) and kernel and not np.isscalar(kernel[0]):
        factors = [_factor(factor) for factor in kernel]
        kernel, taps = np.concatenate(factors), tuple(map(len, factors))
    if type(x) is not np.ndarray and nan == "interpolate" and _has_mask(x):
        refuse_dask(_NAME, "x", x)
        values, mask = np.asarray(x), np.asarray(x.mask, bool)
        out_dtype = values.dtype if out_dtype is None else out_dtype
        x = values.astype(np.promote_types(values.dtype, np.float32))
        np.copyto(x, np.nan, where=mask)
    if type(cval) is not int and not isinstance(cval, numbers.Number | np.bool_):
        raise bad_argument(_NAME, "cval", cval, "a number", wrong_type=True)
    fill = constant(cval, isinstance(x, np.ndarray) and x.dtype.kind == "c") if cval else None
    return (
        x,
        kernel,
        axes,
        border,
        fill,
        origin,
        flip,
        out_dtype,
        out,
        taps,
        False,
        False,
        None,
        nan,
    )


def _factor(value: Any) -> Array:
    if type(value) is not np.ndarray:
        refuse_dask(_NAME, "kernel", value)
        value = np.asarray(as_array(_NAME, "kernel", value))
    if value.ndim != 1:
        raise bad_argument(_NAME, "the shape of a kernel in the tuple", value.shape, "one axis")
    return value  # type: ignore[no-any-return]


def _has_mask(x: Any) -> bool:
    mask = getattr(x, "mask", None)
    return mask is not None and not callable(mask)


class LinearFilter:
    """Return the correlation of `x` with a kernel, as `scipy.ndimage.correlate` does.

    x: An array of any rank, strides and numeric type. The result is the same kind of array.
    kernel: An array with one axis for each of `axes`, or a tuple of 1-D kernels, one for each.
    axes: Those of `x` to filter. The default is all of them.
    border: "reflect", "constant", "nearest", "mirror" or "wrap"; or one of those for each axis.
    cval: The value beyond a "constant" border.
    origin: How far to shift the window towards lower indices; an int, or one for each axis.
    flip: Whether to reverse the kernel, which gives `scipy.ndimage.convolve`.
    nan: "interpolate" leaves out NaNs and masked elements, and scales up the other weights.
    out_dtype: The result's type; by default that of `x`. Integers are rounded and saturate.
    out: An array of the result's shape and type to write to. It may overlap the inputs.
    """

    name = __name__ = _NAME
    __signature__ = inspect.signature(_arguments).replace(return_annotation="Any")

    def __init__(self, pin: str | None = None) -> None:
        self._pin = pin
        self._run: Any = operator if pin is None else operator.using(pin)

    def __call__(self, x: Any, kernel: Any, **options: Any) -> Any:
        return self._run(*_arguments(x, kernel, **options))

    def algorithms(self, x: Any, kernel: Any, **options: Any) -> list[str]:
        """Return the names of the algorithms that accept this problem under these settings."""
        return operator.algorithms(*_arguments(x, kernel, **options))

    def using(self, name: str) -> Callable[..., Any]:
        """Return a callable that runs this algorithm, or raises NoAlgorithmError."""
        operator.using(name)  # It checks the name.
        return LinearFilter(name)

    def tune(self, x: Any, kernel: Any, **options: Any) -> Report:
        """Measure every algorithm on this problem now. The arguments are left untouched."""
        return self._run.tune(*_arguments(x, kernel, **options))  # type: ignore[no-any-return]

    def explain(self, x: Any, kernel: Any, **options: Any) -> Report:
        """Report what would serve this call, and why, without measuring."""
        return self._run.explain(*_arguments(x, kernel, **options))  # type: ignore[no-any-return]

    def cache_info(self) -> CacheInfo:
        """Return the counts of calls, searches and plans. They include the SciPy drop-ins'."""
        return operator.cache_info()

    def cache_clear(self) -> None:
        """Forget the plans, rankings and counts. The store is left as it is."""
        operator.cache_clear()

    def __reduce__(self) -> Any:
        return _NAME if self._pin is None else (linear_filter.using, (self._pin,))

    def __repr__(self) -> str:
        return f"<operator {_NAME}>" + ("" if self._pin is None else f".using({self._pin!r})")


_arguments.__qualname__ = _NAME  # Python's errors about a call's keywords name it.
linear_filter = LinearFilter()
linear_filter.__module__ = "heurcache"
