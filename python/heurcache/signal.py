"""Drop-ins for the convolutions of `scipy.signal`, with its signatures, result types and errors.

docs/filters.md lists the differences.
"""

from __future__ import annotations

import functools as _functools
import math as _math
import operator as _operator
from typing import Any as _Any

import numpy as _np

from .ops.filter import scipy_terms as _terms
from .ops.filter.operator import operator as _filter

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve", "oaconvolve"]

_Array = _np.ndarray[_Any, _Any]
_Shape = tuple[int, ...]

_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "reflect"),
}
# By the letter of a result's type: SciPy's methods that take it only in one dimension.
_REFUSING_METHODS = {"?": ("auto", "direct"), "e": ("direct",), "O": ("auto", "direct", "fft")}


def convolve(in1: _Any, in2: _Any, mode: str = "full", method: str = "auto") -> _Any:
    """Return the convolution of two arrays of one rank.

    mode: "full"; "same", for the middle part that has the shape of `in1`; or "valid", for the part
        that needs no padding.
    method: "direct" keeps to direct sums. With "auto" and "fft", the fastest algorithm runs.
    """
    in1, in2 = _operands("convolve", in1, in2)
    return _convolve(in1, in2, mode, method) if in1.ndim else in1 * in2


def correlate(in1: _Any, in2: _Any, mode: str = "full", method: str = "auto") -> _Any:
    """Return the cross-correlation: `convolve`, with `in2` reversed and conjugated."""
    in1, in2 = _operands("correlate", in1, in2)
    in2 = in2.conj() if in2.dtype.kind == "c" else in2
    if not in1.ndim:
        return in1 * in2
    return _convolve(in1, in2[(slice(None, None, -1),) * in2.ndim], mode, method)


def fftconvolve(in1: _Any, in2: _Any, mode: str = "full", axes: _Any = None) -> _Any:
    """Return the convolution of two arrays as floats, by the fastest algorithm.

    axes: Those to convolve along; by default all. Along the others, the arrays are broadcast.
    """
    in1, in2 = _operands("fftconvolve", in1, in2)
    if not in1.ndim:
        return in1 * in2
    if not (in1.size and in2.size):
        return _np.array([])
    axes = _convolved_axes(in1.shape, in2.shape, axes)
    swaps = _swaps(mode, in1.shape, in2.shape, axes)
    if mode == "same":
        in2 = _cropped_to(in1, in2, axes)
    if not axes:
        return in1 * in2
    dtype = _transform_type(in1.dtype, in2.dtype)
    x, kernel = (in2, in1) if swaps else (in1, in2)
    if x.dtype.hasobject or kernel.dtype.hasobject:
        x, kernel = x.astype(dtype), kernel.astype(dtype)
    if len(axes) < x.ndim:
        shape = tuple(
            size if axis in axes else max(size, kernel.shape[axis])
            for axis, size in enumerate(x.shape)
        )
        x = x if shape == x.shape else _np.broadcast_to(x, shape)
    return _filter(
        x, kernel, axes, "constant", None, 0, True, dtype, None, None, False, False, mode
    )


def oaconvolve(in1: _Any, in2: _Any, mode: str = "full", axes: _Any = None) -> _Any:
    """The same as `fftconvolve`, which works on overlapping tiles where that is fastest."""
    return fftconvolve(in1, in2, mode, axes)


def convolve2d(
    in1: _Any, in2: _Any, mode: str = "full", boundary: str = "fill", fillvalue: _Any = 0
) -> _Any:
    """Return the convolution of two matrices.

    boundary: How `in1` is extended: "fill" with `fillvalue`, "wrap" or "symm".
    """
    return _in_two_dimensions("convolve2d", in1, in2, mode, boundary, fillvalue)


def correlate2d(
    in1: _Any, in2: _Any, mode: str = "full", boundary: str = "fill", fillvalue: _Any = 0
) -> _Any:
    """Return the cross-correlation of two matrices. The parameters are those of `convolve2d`."""
    return _in_two_dimensions("correlate2d", in1, in2, mode, boundary, fillvalue)


def _operands(function: str, in1: _Any, in2: _Any) -> tuple[_Array, _Array]:
    in1, in2 = _terms.array(function, "in1", in1), _terms.array(function, "in2", in2)
    if in1.ndim != in2.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    return in1, in2


def _convolve(in1: _Array, in2: _Array, mode: str, method: str) -> _Any:
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    x, kernel = (in2, in1) if _swaps(mode, in1.shape, in2.shape, range(in1.ndim)) else (in1, in2)
    dtype = _np.promote_types(x.dtype, kernel.dtype)
    if not (x.size and kernel.size):
        if method == "fft":
            return _np.array([], dtype)
        if mode == "same" and not x.size:
            return x.astype(dtype)
        raise ValueError("in1 and in2 cannot be empty")
    if x.ndim > 1 and method in _REFUSING_METHODS.get(dtype.char, ()):
        raise ValueError("Unsupported type")
    if dtype.kind == "O":
        return _of_objects(in1, in2, mode)
    wraps, direct = dtype.kind != "b", method == "direct"
    return _filter(
        x, kernel, None, "constant", None, 0, True, dtype, None, None, wraps, direct, mode
    )


