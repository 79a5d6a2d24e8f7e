"""What a key holds of one argument: an array's layout, a quantised type, sizes, or a type."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .errors import bad_argument
from .moved import OLD_NAMES

NUMPY = "numpy.ndarray"
MAX_ALIGNMENT = 16


class QuantSpec(NamedTuple):
    """What a key holds of a quantised type. Scales are data, and are left out."""

    storage: str
    per_channel: bool
    symmetric: bool


class Opaque(NamedTuple):
    """An argument that counts by its type alone."""

    type: type


@dataclass(frozen=True, slots=True, repr=False)
class Sized:
    """An argument that is no array, and counts by its type and its sizes.

    `sizes` is a length, or a shape and then the stored elements of a sparse matrix. `traits` names
    the dtype and a tensor's layout. `item` is what a key holds of a sequence's first item.
    """

    type: type
    sizes: tuple[int, ...]
    traits: str = ""
    item: Any = None

    def __repr__(self) -> str:
        item = type_name(self.item.type) if type(self.item) is Opaque else self.item
        return sized_text(type_name(self.type), self.sizes, self.traits or item)


def sized_text(kind: str, sizes: Sequence[int], content: object) -> str:
    return f"<{kind}[{', '.join(map(str, sizes))}]{f' of {content}' if content else ''}>"


def dtype_of(value: npt.DTypeLike) -> np.dtype[Any]:
    """Return a NumPy dtype, loading ml_dtypes for the names that only it knows."""
    if isinstance(value, str) and value.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401
    return np.dtype(value)


def contiguous_strides(
    shape: Sequence[int], itemsize: int, order: Sequence[int] | None = None
) -> tuple[int, ...]:
    """Return dense strides in bytes. `order` lists the axes from slowest to fastest."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def steps_overlap(axes: Iterable[tuple[int, int]], itemsize: int) -> bool:
    """Return whether some axis steps inside what the faster ones span. Each is (size, stride)."""
    reach = itemsize
    for step, size in sorted((abs(stride), size) for size, stride in axes if size > 1):
        if step < reach:
            return True
        reach += step * (size - 1)
    return False


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TensorSpec:
    """An array without its data. Strides and alignment are in bytes.

    `kind` names the array's Python type, and `device` is `"cpu"` or `"cuda:N"`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    device: str
    alignment: int
    kind: str
    quant: QuantSpec | None

    def __init__(
        self,
        shape: Sequence[int],
        dtype: npt.DTypeLike = np.float32,
        strides: Sequence[int] | None = None,
        device: str = "cpu",
        alignment: int = MAX_ALIGNMENT,
        kind: str = NUMPY,
        quant: QuantSpec | None = None,
    ) -> None:
        shape, dtype = tuple(map(index, shape)), dtype_of(dtype)
        if shape and min(shape) < 0:
            raise bad_argument("TensorSpec", "shape", shape, "sizes of 0 or more")
        if strides is None:
            strides = contiguous_strides(shape, dtype.itemsize)
        elif len(strides) != len(shape):
            raise bad_argument("TensorSpec", "strides", strides, f"{len(shape)} strides")
        assign = object.__setattr__
        assign(self, "shape", shape)
        assign(self, "dtype", dtype)
        assign(self, "strides", tuple(map(index, strides)))
        assign(self, "device", device)
        assign(self, "alignment", min(alignment, MAX_ALIGNMENT))
        assign(self, "kind", kind)
        assign(self, "quant", quant)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def contiguous(self) -> bool:
        return self._dense(None)

    @property
    def channels_last(self) -> bool:
        """Whether this is a 4-D array whose second axis is the fastest in dense memory."""
        return self.ndim == 4 and self._dense((0, 2, 3, 1))

    @property
    def layout(self) -> str:
        """The memory order: `"contiguous"`, else `"channels_last"`, else `"any"`."""
        if self.contiguous:
            return "contiguous"
        return "channels_last" if self.channels_last else "any"

    @property
    def extent(self) -> tuple[int, int]:
        """The range of bytes that the array touches, relative to its first element."""
        if 0 in self.shape:
            return 0, 0
        spans = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(s for s in spans if s < 0), sum(s for s in spans if s > 0) + self.dtype.itemsize

    def _dense(self, order: Sequence[int] | None) -> bool:
        dense = contiguous_strides(self.shape, self.dtype.itemsize, order)
        return (
            self.strides == dense
            or 0 in self.shape
            or all(
                n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
            )
        )

    def __repr__(self) -> str:
        notes = [f"{key}={value}" for key, value in details(self).items()]
        text = f"{dtype_name(self.dtype)}[{', '.join(map(str, self.shape))}]"
        return f"{text}({', '.join(notes)})" if notes else text


def type_name(kind: type) -> str:
    module = OLD_NAMES.get(kind.__module__, kind.__module__)
    return kind.__qualname__ if module == "builtins" else f"{module}.{kind.__qualname__}"


_dtype_names: dict[np.dtype[Any], str] = {}


def dtype_name(dtype: np.dtype[Any]) -> str:
    """Return `str(dtype)`, which NumPy takes several microseconds to work out."""
    if dtype.kind not in "biufc":
        return str(dtype)
    return _dtype_names.get(dtype) or _dtype_names.setdefault(dtype, str(dtype))


def details(spec: TensorSpec) -> dict[str, Any]:
    """Return what sets an array apart from a fresh NumPy array of its shape and dtype."""
    details: dict[str, Any] = {}
    if spec.strides != contiguous_strides(spec.shape, spec.dtype.itemsize):
        details["strides"] = list(spec.strides)
    if spec.device != "cpu":
        details["device"] = spec.device
    if spec.alignment != MAX_ALIGNMENT:
        details["alignment"] = spec.alignment
    if spec.kind != NUMPY:
        details["kind"] = spec.kind
    if spec.quant:
        details["quant"] = spec.quant._asdict()
    return details
