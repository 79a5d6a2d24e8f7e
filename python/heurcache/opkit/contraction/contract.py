"""The numerical contract, as a check of a trial's result."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...model.specs import QuantSpec, TensorSpec
from .. import activations
from ..checking import Checker, beyond, epsilon, mismatch, poison
from ..quantised import STORAGES, QuantType
from ..scales import Scales, quantisation_of
from ..types import FLOAT32, Array, kind_of
from . import epilogue

if TYPE_CHECKING:
    from .task import ContractionTask

# For sums in float32: the error of a direct sum relative to its terms' magnitudes, and what each
# precision allows relative to the bound on all outputs.
_DIRECT = 1e-5
_TRANSFORMED = {"strict": 0.0, "default": 1e-4, "fast": 2e-3}

# Outputs are sampled until their terms come to this many, within these counts.
_SAMPLED_TERMS = 1 << 15
_FEWEST, _MOST = 6, 256
_BATCHES = 16


class ContractChecker(Checker):
    samples = True
    _task: ContractionTask
    _known: KnownOutputs | None = None

    def memory(self) -> int:
        # Each sampled term is held several times.
        return 48 * _samples(self._task) * self._task.terms + self._task.out.size

    def fault(self, out: Array, inputs: Mapping[str, Array], scales: Scales | None) -> str | None:
        self._known = self._known or KnownOutputs(self._task, inputs, scales)
        return self._known.fault(out)

    def samples_pass(
        self,
        read: Callable[[tuple[Array, ...]], Array],
        inputs: Mapping[str, Array],
        scales: Scales | None,
    ) -> bool:
        self._known = self._known or KnownOutputs(self._task, inputs, scales)
        return self._known.samples_pass(read)

    def excuses(
        self, out: Array, inputs: Mapping[str, Array], places: Array, *, shipped: bool
    ) -> bool:
        """A sum may be off by a share of its own terms, however small it is itself.

        A `shipped` algorithm is held to the contract, which lets the largest input set the scale.
        """
        task = self._task
        if task.types.quantised or kind_of(task.types.accumulator) not in "fc":
            return False
        strict = task.replace(settings=task.settings.replace(precision="strict"))
        known, batches = (
            KnownOutputs(task if shipped else strict, inputs, None),
            -(-len(places) // _samples(task)),
        )
        for batch in range(min(batches, _BATCHES)):
            index = np.unravel_index(places[batch::batches], out.shape)
            exact, error = known.exact(index)
            if beyond(out[index], exact, 10 * error).any():
                return False
        return True

    def rounding(self, out: Array) -> float:
        task = self._task
        if task.types.quantised and task.activation not in (None, "relu"):
            return float(bool(task.out.quant))
        return super().rounding(out)

    def values(self, name: str, spec: TensorSpec, count: int, random: np.random.Generator) -> Array:
        types, kind = self._task.types, kind_of(spec.dtype)
        factor = name in self._task.operands[:2]
        if kind_of(types.accumulator) == "f" and kind_of(types.result) != "f":
            # A cast to an integer is defined only within its range, so keep the sums small.
            chance = min(1, 4 / math.sqrt(self._task.terms)) if factor else 0.5
            return random.random(count) < chance
        if kind == "b":
            return random.random(count) < (1 / math.sqrt(self._task.terms + 1) if factor else 0.2)
        if spec.quant and spec.quant.storage != "int32":
            least, most = STORAGES[spec.quant.storage][1:]
        elif spec.dtype.itemsize == 1 and self._task.eight_bit:
            least, most = np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
        elif factor and types.accumulator.kind in "iu":
            # Sums then outgrow float32's integers, which exposes an algorithm that relies on it.
            most = min(max(math.isqrt(2**33 // self._task.terms), 9), np.iinfo(spec.dtype).max)
            least = 0 if kind == "u" else -most
        else:
            return super().values(name, spec, count, random)
        return random.integers(least, most, count, endpoint=True)

    def quantisation(
        self, inputs: Mapping[str, Array]
    ) -> tuple[dict[str, QuantType | None], Scales | None]:
        """Return random types of the problem's kinds, under which few results saturate."""
        task = self._task
        if not task.types.quantised:
            return {}, None
        given = {name: source.given for name, source in task.sources.items()}
        first, second = task.operands[:2]
        channels = np.arange(task.out.shape[task.channel_axis])

        def make(quant: QuantSpec | None, scale: Any) -> QuantType | None:
            if not quant:
                return None
            _, least, most = STORAGES[quant.storage]
            zero = 0 if quant.symmetric else (least + most) // 2 + 2
            varies = quant.per_channel and not quant.symmetric
            return QuantType(quant.storage, scale, zero + channels % 2 if varies else zero)

        weights = given[second].quant
        scale = 1 + channels % 4 / 8 if weights and weights.per_channel else 1.0
        # Sums of random factors then come to about 1, where activations are not linear.
        samples = (inputs[name].flat[:256].astype(np.float64) for name in (first, second))
        spreads = [math.sqrt(np.mean(np.square(sample))) + 1 for sample in samples]
        unit = 1 / (math.prod(spreads) * math.sqrt(task.terms))
        qtypes = dict.fromkeys(task.operands, None) | {
            first: make(given[first].quant, unit),
            second: make(weights, scale),
        }
        for name in ("bias", "z", "out"):
            if quant := name in given and given[name].quant:
                _, least, most = STORAGES[quant.storage]
                summed = quant.storage == "int32" and not (name == "out" and task.types.requantised)
                qtypes[name] = make(
                    quant, unit * scale if summed else max(16 / (most - least), 1e-4)
                )
        qtypes["out_dtype"] = qtypes["out"] if task.types.requantised else None
        return qtypes, quantisation_of(task.problem.operator, task, {}, {}).of_types(qtypes)


