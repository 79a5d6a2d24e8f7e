"""Drop-ins for the linear filters of `scipy.ndimage`, with its signatures, result types and errors.

They share these parameters:

output: An array to write to, or the result's type. The default is the input's type.
mode: How the input is extended: "reflect", "constant" with `cval`, "nearest", "mirror" or "wrap".
origin: How far the window is shifted towards lower indices.
axes: Those to filter; by default all.

docs/filters.md lists the differences from SciPy.
"""

from __future__ import annotations

from collections.abc import Iterator as _Iterator
from typing import Any as _Any

import numpy as _np

from .ops.filter import passes as _passes
from .ops.filter import scipy_terms as _terms

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "laplace",
    "prewitt",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
]


def correlate(
    input: _Any,
    weights: _Any,
    output: _Any = None,
    mode: _Any = "reflect",
    cval: _Any = 0.0,
    origin: _Any = 0,
    *,
    axes: _Any = None,
) -> _Any:
    """Return the correlation with a kernel that has one axis for each of `axes`."""
    return _with_kernel("correlate", input, weights, output, mode, cval, origin, axes)


def convolve(
    input: _Any,
    weights: _Any,
    output: _Any = None,
    mode: _Any = "reflect",
    cval: _Any = 0.0,
    origin: _Any = 0,
    *,
    axes: _Any = None,
) -> _Any:
    """Return the convolution with a kernel that has one axis for each of `axes`."""
    return _with_kernel("convolve", input, weights, output, mode, cval, origin, axes)


def correlate1d(
    input: _Any,
    weights: _Any,
    axis: int = -1,
    output: _Any = None,
    mode: _Any = "reflect",
    cval: _Any = 0.0,
    origin: int = 0,
) -> _Any:
    """Return the correlation with a vector of weights along one axis."""
    return _with_vector("correlate1d", input, weights, axis, output, mode, cval, origin)


def convolve1d(
    input: _Any,
    weights: _Any,
    axis: int = -1,
    output: _Any = None,
    mode: _Any = "reflect",
    cval: _Any = 0.0,
    origin: int = 0,
) -> _Any:
    """Return the convolution with a vector of weights along one axis."""
    return _with_vector("convolve1d", input, weights, axis, output, mode, cval, origin)


def gaussian_filter(
    input: _Any,
    sigma: _Any,
    order: _Any = 0,
    output: _Any = None,
    mode: _Any = "reflect",
    cval: _Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: _Any = None,
    axes: _Any = None,
) -> _Any:
    """Return the input smoothed by a Gaussian, or that derivative of it which `order` gives.

    The kernel reaches `radius` elements to each side, or else `truncate` times `sigma`. `sigma`,
    `order`, `mode` and `radius` may have a value for each axis.
    """
    x = _terms.array("gaussian_filter", "input", input)
    dtype, out = _terms.output(output, x)
    passes = _passes.gaussian(x.ndim, axes, sigma, order, mode, truncate, radius)
    return passes.apply(x, dtype, out, cval)


