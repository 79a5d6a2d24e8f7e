"""A sum of products as the kernels see it. `src/kernels/cuda/work.cuh` explains the coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from ctypes import Structure, c_double, c_int, c_int64, c_uint
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from ...model.specs import dtype_name
from .. import activations
from ..contraction.task import ContractionTask
from ..quantised import STORAGES
from ..tiling import ceil_div
from ..types import DType

# Each dtype's name in CUDA source, in the order of the enum `Type`.
SOURCE_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "i64",
    "uint64": "unsigned long long",
    "float16": "Half",
    "bfloat16": "BFloat",
    "float32": "float",
    "float64": "double",
}
TYPE_CODES = {name: code for code, name in enumerate(SOURCE_TYPES)}

# For each type that operands may promote to, the one that kernels are built for.
KERNEL_TYPES = {name: name for name in ("float16", "bfloat16", "float32", "float64")}
KERNEL_TYPES["int32"] = "int8"

# The columns that a thread reads or writes at once, and the bytes of the widest access.
RUN = 8
CHUNK = 16

# A call's addresses are those of the task's operands in order, and then these.
NULL, QUANT, WORKSPACE, RESIDENT = range(-4, 0)

_KEEP, _REQUANTISE, _DEQUANTISE = range(3)

# A `Window`'s third axis where it has none: one tap, which is inside at every image.
ONE_FRAME = 2**31 - 1, 1, 1, 1, 0


class Operand(NamedTuple):
    """Memory `offset` bytes past one of a call's addresses. An axis of length 1 has stride 0."""

    slot: int
    offset: int
    dtype: DType
    alignment: int
    batch: tuple[int, int]
    row: tuple[int, int, int]
    col: int

    @classmethod
    def of(cls, task: ContractionTask, name: str, strides: Sequence[int], offset: int = 0) -> Self:
        """Return a task's operand, given its six strides in the order of the fields."""
        spec = getattr(task, name)
        outer, inner, image, y, x, col = strides
        alignment = math.gcd(spec.alignment, offset)
        slot, start = task.operands.index(name), task.sources[name].offset + offset
        return cls(slot, start, spec.dtype, alignment, (outer, inner), (image, y, x), col)

    def aligned(self, size: int, *strides: int) -> bool:
        """Whether the first element, the batch strides and these are all multiples of `size`."""
        return math.gcd(self.alignment, *self.batch, *strides) % size == 0

    @property
    def wide(self) -> bool:
        size = self.dtype.itemsize
        return self.col == size and self.aligned(min(CHUNK, RUN * size), *self.row)

    @property
    def rows_fastest(self) -> bool:
        """Whether neighbouring rows lie closer together than neighbouring columns."""
        step = next((abs(stride) for stride in reversed(self.row) if stride), 0)
        return 0 < step < abs(self.col)


def strides_of(task: ContractionTask, name: str) -> list[int]:
    spec = getattr(task, name)
    return [step if size > 1 else 0 for size, step in zip(spec.shape, spec.strides, strict=True)]


def merged_stride(sizes: Sequence[int], strides: Sequence[int]) -> int | None:
    """Return the one stride that steps through several axes in order, if there is one."""
    axes = [(size, stride) for size, stride in zip(sizes, strides, strict=True) if size > 1]
    for (_, slower), (size, faster) in zip(axes, axes[1:], strict=False):  # noqa: RUF007
        if slower != size * faster:
            return None
    return axes[-1][1] if axes else 0


class Window(NamedTuple):
    height: int
    width: int
    kernel_height: int = 1
    kernel_width: int = 1
    stride_y: int = 1
    stride_x: int = 1
    dilation_y: int = 1
    dilation_x: int = 1
    top: int = 0
    left: int = 0
    frames: int = ONE_FRAME[0]
    kernel_frames: int = 1
    stride_z: int = 1
    dilation_z: int = 1
    front: int = 0
    transposed: int = 0

    @property
    def taps(self) -> int:
        return self.kernel_frames * self.kernel_height * self.kernel_width


class Epilogue(NamedTuple):
    """What follows the sums. The default writes them as they are."""

    bias: Operand | None = None
    z: Operand | None = None
    activation: activations.Activation = None
    quantised: bool = False
    rescaling: int = _KEEP
    bounds: tuple[int, int] = (0, 0)
    channels: int = 0
    channels_per_batch: int = 0

    @classmethod
    def of(
        cls,
        task: ContractionTask,
        bias: Operand | None = None,
        z: Operand | None = None,
        step: int = 0,
    ) -> Self:
        """Return a task's. Each inner batch starts `step` channels after the last."""
        types = task.types
        rescaling = _KEEP
        if types.dequantised:
            rescaling = _DEQUANTISE
        elif types.quantised:
            narrow_z = z is not None and z.dtype.itemsize == 1
            if types.requantised or narrow_z or task.activation not in (None, "relu"):
                rescaling = _REQUANTISE
        bounds = STORAGES[types.requantised or "int32"][1:]
        channels = task.out.shape[task.channel_axis]
        return cls(bias, z, task.activation, types.quantised, rescaling, bounds, channels, step)


