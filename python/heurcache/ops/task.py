"""What the tasks of all built-in operators share: operands, as kernels see them.

Each operand's spec is a *view* of an argument: the same memory under a normal shape. An algorithm
that needs another dtype or memory order asks for a *staged* task, in which that operand's spec is
replaced. The front end then copies it in (or out) on each call, and counts the copy as workspace.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from ..algorithm import Task
from ..problem import TensorSpec, contiguous_strides
from .types import Array, DType, Types, is_byte, native

V = TypeVar("V")

_ITSELF = object()


class Source(NamedTuple):
    """The argument behind an operand."""

    # As the caller passed it; for an `out` that is None, the array to allocate.
    given: TensorSpec
    # Bytes from its first element to the first element of the operand's view.
    offset: int = 0


@dataclass(eq=False)
class TensorTask(Task, ABC):
    """A sum of products, then an epilogue: add `bias` and `z`, activate, requantise or cast."""

    # The operands in the order that kernels take them, before the last, `quant`.
    operands: ClassVar[tuple[str, ...]]
    # The axis of `out` that a bias and per-channel scales run along.
    channel_axis: ClassVar[int]

    types: Types
    sources: Mapping[str, Source]
    out: TensorSpec
    bias: TensorSpec | None
    z: TensorSpec | None
    activation: str | None
    # The number of terms in one sum.
    terms: int
    # The axes that have the channels in the second operand and the result, as the caller sees them.
    weight_channel_axis: int
    result_channel_axis: int | None
    # Whether the second operand belongs to a layer, which stages and packs it ahead of the calls.
    packed: bool
    # False if the kernel only sums, and the front end runs the epilogue.
    fused: bool = field(default=True, kw_only=True)
    memo: dict[Any, Any] = field(default_factory=dict, kw_only=True, repr=False)

    @property
    def result(self) -> TensorSpec:
        """The array that the call returns."""
        return self.sources["out"].given

    @property
    def factors(self) -> tuple[TensorSpec, TensorSpec]:
        """The two operands that are multiplied."""
        return getattr(self, self.operands[0]), getattr(self, self.operands[1])

    @property
    def flops(self) -> int:
        return 2 * self.terms * self.out.size

    @property
    def eight_bit(self) -> bool:
        """Whether both factors are 8-bit integers, quantised or not."""
        return all(is_byte(spec.dtype) for spec in self.factors)

    @property
    def zero_points(self) -> bool:
        """Whether a factor has a zero point that is not 0."""
        return any(spec.quant and not spec.quant.symmetric for spec in self.factors)

    @property
    def has_epilogue(self) -> bool:
        """Whether more than a cast lies between the sums and the result."""
        types = self.types
        return bool(
            self.bias or self.z or self.activation or types.requantised or types.dequantised
        )

    @abstractmethod
    def terms_at(
        self, first: Array, second: Array, index: tuple[Array, ...], padding: int
    ) -> tuple[Array, Array]:
        """Return both factors of each term of the outputs at `index`, one row for each output."""

    @abstractmethod
    def with_large_batch(self) -> Self:
        """Return the task that needs the most workspace of those that differ only in batch."""

    def once(self, key: Hashable, make: Callable[[], V]) -> V:
        """Return `make()`, remembered under `key`. The planner asks many things several times."""
        memo = self.memo
        if key not in memo:
            value = make()
            memo[key] = _ITSELF if value is self else value  # A cycle would outlive the plan.
        return self if memo[key] is _ITSELF else memo[key]  # type: ignore[return-value]

    def forget(self) -> None:
        """Drop what `once` holds. A plan keeps its task, and has no use for the losers' staging."""
        self.memo = {}

    def replace(self, **changes: Any) -> Self:
        """Return a task with other fields. An operand that is replaced gets staged."""
        if all(getattr(self, name) is value for name, value in changes.items()):
            return self
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, memo={}, **changes)
        return other

    def plain(self) -> Self:
        """Return the task with each operand aligned, in native byte order and in the accumulator's
        type. 8-bit factors, and a quantised `z` and `out`, keep their type. Strides may be any."""
        return self.once("plain", self._plain)

    def _plain(self) -> Self:
        types, changes = self.types, {}
        for position, name in enumerate(self.operands):
            if spec := getattr(self, name):
                keeps = self.eight_bit if position < 2 else spec.quant
                changes[name] = cast(spec, native(spec.dtype) if keeps else types.accumulator)
        if types.dequantised:
            return self.unfused().replace(**{name: changes[name] for name in self.operands[:2]})
        return self.replace(**changes)

    def unfused(self) -> Self:
        """Return the task of the sums alone. `out` gets them in the accumulator's type."""
        if not self.has_epilogue:
            return self
        types = self.types._replace(result=self.types.accumulator, requantised=None)
        out = cast(self.out, types.accumulator)
        return self.replace(bias=None, z=None, activation=None, out=out, types=types, fused=False)