def gaussian_filter1d(
    input: _Any,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: _Any = None,
    mode: _Any = "reflect",
    cval: _Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> _Any:
    """Return `gaussian_filter` along one axis."""
    x = _terms.array("gaussian_filter1d", "input", input)
    passes = _passes.gaussian_along(x.ndim, axis, sigma, order, mode, truncate, radius)
    return passes.apply(x, *_terms.output(output, x, x.dtype.kind == "c"), cval)


def uniform_filter(
    input: _Any,
    size: _Any = 3,
    output: _Any = None,
    mode: _Any = "reflect",
    cval: _Any = 0.0,
    origin: _Any = 0,
    *,
    axes: _Any = None,
) -> _Any:
    """Return the mean of each window. `size`, `mode` and `origin` may differ by axis."""
    x = _terms.array("uniform_filter", "input", input)
    dtype, out = _terms.output(output, x, x.dtype.kind == "c")
    return _passes.uniform(x.ndim, axes, size, mode, origin).apply(x, dtype, out, cval)


def uniform_filter1d(
    input: _Any,
    size: int,
    axis: int = -1,
    output: _Any = None,
    mode: _Any = "reflect",
    cval: _Any = 0.0,
    origin: int = 0,
) -> _Any:
    """Return the mean of each window along one axis."""
    x = _terms.array("uniform_filter1d", "input", input)
    dtype, out = _terms.output(output, x, x.dtype.kind == "c")
    return _passes.uniform_along(x.ndim, axis, size, mode, origin).apply(x, dtype, out, cval)


def sobel(
    input: _Any, axis: int = -1, output: _Any = None, mode: _Any = "reflect", cval: _Any = 0.0
) -> _Any:
    """Return the central difference along `axis`, weighted by (1, 2, 1) along each other axis."""
    x = _terms.array("sobel", "input", input)
    return _passes.edges(x.ndim, axis, 2, mode).apply(x, *_terms.output(output, x), cval)


def prewitt(
    input: _Any, axis: int = -1, output: _Any = None, mode: _Any = "reflect", cval: _Any = 0.0
) -> _Any:
    """Return the central difference along `axis`, weighted by (1, 1, 1) along each other axis."""
    x = _terms.array("prewitt", "input", input)
    return _passes.edges(x.ndim, axis, 1, mode).apply(x, *_terms.output(output, x), cval)


def laplace(
    input: _Any, output: _Any = None, mode: _Any = "reflect", cval: _Any = 0.0, *, axes: _Any = None
) -> _Any:
    """Return the sum of the second differences along the axes."""
    x = _terms.array("laplace", "input", input)
    dtype, out = _terms.output(output, x)
    single, cross = _passes.second_differences(x.ndim, axes, mode)
    # SciPy truncates each difference by itself.
    if cross and (dtype.kind in "fc" or (dtype.kind != "b" and x.dtype.kind in "biu" and not cval)):
        return _passes.run(x, cross, dtype, out, cval)
    return _total(x, (_passes.run(x, one, dtype, None, cval) for one in single), dtype, out)


def gaussian_laplace(
    input: _Any,
    sigma: _Any,
    output: _Any = None,
    mode: _Any = "reflect",
    cval: _Any = 0.0,
    *,
    axes: _Any = None,
    **kwargs: _Any,
) -> _Any:
    """Return the sum of the second derivatives by `gaussian_filter`, which gets the `kwargs`."""
    x = _terms.array("gaussian_laplace", "input", input)
    dtype, out = _terms.output(output, x)
    axes = _terms.axes(axes, x.ndim)
    sigmas = _terms.each(sigma, len(axes))
    if len(axes) < x.ndim:
        sigmas = tuple(sigmas[axes.index(a)] if a in axes else 0 for a in range(x.ndim))
    return _total(x, _derivatives(x, sigmas, 2, dtype, mode, cval, axes, kwargs), dtype, out)


def gaussian_gradient_magnitude(
    input: _Any,
    sigma: _Any,
    output: _Any = None,
    mode: _Any = "reflect",
    cval: _Any = 0.0,
    *,
    axes: _Any = None,
    **kwargs: _Any,
) -> _Any:
    """Return the length of the gradient by `gaussian_filter`, which gets the `kwargs`."""
    x = _terms.array("gaussian_gradient_magnitude", "input", input)
    dtype, out = _terms.output(output, x)
    axes = _terms.axes(axes, x.ndim)
    slopes = _derivatives(x, sigma, 1, dtype, mode, cval, axes, kwargs)
    total = _total(x, (_np.multiply(slope, slope, slope) for slope in slopes), dtype, out)
    return _np.sqrt(total, total, casting="unsafe") if axes else total


def _derivatives(
    x: _Any, sigma: _Any, order: int, dtype: _Any, mode: _Any, cval: _Any, axes: _Any, kwargs: _Any
) -> _Iterator[_Any]:
    for axis, one in zip(axes, _terms.each(mode, len(axes)) if axes else (), strict=True):
        orders = (0,) * axis + (order,) + (0,) * (x.ndim - 1 - axis)
        yield gaussian_filter(x, sigma, orders, dtype, one, cval, **kwargs)


def _total(x: _Any, parts: _Iterator[_Any], dtype: _Any, out: _Any) -> _Any:
    """Return the sum of new arrays, or if there are none a copy of `x`."""
    total = next(parts, None)
    for part in parts:
        total += part
    if out is None:
        return x.astype(dtype, order="C") if total is None else total
    out[...] = x if total is None else total
    return out


def _operands(function: str, input: _Any, given: _Any, flip: bool, cval: _Any) -> _Any:
    """Return the input, the weights, and whether either is complex."""
    x, weights = _terms.array(function, "input", input), _terms.array(function, "weights", given)
    if weights.dtype.kind != "c":
        return x, weights.astype(float, copy=False), x.dtype.kind == "c"
    if x.dtype.kind != "c" and _np.iscomplexobj(cval):
        raise ValueError("Cannot provide a complex-valued cval when the input is real.")
    return x, weights if flip else weights.conj(), True


def _with_vector(
    function: str,
    input: _Any,
    given: _Any,
    axis: int,
    output: _Any,
    mode: _Any,
    cval: _Any,
    origin: int,
) -> _Any:
    flip = function == "convolve1d"
    x, weights, is_complex = _operands(function, input, given, flip, cval)
    dtype, out = _terms.output(output, x, is_complex)
    if weights.ndim != 1 or not weights.size:
        raise RuntimeError("no filter weights given")
    axis, origin = _terms.axis(axis, x.ndim), _terms.origin(origin, weights.size)
    one = weights, axis, _terms.border(mode), origin, weights.shape
    return _passes.run(x, one, dtype, out, cval, flip)


def _with_kernel(
    function: str,
    input: _Any,
    given: _Any,
    output: _Any,
    mode: _Any,
    cval: _Any,
    origin: _Any,
    axes: _Any,
) -> _Any:
    flip = function == "convolve"
    x, weights, is_complex = _operands(function, input, given, flip, cval)
    dtype, out = _terms.output(output, x, is_complex)
    placement = _placement(x.ndim, axes, weights.shape, mode, origin)
    if weights.ndim:
        return _passes.run(x, (weights, *placement, None), dtype, out, cval, flip)
    out = _np.empty(x.shape, dtype) if out is None else out
    _passes.run(x[None], (weights[None], 0, "nearest", 0, None), dtype, out[None], cval)
    return out


@_passes.remembered
def _placement(ndim: int, axes: _Any, shape: _Any, mode: _Any, origin: _Any) -> _Any:
    """Return the axes, border and origins. The kernel's axes are in the input's order."""
    axes = _terms.axes(axes, ndim)
    origins = _terms.each(origin, len(axes))
    if len(shape) != len(axes) or 0 in shape:
        rank = sum(map(bool, shape))
        raise RuntimeError(f"weights.ndim ({rank}) must match len(axes) ({len(axes)})")
    if len(axes) < ndim:
        origins = [origins[axes.index(axis)] for axis in sorted(axes)]
    origins = tuple(map(_terms.origin, origins, shape))
    if isinstance(mode, tuple):
        raise RuntimeError("A sequence of modes is not supported")
    return tuple(sorted(axes)), _terms.border(mode), origins