def _samples(task: ContractionTask) -> int:
    return min(max(_SAMPLED_TERMS // task.terms, _FEWEST), _MOST, task.out.size)


class KnownOutputs:
    """Knows some outputs exactly. `inputs` has the task's view of each input."""

    def __init__(
        self, task: ContractionTask, inputs: Mapping[str, Array], scales: Scales | None
    ) -> None:
        self._task, self._inputs, self._scales = task, inputs, scales
        self._count = _samples(task)
        random = np.random.default_rng(0)
        # Most faults are at edges, so each index is at one end of its axis half of the time.
        self._index = tuple(
            random.integers(-(size // 2), size + size // 2, self._count).clip(0, size - 1)
            for size in task.out.shape
        )
        for axis, size in zip(self._index, task.out.shape, strict=True):
            axis[0], axis[-1] = 0, size - 1
        self._sampled = self.exact(self._index)

    def samples_pass(self, read: Callable[[tuple[Array, ...]], Array]) -> bool:
        """`read` returns the outputs at an index."""
        return not beyond(read(self._index), *self._sampled).any()

    def fault(self, out: Array) -> str | None:
        """Return what is wrong with the task's view of a result that was poisoned beforehand."""
        floating = kind_of(out.dtype) in "fc"
        left = np.isnan(out) if floating else out == poison(self._task.result)
        if left.any():
            # An integer may be right although it equals the poison.
            places = np.flatnonzero(left)
            places = places[np.linspace(0, len(places) - 1, self._count).astype(np.intp)]
            index = np.unravel_index(places, out.shape)
            if floating or beyond(out[index], *self.exact(index)).any():
                first = tuple(int(axis[0]) for axis in index)
                return f"left outputs unwritten or not a number, as at {first}"
        found = out[self._index]
        wrong = beyond(found, *self._sampled)
        if not wrong.any():
            return None
        at = wrong.argmax()
        return mismatch([axis[at] for axis in self._index], found[at], self._sampled[0][at])

    @np.errstate(all="ignore")
    def exact(self, index: tuple[Array, ...]) -> tuple[Array, Any]:
        """Return the outputs at `index`, and how far each may be off."""
        task, scales, types = self._task, self._scales, self._task.types
        factors = [self._inputs[name] for name in task.operands[:2]]
        channels = index[task.channel_axis]
        bias, z = (
            None if array is None else array[channels if array.ndim == 1 else index]
            for array in map(self._inputs.get, ("bias", "z"))
        )
        floating = kind_of(types.accumulator) in "fc"
        wide = np.promote_types(types.accumulator, np.float64) if floating else types.accumulator
        terms = task.terms_at(factors[0], factors[1], index, scales.x_zero if scales else 0)
        first, second = (factor.astype(wide) for factor in terms)
        if scales:
            first -= scales.x_zero
            second -= scales.w_zero[channels, None]
        products = first * second
        values = epilogue.apply(task, products.sum(1, dtype=wide), bias, z, scales, channels)
        if floating:
            error = self._error(products, second, bias, z) * activations.steepest(task.activation)
        elif task.activation in (None, "relu"):
            return values.astype(types.result), 0
        else:
            # Far below zero, a curve's tiny values are less precise.
            error = (np.abs(values) + 1e-3) * _DIRECT
        if task.activation in ("sigmoid", "hsigmoid"):
            error += (
                _DIRECT * epsilon(types.accumulator if floating else FLOAT32) / epsilon(FLOAT32)
            )
        if kind_of(types.result) in "fc":
            tiny = 2.0**-24 if types.result.char == "e" else 0
            return values, error + tiny + np.abs(values) * epsilon(types.result)
        return values.astype(types.result), error + 1

    def _error(self, products: Array, weights: Array, *addends: Array | None) -> Array:
        """Return the contract's bound for each row of products."""
        task = self._task
        spacing = epsilon(task.types.accumulator)
        scale = spacing / epsilon(FLOAT32)
        sizes = [np.abs(addend.astype(products.dtype)) for addend in addends if addend is not None]
        own = np.abs(products).sum(1) + sum(sizes)
        # Taken over the samples, this is at most the contract's M.
        largest = float(np.abs(self._inputs[task.operands[0]].flat[:4096]).max())
        overall = largest * np.abs(weights).sum(1).max() + sum(size.max() for size in sizes)
        direct = max(_DIRECT * scale, task.terms * spacing) * own
        return np.maximum(direct, _TRANSFORMED[task.settings.precision] * scale * overall)  # type: ignore[no-any-return]
