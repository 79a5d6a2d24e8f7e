"""The task of an operator that sums products of two factors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

from ...model.specs import TensorSpec
from ..activations import Activation
from ..checking import Checker
from ..task import TensorTask, cast
from ..types import INT32, UINT8, Array, native
from . import epilogue
from .contract import ContractChecker

C = TypeVar("C", bound="ContractionTask")


@dataclass(eq=False)
class ContractionTask(TensorTask, ABC):
    """A sum of products, then an epilogue: add `bias` and `z`, activate, requantise or cast.

    The first two operands are the factors.
    """

    # The axis of `out` that a bias and per-channel scales run along.
    channel_axis: ClassVar[int]

    bias: TensorSpec | None
    z: TensorSpec | None
    activation: Activation
    # The number of terms in one sum.
    terms: int
    # The axes that have the channels in the weights and in the result, as the caller sees them.
    weight_channel_axis: int
    result_channel_axis: int | None

    @property
    def factors(self) -> tuple[TensorSpec, TensorSpec]:
        return getattr(self, self.operands[0]), getattr(self, self.operands[1])

    @property
    def flops(self) -> int:
        return 2 * self.terms * self.out.size

    @property
    def eight_bit(self) -> bool:
        """Whether both factors are 8-bit integers, quantised or not. One may be bool."""
        narrow = all(spec.dtype.itemsize == 1 for spec in self.factors)
        return narrow and self.types.accumulator == INT32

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

    def unfused(self) -> Self:
        """Return the task of the sums alone. `out` gets them in the accumulator's type."""
        if not self.has_epilogue:
            return self
        types = self.types._replace(result=self.types.accumulator, requantised=None)
        out = cast(self.out, types.accumulator)
        return self.replace(bias=None, z=None, activation=None, out=out, types=types, fused=False)

    def checker(self) -> Checker:
        return ContractChecker(self)

    def left_to(self, algorithm: Any) -> Self | str:
        quantised = self.types.quantised
        if quantised and not algorithm.subtracts_zero_points and self.zero_points:
            return "needs zero points of 0"
        fuses = algorithm.requantises if quantised else algorithm.fuses
        if not fuses or (self.bias and self.bias.ndim > 1):
            return self.once("unfused", self.unfused)
        return self

    def without(self, parameters: Set[str]) -> Self:
        lacks = any(getattr(self, name) for name in {"bias", "z", "activation"} & parameters)
        on_host = self.backend.name == "cpu" and not self.types.quantised
        return self.unfused() if lacks and on_host else self

    def finish(self, partial: Array, addends: Sequence[Any], out: Array, scales: Any) -> None:
        bias, z = addends or (None, None)
        epilogue.finish_all(self, partial, bias, z, out, scales)

    def finish_cost(self) -> tuple[int, float]:
        return epilogue.workspace(self), epilogue.estimate(self)

    def _plain(self) -> Self:
        """8-bit factors, and a quantised `z` and `out`, keep their type."""
        types, changes = self.types, {}
        for position, name in enumerate(self.operands):
            if spec := getattr(self, name):
                keeps = self.eight_bit if position < 2 else spec.quant
                own = UINT8 if spec.dtype.kind == "b" else native(spec.dtype)
                changes[name] = cast(spec, own if keeps else types.accumulator)
        if types.dequantised:
            return self.unfused().replace(**{name: changes[name] for name in self.operands[:2]})
        return self.replace(**changes)
