"""Quantised types and arrays: integers that stand for `scale × (value − zero_point)`."""

from __future__ import annotations

import math
from operator import index
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from ..arrays.coercion import as_array
from ..arrays.layout import spec_of
from ..backends import for_device
from ..model.errors import bad_argument
from ..model.specs import QuantSpec, TensorSpec, dtype_name

# Each storage's dtype, and its least and greatest value.
STORAGES: dict[str, tuple[np.dtype[Any], int, int]] = {
    "int8": (np.dtype(np.int8), -128, 127),
    "uint8": (np.dtype(np.uint8), 0, 255),
    "uint4": (np.dtype(np.uint8), 0, 15),
    "int32": (np.dtype(np.int32), -(2**31), 2**31 - 1),
}


class QuantType(_core.QuantTypeBase):
    """How integers stand for real numbers. It is immutable.

    `storage` is `"int8"`, `"uint8"`, `"uint4"` or `"int32"`. `scale` and `zero_point` are each one
    number, or one for each channel.
    """

    __slots__ = ("__weakref__",)

    def __init__(self, storage: str, scale: npt.ArrayLike, zero_point: npt.ArrayLike = 0) -> None:
        if not isinstance(storage, str) or storage not in STORAGES:
            allowed = "one of " + ", ".join(map(repr, STORAGES))
            raise bad_argument("QuantType", "storage", storage, allowed)
        _, least, most = STORAGES[storage]
        simple = type(scale) is float and type(zero_point) is int
        if simple and 0 < scale < math.inf and least <= zero_point <= most:  # type: ignore[operator]
            # Dynamic quantisation makes one for each call, and NumPy takes 30 times as long.
            self._initialise(scale, zero_point, QuantSpec(storage, False, not zero_point))
            return
        scales, zeros = _vector("scale", scale), _vector("zero_point", zero_point)
        if not ((scales > 0) & np.isfinite(scales)).all():
            raise bad_argument("QuantType", "scale", scale, "finite numbers above 0")
        if not ((zeros >= least) & (zeros <= most) & (zeros == np.rint(zeros))).all():
            allowed = f"integers from {least} to {most} for {storage}"
            raise bad_argument("QuantType", "zero_point", zero_point, allowed)
        if scales.ndim and zeros.ndim and scales.size != zeros.size:
            allowed = f"one number, or {scales.size} as in scale"
            raise bad_argument("QuantType", "zero_point", zero_point, allowed)
        spec = QuantSpec(storage, bool(scales.ndim or zeros.ndim), not zeros.any())
        self._initialise(_frozen(scales), _frozen(zeros.astype(np.int32)), spec)

    @property
    def storage(self) -> str:
        return self._spec.storage

    @property
    def scale(self) -> Any:
        """A float, or a read-only float64 array with one for each channel."""
        return self._scale

    @property
    def zero_point(self) -> Any:
        """An int, or a read-only int32 array with one for each channel."""
        return self._zero_point

    def _identity(self) -> tuple[Any, ...]:
        parts = (self._scale, self._zero_point)
        return self.storage, *(tuple(p.tolist()) if np.ndim(p) else p for p in parts)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QuantType):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantType, (self.storage, self._scale, self._zero_point)

    def __repr__(self) -> str:
        return f"QuantType({self.storage!r}, {self._scale!r}, {self._zero_point!r})"