@dataclass(frozen=True)
class Product:
    """out[batch, row, col] = epilogue(Σ over the window and `depth` of a × b)."""

    a: Operand
    b: Operand | None
    out: Operand
    batch: tuple[int, int]
    rows: tuple[int, int, int]
    cols: int
    depth: int
    window: Window
    epilogue: Epilogue = Epilogue()  # noqa: RUF009
    splits: int = 1
    split_bytes: int = 0
    frame_bytes: int = 0

    @property
    def factors(self) -> tuple[Operand, Operand]:
        assert self.b
        return self.a, self.b

    @property
    def batch_count(self) -> int:
        return self.batch[0] * self.batch[1]

    @property
    def row_count(self) -> int:
        return math.prod(self.rows)

    @property
    def run_count(self) -> int:
        return self.batch_count * self.row_count * ceil_div(self.cols, RUN)

    @property
    def terms(self) -> int:
        return self.depth * self.window.taps

    def common_epilogue(self, dtype: DType) -> tuple[int, int, int] | None:
        """Return the strides of a `CommonEpilogue`, if that applies to factors of this type."""
        epilogue = self.epilogue
        out, bias, z = operands = self.out, epilogue.bias, epilogue.z
        plain = not epilogue.quantised and epilogue.activation in (None, "relu")
        if not plain or self.cols % RUN or dtype.kind in "iu":
            return None
        if any(each.dtype != dtype for each in operands if each) or not out.wide:
            return None
        out_row, bias_row, z_row = (merged_stride(self.rows, o.row) if o else 0 for o in operands)
        if out_row is None or bias_row is None or z_row is None or (z and not z.wide):
            return None
        if bias and bias.col and not (bias.wide and bias_row == 0):
            return None
        return out_row, bias_row, z_row

    def with_(self, **changes: object) -> Product:
        return replace(self, **changes)  # type: ignore[arg-type]

    def parameters(self, rows_fastest: bool, fastest: int | None = None) -> bytes:
        """Return the struct `Work`. `fastest` overrides the length of the threads' fastest axis."""
        epilogue, lengths = self.epilogue, (ceil_div(self.cols, RUN), self.row_count)
        first, second = reversed(lengths) if rows_fastest else lengths
        operands = self.a, self.b, self.out, epilogue.bias, epilogue.z
        divided = self.batch[1], *self.rows[1:], self.depth, self.window.kernel_width
        common = self.common_epilogue(self.a.dtype)
        work = _Work(
            tuple(map(_view, operands)),
            self.split_bytes,
            self.frame_bytes,
            activations.slope(epilogue.activation),
            common or (0, 0, 0),
            bool(common),
            tuple(self.window),
            (self.batch_count, self.row_count, self.cols, self.depth, self.splits),
            tuple(map(_divisor, divided)),
            rows_fastest,
            (_divisor(fastest or first), _divisor(second)),
            activations.number(epilogue.activation),
            epilogue.rescaling,
            epilogue.bounds,
            (epilogue.channels, epilogue.channels_per_batch),
        )
        return bytes(work)


class _View(Structure):
    _fields_ = (("strides", c_int64 * 6), ("type", c_int), ("wide", c_int))


class _Work(Structure):
    _fields_ = (
        ("views", _View * 5),
        ("split_bytes", c_int64),
        ("frame_bytes", c_int64),
        ("slope", c_double),
        ("common_strides", c_int64 * 3),
        ("common", c_int64),  # An int, and the padding after it.
        ("window", c_int * 16),
        ("sizes", c_int * 5),
        ("divisors", c_uint * 3 * 5),
        ("rows_fastest", c_int),
        ("run_divisors", c_uint * 3 * 2),
        ("activation", c_int),
        ("rescaling", c_int),
        ("bounds", c_int * 2),
        ("channels", c_int * 2),
    )


# The struct `Work`, for a kernel that reads none of it.
UNUSED = bytes(_Work())


def _view(operand: Operand | None) -> _View:
    if operand is None:
        return _View()
    strides = *operand.batch, *operand.row, operand.col
    return _View(strides, TYPE_CODES[dtype_name(operand.dtype)], operand.wide)


def _divisor(value: int) -> tuple[int, int, int]:
    """Return a `Divisor`: (n × multiplier / 2³² + n) >> shift is n // value for all n below 2³¹."""
    shift = (value - 1).bit_length()
    return value, ((1 << shift) - value << 32) // value + 1, shift