def _of_objects(in1: _Array, in2: _Array, mode: str) -> _Array:
    """Convolve vectors of Python's numbers, such as fractions."""
    if mode == "same":
        return _np.convolve(in1, in2)[(in2.size - 1) // 2 :][: in1.size]
    return _np.convolve(in1, in2, "full" if mode == "full" else "valid")


def _swaps(mode: str, first: _Shape, second: _Shape, axes: _Any) -> bool:
    """Return whether the second array should be the input, and the first the kernel."""
    if mode == "full":
        return _math.prod([second[a] for a in axes]) > _math.prod([first[a] for a in axes])
    if mode == "same":
        return False
    if mode != "valid":
        raise ValueError("Acceptable mode flags are 'valid', 'same', or 'full'.")
    smaller = [axis for axis in axes if first[axis] < second[axis]]
    if smaller and any(first[axis] > second[axis] for axis in axes):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension"
        )
    return bool(smaller)


def _convolved_axes(first: _Shape, second: _Shape, given: _Any) -> _Shape:
    """Leave out those where either array has one element, since broadcasting does the same."""
    ndim = len(first)
    axes: _Any = range(ndim)
    if given is not None:
        try:
            axes = [*map(_operator.index, given if _np.iterable(given) else [given])]
        except TypeError:
            raise ValueError("axes must be a scalar or iterable of integers") from None
        if not axes:
            raise ValueError("when provided, axes cannot be empty")
        if not all(-ndim <= axis < ndim for axis in axes):
            raise ValueError("axes exceeds dimensionality of input")
        if len(axes) != len(axes := sorted({axis % ndim for axis in axes})):
            raise ValueError("all axes must be unique")
        for axis, sizes in enumerate(zip(first, second, strict=True)):
            if axis not in axes and 1 not in sizes and sizes[0] != sizes[1]:
                raise ValueError(f"incompatible shapes for in1 and in2: {first} and {second}")
    return tuple([axis for axis in axes if first[axis] > 1 and second[axis] > 1])


def _cropped_to(in1: _Array, in2: _Array, axes: _Shape) -> _Array:
    """Keep the middle of `in2` along the axes that `in1` would be broadcast along."""
    for axis in range(in1.ndim) if len(axes) < in1.ndim else ():
        if in1.shape[axis] == 1 < in2.shape[axis]:
            in2 = in2.take([(in2.shape[axis] - 1) // 2], axis)
    return in2


@_functools.cache
def _transform_type(*dtypes: _np.dtype[_Any]) -> _np.dtype[_Any]:
    return _np.result_type(_np.float32, *(t if t.kind in "fc" else float for t in dtypes))


def _in_two_dimensions(
    function: str, in1: _Any, in2: _Any, mode: str, boundary: str, fillvalue: _Any
) -> _Any:
    x, kernel = _terms.array(function, "in1", in1), _terms.array(function, "in2", in2)
    if not x.ndim == kernel.ndim == 2:
        raise ValueError(f"{function} inputs must both be 2-D arrays")
    swaps = mode != "full" and _swaps(mode, x.shape, kernel.shape, (0, 1))
    if boundary not in _BOUNDARIES:
        raise ValueError(
            "Acceptable boundary flags are 'fill', 'circular' (or 'wrap'), and 'symmetric' (or"
            " 'symm')."
        )
    border, dtype, cval = _BOUNDARIES[boundary], _np.promote_types(x.dtype, kernel.dtype), None
    if dtype.char in _REFUSING_METHODS:
        raise ValueError("convolve2d not available for this type.")
    if swaps:
        x, kernel = kernel, x
    if border == "constant" and (type(fillvalue) is not int or fillvalue):
        x = x.astype(dtype) if dtype.kind == "c" else x
        cval = _terms.constant(_fill(fillvalue, dtype), dtype.kind == "c")
    if not (x.size and kernel.size):
        growth = {"full": 1, "same": 0, "valid": -1}[mode]
        shape = _np.add(x.shape, growth * (_np.array(kernel.shape) - 1))
        return _np.full(shape, 0 if cval is None else cval * kernel.sum(), dtype)
    flip, origin = function == "convolve2d", (0, 0)
    if not flip:
        kernel = kernel.conj() if kernel.dtype.kind == "c" else kernel
        origin = kernel.shape[0] % 2 - 1, kernel.shape[1] % 2 - 1
    result = _filter(
        x, kernel, None, border, cval, origin, flip, dtype, None, None, True, False, mode
    )
    return result[::-1, ::-1] if swaps and not flip else result


def _fill(fillvalue: _Any, dtype: _np.dtype[_Any]) -> _Any:
    try:
        fill = _np.asarray(fillvalue, dtype)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(
            "could not cast `fillvalue` directly to the output type (it was first converted to"
            " complex)."
        ) from None
    if fill.size != 1:
        problem = "must be scalar or an array with one element" if fill.size else "cannot be empty"
        raise ValueError(f"`fillvalue` {problem}.")
    return fill.item()
