"""Reads arguments as SciPy's filters do, and raises the errors that they raise."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...arrays.coercion import as_array, refuse_masked_elements
from ...model.errors import bad_argument
from ...opkit.types import Array, DType, native
from .operator import refuse_dask
from .windows import BORDERS

_BORDERS = {name: name for name in BORDERS} | {
    "grid-mirror": "reflect",
    "grid-constant": "constant",
    "grid-wrap": "wrap",
}


def array(function: str, name: str, value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    refuse_dask(function, name, value)
    if _is_on_a_gpu(value):
        allowed = "an array in host memory: these filters run on the CPU, so copy it there first"
        raise bad_argument(function, name, type(value), allowed, wrong_type=True)
    if hasattr(type(value), "requires_grad"):  # A trace would take its values for constants.
        value = as_array(function, name, value)
    plain = np.asarray(value)
    refuse_masked_elements(function, name, value, plain.ndim)
    return plain


def _is_on_a_gpu(value: Any) -> bool:
    if hasattr(type(value), "is_cuda"):
        return value.is_cuda is True  # A tensor's interface raises if it requires a gradient.
    return hasattr(type(value), "__cuda_array_interface__") or (
        "__cuda_array_interface__" in getattr(value, "__dict__", ())
    )


def constant(cval: Any, is_complex: bool) -> Array:
    """Return `cval` as an operand, in the type that kernels take for a real or a complex input."""
    if isinstance(cval, int | np.integer) and abs(int(cval)) > 2**53 and -(2**63) <= cval < 2**64:
        return np.array([cval])  # A float would round it.
    return np.array(
        [cval], complex if is_complex or isinstance(cval, complex | np.complexfloating) else float
    )


def border(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in _BORDERS:
        raise RuntimeError("boundary mode not supported")
    return _BORDERS[mode]


def each(value: Any, count: int) -> Sequence[Any]:
    """Return one value for each of `count` axes."""
    if isinstance(value, str | int | float) or not np.iterable(value):
        return (value,) * count
    if len(values := tuple(value)) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return values


def axis(given: Any, ndim: int) -> int:
    return np.lib.array_utils.normalize_axis_index(given, ndim)


def axes(given: Any, ndim: int) -> tuple[int, ...]:
    if given is None:
        return tuple(range(ndim))
    if not np.iterable(given) and not np.isscalar(given):
        raise ValueError("axes must be an integer, iterable of integers, or None")
    listed: Any = given if np.iterable(given) else [given]
    found = [*map(operator.index, listed)]
    for one in found:
        if not -ndim <= one < ndim:
            raise ValueError(f"specified axis: {one} is out of range")
    if len({one % ndim for one in found}) != len(found):
        raise ValueError("axes must be unique")
    return tuple(one % ndim for one in found)


def origin(given: Any, taps: int) -> int:
    if not -(taps // 2) <= given <= (taps - 1) // 2:
        raise ValueError(
            f"Invalid origin {given}; it must be from {-(taps // 2)} to {(taps - 1) // 2}"
        )
    return operator.index(given)


def output(given: Any, x: Array, is_complex: bool = False) -> tuple[DType, Array | None]:
    """Return the result's type, and the array to write to if there is one."""
    out = None
    if given is None:
        return np.promote_types(x.dtype, np.complex64) if is_complex else native(x.dtype), None
    if isinstance(given, type | np.dtype):
        dtype = np.dtype(given)
        if is_complex and dtype.kind != "c":
            warnings.warn("promoting specified output dtype to complex", stacklevel=4)
            dtype = np.promote_types(dtype, np.complex64)
    elif isinstance(given, str):
        dtype = np.dtype(given)
        if dtype.kind not in "iufc":
            raise RuntimeError("output must have numeric dtype")
    else:
        out = array("ndimage", "output", given)
        if out.shape != x.shape:
            raise RuntimeError("output shape not correct")
        dtype = out.dtype
    if is_complex and dtype.kind != "c":
        raise RuntimeError("output must have complex dtype")
    return dtype, np.empty(x.shape, dtype) if out is None and not dtype.isnative else out