class Quantized(_core.QuantizedBase):
    """An integer array with its `QuantType`.

    `values` is not copied if it has the storage's dtype (uint8 for `"uint4"`). `axis` tells
    `dequantize` where per-channel scales apply. Without it, that is the first axis of a 4-D array
    (as in filters) or the last of any other, else the one axis whose length fits.
    """

    __slots__ = ("__weakref__",)

    def __init__(self, values: Any, qtype: QuantType, *, axis: int | None = None) -> None:
        if not isinstance(qtype, QuantType):
            raise bad_argument("Quantized", "qtype", qtype, "a QuantType", wrong_type=True)
        values = _stored(as_array("Quantized", "values", values), qtype.storage)
        found = _channel_axis(_shape_of(values), qtype._channels, axis)
        self._initialise(values, qtype, None if axis is None else found)

    @classmethod
    def _unchecked(cls, values: Any, qtype: Any, axis: int | None) -> Quantized:
        self = cls.__new__(cls)
        self._initialise(values, qtype, axis)
        return self

    @property
    def values(self) -> Any:
        """The integers, one for each element."""
        return self._values

    @property
    def qtype(self) -> QuantType:
        return self._qtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int, ...]:
        return _shape_of(self._values)

    def dequantize(self) -> Any:
        """Return the real numbers, as a float32 array of the same kind as `values`."""
        spec = spec_of(self._values)
        backend = for_device(spec.device)
        along = _channel_axis(spec.shape, self._qtype._channels, self._axis)
        shape = [-1 if axis == along else 1 for axis in range(spec.ndim)]
        scale, zero = (np.reshape(v, shape) for v in (self._qtype.scale, self._qtype.zero_point))
        real = np.asarray((backend.to_host(self._values).astype(np.float64) - zero) * scale, "f4")
        if isinstance(self._values, np.ndarray):
            return real
        result = backend.empty(TensorSpec(spec.shape, "f4", device=spec.device, kind=spec.kind))
        backend.assign(result, real)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantized._unchecked, (self._values, self._qtype, self._axis)

    def __repr__(self) -> str:
        return f"Quantized({self._values!r}, {self._qtype!r})"


def values_of(operand: Any) -> Any:
    return operand._values if isinstance(operand, Quantized) else operand


def _shape_of(values: Any) -> tuple[int, ...]:
    return tuple(values.shape if hasattr(values, "shape") else spec_of(values).shape)


def _vector(name: str, value: npt.ArrayLike) -> npt.NDArray[np.float64]:
    """Return a private copy of one number (0-D) or of one for each channel (1-D)."""
    array = as_array("QuantType", name, value)
    array = for_device(spec_of(array).device).to_host(array)
    if array.dtype.kind not in "iuf":
        raise bad_argument("QuantType", name, value, "real numbers", wrong_type=True)
    if array.size == 0 or array.size != max(array.shape, default=1):
        raise bad_argument("QuantType", name, value, "one number, or one for each channel")
    return array.astype(np.float64).reshape(-1 if array.size > 1 else ())


def _frozen(array: npt.NDArray[Any]) -> Any:
    array.flags.writeable = False
    return array if array.ndim else array.item()


def _stored(values: Any, storage: str) -> Any:
    """Return the values in the storage's dtype, having checked that they fit."""
    dtype, least, most = STORAGES[storage]
    if (
        storage != "uint4"
        and dtype == (values if type(values) is np.ndarray else spec_of(values)).dtype
    ):
        return values
    spec = spec_of(values)
    if spec.dtype.kind not in "iu" and spec.size:
        found = dtype_name(spec.dtype)
        raise bad_argument("Quantized", "values.dtype", found, "integers", wrong_type=True)
    backend = for_device(spec.device)
    host = backend.to_host(values)
    for extreme in (int(host.min()), int(host.max())) if host.size else ():
        if not least <= extreme <= most:
            allowed = f"{least} to {most} for {storage}"
            raise bad_argument("Quantized", "an element of values", extreme, allowed)
    if spec.dtype == dtype:
        return values
    if isinstance(values, np.ndarray):
        return host.astype(dtype)
    converted = backend.empty(TensorSpec(spec.shape, dtype, device=spec.device, kind=spec.kind))
    backend.assign(converted, host.astype(dtype))
    return converted


def _channel_axis(shape: tuple[int, ...], channels: int, axis: int | None) -> int | None:
    if not channels:
        return None
    fitting = [candidate for candidate, size in enumerate(shape) if size == channels]
    if not fitting:
        allowed = f"an axis of {channels}, one for each scale"
        raise bad_argument("Quantized", "values.shape", shape, allowed)
    if axis is None:
        return 0 if len(shape) == 4 and 0 in fitting else fitting[-1]
    if not -len(shape) <= index(axis) < len(shape) or axis % len(shape) not in fitting:
        raise bad_argument("Quantized", "axis", axis, f"an axis of length {channels} in {shape}")
    return axis % len(shape)