def remembered(function: Callable[[Any], V]) -> Callable[[TensorTask], V]:
    """Make a function of a task run once for each."""
    return lambda task: task.once(function, lambda: function(task))


def aligned(spec: TensorSpec) -> bool:
    """Whether every element lies at a multiple of its size, in native byte order."""
    size = spec.dtype.itemsize
    if spec.alignment < min(size, 16) or not spec.dtype.isnative:
        return False
    for length, stride in zip(spec.shape, spec.strides, strict=True):
        if stride % size and length > 1:
            return False
    return True


def memory_order(spec: TensorSpec) -> list[int]:
    """Return the axes from slowest to fastest."""
    return sorted(range(spec.ndim), key=lambda axis: -abs(spec.strides[axis]))


def cast(spec: TensorSpec, dtype: DType) -> TensorSpec:
    """Return the spec itself if it is aligned and has the dtype, else that of a copy that is."""
    if spec.dtype == dtype and aligned(spec):
        return spec
    return _copy(spec, dtype, memory_order(spec), spec.ndim)


def dense(spec: TensorSpec, order: Sequence[int] | None = None) -> TensorSpec:
    """Return the spec itself if it has no gaps, with its axes in `order` from slowest to fastest
    (default: C order), else that of a copy that is so."""
    return spec if spec._dense(order) else _copy(spec, spec.dtype, order, 0)


def compact(spec: TensorSpec, dtype: DType, inner: int) -> TensorSpec:
    """Return the spec of a copy in C order, which stays broadcast but in its last `inner` axes."""
    return _copy(spec, dtype, None, spec.ndim - inner)


def view(
    spec: TensorSpec, shape: Sequence[int], strides: Sequence[int], offset: int = 0
) -> TensorSpec:
    """Return the spec of the same memory under another shape, starting `offset` bytes on."""
    if shape == spec.shape and strides == spec.strides:
        return spec
    alignment = min(spec.alignment, offset & -offset) if offset else spec.alignment
    return TensorSpec(shape, spec.dtype, strides, spec.device, alignment, spec.kind, spec.quant)


def stacked(spec: TensorSpec, count: int, kept: int) -> TensorSpec:
    """Return the spec of `count` arrays like the last `kept` axes, with gaps between them."""
    one = view(spec, spec.shape[-kept:], spec.strides[-kept:])
    return view(spec, (count, *one.shape), (footprint(one) + spec.dtype.itemsize, *one.strides))


def footprint(spec: TensorSpec) -> int:
    """Return the bytes that an array of the spec takes."""
    low, high = spec.extent
    return high - low


def _copy(spec: TensorSpec, dtype: DType, order: Sequence[int] | None, outer: int) -> TensorSpec:
    """Those of the first `outer` axes that are broadcast stay so."""
    repeated = [
        axis < outer and stride == 0 and spec.shape[axis] > 1
        for axis, stride in enumerate(spec.strides)
    ]
    sizes = [1 if again else size for size, again in zip(spec.shape, repeated, strict=True)]
    strides = contiguous_strides(sizes, dtype.itemsize, order)
    strides = tuple(0 if again else step for step, again in zip(strides, repeated, strict=True))
    return TensorSpec(spec.shape, dtype, strides, spec.device, quant=spec.quant)
