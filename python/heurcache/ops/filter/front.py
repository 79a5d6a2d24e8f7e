"""`hc.linear_filter`: puts a call's arguments in the form that the operator takes."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _core
from ...arrays.coercion import as_array
from ...dispatch.dispatcher import Dispatcher
from ...dispatch.operator import CacheInfo, Operator
from ...dispatch.registry import operators
from ...dispatch.serving import Arguments
from ...model.errors import ArgumentError, ArgumentTypeError, bad_argument
from ...model.specs import TensorSpec
from ...opkit.types import Array
from . import analysis, folding
from .operator import operator, refuse_dask
from .scipy_terms import constant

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
) -> Arguments:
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
    taps = None
    if isinstance(kernel, tuple) and kernel and not np.isscalar(kernel[0]):
        factors = [_factor(factor) for factor in kernel]
        described = TensorSpec in map(type, kernel)
        kernel, taps = np.concatenate(factors), tuple(map(len, factors))
        if math.prod(taps) >= folding.LEAST_TERMS and (shape := np.shape(x)):
            found, borders, origins = analysis.placement(
                _NAME, len(shape), taps, axes, border, origin
            )
            lengths = [shape[axis] for axis in found]
            if any(count > 2 * length + 1 for count, length in zip(taps, lengths, strict=True)):
                kernel, taps, origin = folding.folded(kernel, taps, lengths, borders, origins)
        kernel = TensorSpec(kernel.shape, kernel.dtype) if described else kernel
    if type(x) is not np.ndarray and nan == "interpolate" and _has_mask(x):
        refuse_dask(_NAME, "x", x)
        values, mask = np.asarray(x), np.asarray(x.mask, bool)
        if out_dtype is None and not np.iscomplexobj(kernel):
            out_dtype = values.dtype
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


_SIGNATURE = inspect.signature(_arguments).replace(return_annotation="Any")


def _converted(args: Arguments, kwargs: dict[str, Any]) -> Arguments:
    try:
        return _arguments(*args, **kwargs)
    except TypeError:
        try:
            _SIGNATURE.bind(*args, **kwargs)
        except TypeError as error:
            expected = ", ".join(_SIGNATURE.parameters)
            raise ArgumentTypeError(f"{_NAME}({expected}): {error}") from None
        raise


def _factor(value: Any) -> Array:
    if type(value) is TensorSpec:
        value = np.ones(value.shape, value.dtype)
    elif type(value) is not np.ndarray:
        refuse_dask(_NAME, "kernel", value)
        value = as_array(_NAME, "kernel", value)
        # NumPy reads no tensor of this type.
        value = np.asarray(
            value.float() if str(getattr(value, "dtype", "")) == "torch.bfloat16" else value
        )
    if value.ndim != 1:
        raise bad_argument(_NAME, "the shape of a kernel in the tuple", value.shape, "one axis")
    return value  # type: ignore[no-any-return]


def _has_mask(x: Any) -> bool:
    mask = getattr(x, "mask", None)
    return mask is not None and not callable(mask)


class _Front(Dispatcher):
    """Takes the public arguments, and shares its plans with `inner`, which takes the operator's."""

    def __init__(self, inner: Dispatcher) -> None:
        Dispatcher.__init__(self, inner._definition, inner._signature, inner._modes, inner)
        self._inner, self._pin = inner, inner._pin
        self.__signature__ = _SIGNATURE

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._inner(*_converted(args, kwargs))

    def using(self, name: str) -> Callable[..., Any]:
        """Return a callable that runs this algorithm, or raises NoAlgorithmError."""
        pinned: Any = operator.using(name)
        return self._pinned.get(name) or self._pinned.setdefault(name, _Front(pinned))

    def _arguments(self, args: Arguments, kwargs: dict[str, Any]) -> Arguments:
        return self._inner._arguments(_converted(args, kwargs), {})

    def _key(self, arguments: Arguments) -> _core.Key:
        return self._inner._key(arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return linear_filter.using, (self._pin,)

    def __repr__(self) -> str:
        return repr(self._inner)


class _LinearFilter(_Front, Operator[..., Any]):
    def __init__(self) -> None:
        super().__init__(operator)
        self.__name__ = self.__qualname__ = _NAME
        self.__module__, self.__doc__ = "heurcache", _arguments.__doc__
        operators[_NAME] = self

    def algorithm(self, function: Any = None, /, **options: Any) -> Any:
        """Raise ArgumentError: the form in which algorithms get the arguments is private."""
        raise ArgumentError(
            f"{_NAME} takes no algorithms of your own; make an hc.operator that calls it"
        )

    def cache_info(self) -> CacheInfo:
        """Return the counts of calls, searches and plans. They include the SciPy drop-ins'."""
        return operator.cache_info()

    def _clear(self) -> None:
        Dispatcher._clear(self)


linear_filter: Operator[..., Any] = _LinearFilter()
