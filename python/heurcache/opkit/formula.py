"""Operators on floats that a short NumPy formula defines, such as a network's norms and gates.

Such an operator is a signature, a `FormulaTask` that reads its arguments and holds the formula, and
a call of `define`. `ops/norm/operator.py` has three.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ..backends.cpu import blas
from ..dispatch.operator import Operator
from ..model.algorithm import Config, Plan
from ..model.errors import bad_argument
from ..model.problem import Problem, visible
from ..model.settings import Settings
from ..model.specs import TensorSpec, dtype_name
from . import activations, arguments, types
from .algorithm import Kernel, Reference
from .definition import BuiltinDefinition, P
from .native import NativeAlgorithm
from .task import Role, Source, TensorTask, cast, memory_order, view
from .tiling import WHOLE, Tile, tile_shape, tiles
from .types import FLOAT32, FLOAT64, Array

# What the reference allocates for each element of a tile, and aims at for the whole of one.
_TEMPORARY_BYTES, _TILE_BYTES = 96, 1 << 22


def roles(*inputs: str) -> Mapping[str, Role]:
    """An input called `w` is the weights, which a layer may pack."""
    return {n: Role.WEIGHTS if n == "w" else Role.INPUT for n in inputs} | {"out": Role.RESULT}


class Reader:
    """Reads one problem's arguments. The first array that it reads sets the type of the rest.
    With `mixes`, types that are summed in the same one may stand for each other, in `out` too."""

    def __init__(
        self, operator: str, problem: Problem, settings: Settings, *, mixes: bool = False
    ) -> None:
        self._mixes = mixes
        self.operator, self.problem, self.settings = operator, problem, settings
        self.values = problem.values
        self.given: dict[str, TensorSpec] = {}

    def bad(self, name: str, allowed: str) -> Exception:
        """Return the error for an array's shape, or for another argument's value."""
        if name in self.given:
            return bad_argument(self.operator, f"{name}.shape", self.given[name].shape, allowed)
        return bad_argument(self.operator, name, visible(self.values[name]), allowed)

    def array(self, name: str, ranks: Sequence[int] = (), *, or_bool: bool = False) -> TensorSpec:
        spec = self.given[name] = arguments.tensor(self.operator, name, self.values[name])
        wanted = types.native(self.first.dtype)
        fits = self._matches(spec) and types.kind_of(wanted) == "f"
        if not fits and not (or_bool and spec.dtype.kind == "b"):
            allowed = "a float type" if len(self.given) == 1 else dtype_name(wanted)
            allowed += " or bool" * or_bool
            found = dtype_name(spec.dtype)
            raise bad_argument(self.operator, f"{name}.dtype", found, allowed, wrong_type=True)
        if ranks and spec.ndim not in ranks:
            raise self.bad(name, f"one with {' or '.join(map(str, ranks))} axes")
        return spec

    def _matches(self, spec: TensorSpec) -> bool:
        own, wanted = types.keeping(spec.dtype), types.keeping(self.first.dtype)
        return own.accumulator == wanted.accumulator if self._mixes else own == wanted

    @property
    def first(self) -> TensorSpec:
        return next(iter(self.given.values()))

    def spread(
        self, name: str, shape: Sequence[int], *, or_bool: bool = False
    ) -> TensorSpec | None:
        """Return an optional array, broadcast to a shape."""
        if self.values[name] is None:
            return None
        spec = self.array(name, or_bool=or_bool)
        missing = len(shape) - spec.ndim
        if missing < 0 or any(
            n not in (1, m) for n, m in zip(spec.shape, shape[missing:], strict=True)
        ):
            raise self.bad(name, f"one that broadcasts to {tuple(shape)}")
        steps = (step * (size != 1) for size, step in zip(spec.shape, spec.strides, strict=True))
        return view(spec, tuple(shape), (*[0] * missing, *steps))

    def along(self, name: str, shape: Sequence[int], axis: int) -> TensorSpec | None:
        """Return an optional vector that runs along one axis of a shape, broadcast to that."""
        if self.values[name] is None:
            return None
        spec = self.array(name)
        if spec.shape != (shape[axis],):
            raise self.bad(name, f"({shape[axis]},)")
        return view(
            spec, tuple(shape), tuple(spec.strides[0] * (a == axis) for a in range(len(shape)))
        )

    def axis(self, name: str) -> int:
        """Return an axis of the first array, counted from the front."""
        value, rank = self.values[name], self.first.ndim
        if not arguments.is_integer(value) or not -rank <= value < rank:
            raise self.bad(name, f"one of the input's {rank} axes")
        return int(value) % rank

    def real(self, name: str) -> float:
        if not arguments.is_real(value := self.values[name]):
            raise self.bad(name, "a real number")
        return float(value)

    def flag(self, name: str) -> bool:
        return arguments.flag(self.operator, name, self.values[name])

    def one_of(self, name: str, allowed: Sequence[str]) -> int:
        """Return the position of an argument among those allowed."""
        return allowed.index(arguments.one_of(self.operator, name, self.values[name], allowed))

    def result(self, shape: Sequence[int], like: TensorSpec | None = None) -> TensorSpec:
        """Return `out`, or an array in the memory order of `like`, by default the first array."""
        like = like or self.first
        repeats = any(n > 1 and not s for n, s in zip(like.shape, like.strides, strict=True))
        order = None if repeats or like.contiguous else memory_order(like)
        out = arguments.optional_tensor(self.operator, "out", self.values["out"])
        derived = types.keeping((out if out and self._matches(out) else self.first).dtype)
        spec = arguments.result_spec(
            self.operator, [self.first], derived, tuple(shape), order, self.values
        )
        self.given["out"] = spec
        return spec


@dataclass(eq=False)
class FormulaTask(TensorTask, ABC):
    """Each operand is None or a view, with as many axes as `out` if any of those is `separate`."""

    # The operands that a layer owns.
    layer_operands: ClassVar[tuple[str, ...]] = ()
    # Whether each operand may be float32 or of 16 bits, whatever the others are.
    mixes: ClassVar[bool] = False

    # Those of the native kernels, which the formula reads too.
    attributes: Mapping[str, Any]
    # It follows the formula.
    activation: activations.Activation
    # The axes along which results need only the inputs at their own position.
    separate: Sequence[int]

    @classmethod
    @abstractmethod
    def read(cls, reader: Reader) -> Self:
        """Validate the arguments, and return `cls.of` them."""

    @abstractmethod
    def formula(self, *inputs: Any) -> Array:
        """Return a tile of the result from the same tile of each input, in at least float64."""

    @classmethod
    def of(
        cls,
        reader: Reader,
        views: Sequence[TensorSpec | None],
        separate: Sequence[int],
        **attributes: Any,
    ) -> Self:
        """`views` has the operands in order."""
        out, operator = views[-1], reader.operator
        assert out
        task = cls(
            problem=reader.problem,
            settings=reader.settings,
            backend=arguments.backend_for(operator, reader.given, reader.settings),
            first=reader.first,
            empty=out.size == 0,
            types=types.keeping(out.dtype),
            sources={name: Source(spec) for name, spec in reader.given.items()},
            out=out,
            attributes=attributes,
            activation=activations.read(operator, "activation", reader.values.get("activation")),
            separate=separate,
            packed=bool(reader.values.get("packed")),
        )
        vars(task).update(zip(cls.operands, views, strict=True))
        return task

    def products(self) -> int:
        """Return the multiply-adds, where they far outnumber the elements."""
        return 0

    def features(self) -> tuple[Sequence[Any], Sequence[float]]:
        """Return what its family has in common, and its own sizes."""
        return (self.out.ndim, self.out.layout), self.out.shape

    def native_attributes(self) -> Mapping[str, Any]:
        extra = activations.native_attributes(self.activation) if self.activation else {}
        return {**self.attributes, **extra}

    def _plain(self) -> Self:
        specs = {name: spec for name in self.operands if (spec := getattr(self, name))}
        floats = {name: spec for name, spec in specs.items() if spec.dtype.kind != "b"}
        return self.replace(**{n: cast(spec, self.types.accumulator) for n, spec in floats.items()})


class FormulaReference(Reference[FormulaTask]):
    """Its smallest tile is whole along the axes that are not separate. As the last resort, it takes
    that even under a smaller `workspace_limit`."""

    def kernel_estimate(self, task: FormulaTask, config: Config) -> float:
        return 5e-5 + 2e-8 * _elements(task, task.out.shape) + 2e-10 * task.products()

    def kernel_workspace(self, task: FormulaTask, config: Config) -> int:
        size, limit = _elements(task, _tile(task)) * _TEMPORARY_BYTES, task.settings.workspace_limit
        return size if limit is None else min(size, limit)

    def bind_kernel(self, task: FormulaTask, config: Config, children: Sequence[Plan]) -> Kernel:
        sizes, activate = _tile(task), activations.form(task.activation).apply
        wide = np.promote_types(task.types.accumulator, FLOAT64)

        def part(array: Array | None, tile: Tile) -> Array | None:
            if array is None:
                return None
            index = tuple(
                s if axis in task.separate else WHOLE for axis, s in enumerate(tile[: array.ndim])
            )
            return array[index] if array.dtype.kind == "b" else array[index].astype(wide)

        def run(*operands: Any) -> None:
            *inputs, out, _ = operands
            for tile in tiles(out.shape, sizes):
                values = task.formula(*(part(array, tile) for array in inputs))
                activate(values)
                out[tile] = values

        return Kernel(blas.limited(run, task.settings))


def _elements(task: FormulaTask, sizes: Sequence[int]) -> int:
    """Return the size of the largest operand's part of a tile."""
    shapes = (spec.shape for name in task.operands if (spec := getattr(task, name)))
    return max(
        math.prod(sizes[axis] if axis in task.separate else n for axis, n in enumerate(shape))
        for shape in shapes
    )


