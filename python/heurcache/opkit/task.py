"""What the tasks of all built-in operators share: operands, as kernels see them.

Each operand's spec is a *view* of an argument: the same memory under a normal shape. An algorithm
that needs another dtype or memory order asks for a *staged* task, in which that operand's spec is
replaced. Each call then copies it in (or out), and the copy counts as workspace.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from ..model.algorithm import Task
from ..model.specs import TensorSpec, contiguous_strides
from .checking import Checker
from .types import Array, DType, Types

V = TypeVar("V")

_ITSELF = object()


class Source(NamedTuple):
    """The argument behind an operand."""

    # As the caller passed it; for an `out` that is None, the array to allocate.
    given: TensorSpec
    # Bytes from its first element to the first element of the operand's view.
    offset: int = 0


class Role(enum.Enum):
    INPUT = enum.auto()
    # An input that a layer may own, and then stages and packs once, ahead of its calls.
    WEIGHTS = enum.auto()
    # An optional input that only the last step of the work reads: see `TensorTask.finish`.
    ADDEND = enum.auto()
    RESULT = enum.auto()


@dataclass(eq=False)
class TensorTask(Task):
    """Arrays in, one array out. A subclass has a field for each operand: a spec, or None."""

    # The operands in the order that kernels take them. The last is `out`.
    roles: ClassVar[Mapping[str, Role]]
    # The operator's name in its `kernels.def`, if it has native kernels.
    native_operator: ClassVar[str]
    # These follow from `roles`.
    operands: ClassVar[tuple[str, ...]]
    weights: ClassVar[str | None]
    addends: ClassVar[tuple[str, ...]]

    types: Types
    sources: Mapping[str, Source]
    out: TensorSpec
    # Whether the weights belong to a layer.
    packed: bool = field(default=False, kw_only=True)
    # False if the kernel leaves the last step of the work to `finish`.
    fused: bool = field(default=True, kw_only=True)
    memo: dict[Any, Any] = field(default_factory=dict, kw_only=True, repr=False)

    def __init_subclass__(cls) -> None:
        roles = getattr(cls, "roles", {})
        cls.operands = tuple(roles)
        cls.weights = next((name for name in roles if roles[name] is Role.WEIGHTS), None)
        cls.addends = tuple(name for name in roles if roles[name] is Role.ADDEND)

    @property
    def result(self) -> TensorSpec:
        """The array that the call returns."""
        return self.sources["out"].given

    def checker(self) -> Checker:
        """Return what makes up the inputs of trials, and judges their results."""
        return Checker(self)

    def native_operands(self) -> list[TensorSpec | None]:
        """Return the operands as native kernels are planned for them."""
        return [getattr(self, name) for name in self.operands]

    def native_attributes(self) -> Mapping[str, Any]:
        """Return the numbers, and the sequences of integers, that native kernels read by name."""
        return {}

    def with_large_batch(self) -> Self:
        """Return the task that needs the most workspace of those that differ only in batch."""
        return self

    def left_to(self, algorithm: Any) -> Self | str:
        """Return the part of the task that a built-in algorithm's kernel does, or a refusal."""
        return self

    def without(self, parameters: Set[str]) -> Self:
        """Return the part of the task that a user's function does, if it lacks these parameters."""
        return self

    def finish(self, partial: Array, addends: Sequence[Any], out: Array, scales: Any) -> None:
        """Do what a kernel that is not `fused` has left. `partial` is what it wrote."""
        raise NotImplementedError

    def finish_cost(self) -> tuple[int, float]:
        """Return the bytes that `finish` allocates, and a model's seconds for it."""
        raise NotImplementedError

    def once(self, key: Hashable, make: Callable[[], V]) -> V:
        """Return `make()`, remembered under `key`. The planner asks many things several times."""
        memo = self.memo
        if key not in memo:
            value = make()
            memo[key] = (
                _ITSELF if value is self else value
            )  # A reference cycle would delay freeing the task.
        return self if memo[key] is _ITSELF else memo[key]  # type: ignore[return-value]

    def forget(self) -> None:
        """Drop what `once` holds. A plan keeps its task, and needs no other candidate's staging."""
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
        type. Strides may be any."""
        return self.once("plain", self._plain)

    def _plain(self) -> Self:
        specs = {name: spec for name in self.operands if (spec := getattr(self, name))}
        return self.replace(**{n: cast(spec, self.types.accumulator) for n, spec in specs.items()})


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