def _tile(task: FormulaTask) -> tuple[int, ...]:
    limit = task.settings.workspace_limit
    most = min(_TILE_BYTES, _TILE_BYTES if limit is None else limit) // _TEMPORARY_BYTES
    order = [axis for axis in memory_order(task.out) if axis in task.separate]
    return tile_shape(task.out.shape, order, lambda sizes: _elements(task, sizes) <= most)


class DirectFormula(NativeAlgorithm[FormulaTask]):
    """The native kernel of an operator that has only one."""

    accumulators = (FLOAT32,)
    batch_invariant = True


class FormulaDefinition(BuiltinDefinition[FormulaTask]):
    def __init__(
        self, name: str, function: Callable[..., Any], task: type[FormulaTask], package: str
    ) -> None:
        self._task, self.operands, self.layer_operands = task, task.operands, task.layer_operands
        super().__init__(name, function, FormulaReference(), package)

    def describe(self, operator: str, problem: Problem, settings: Settings) -> FormulaTask:
        return self._task.read(Reader(operator, problem, settings, mixes=self._task.mixes))

    def features(self, task: FormulaTask) -> tuple[str, Sequence[float]]:
        traits, sizes = task.features()
        return self.family(task, *traits), sizes


def define(task: type[FormulaTask]) -> Callable[[Callable[P, Any]], Operator[P, Any]]:
    """Make a private built-in operator of a function that has only a signature and a docstring."""

    def publish(function: Callable[P, Any]) -> Operator[P, Any]:
        name, package = f"heurcache.{function.__name__}", function.__module__.rpartition(".")[0]
        return FormulaDefinition(name, function, task, package).publish(function)

    return publish


def with_rank(spec: TensorSpec, rank: int, *, in_front: bool) -> TensorSpec:
    """Return the view that has more axes of length 1, in front or behind."""
    ones, steps = (1,) * (rank - spec.ndim), (0,) * (rank - spec.ndim)
    if in_front:
        return view(spec, ones + spec.shape, steps + spec.strides)
    return view(spec, spec.shape + ones, spec.strides + steps)
