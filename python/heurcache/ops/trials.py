"""Trials on generated inputs, so that no zeros or NaNs in a caller's data can skew a timing."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..algorithm import Choice, Trials, Untunable
from ..backends import for_device
from ..problem import QuantSpec, TensorSpec
from . import contract, devices, runner
from .host import Weights
from .memory import allocate_exactly, copier, distinct, operand_viewer
from .quantised import STORAGES, Quantized, QuantType, values_of
from .scales import Scales
from .task import TensorTask, footprint, memory_order
from .types import Array, kind_of

if TYPE_CHECKING:
    from .definition import BuiltinDefinition

# Larger arrays repeat this many random values. It is prime, so no row repeats its neighbour.
_PERIOD = 16381


class GeneratedTrials(Trials):
    """Runs write to one `out` of the result's layout, so that it can be poisoned."""

    def __init__(self, definition: BuiltinDefinition[Any], task: TensorTask) -> None:
        self._definition, self._task = definition, task
        self._home = for_device(task.result.device)
        given = {name: source.given for name, source in task.sources.items()}
        # As much again is left for the candidates' own memory.
        needed = 2 * sum(map(footprint, given.values())) + contract.memory(task)
        if needed > 1 << 24 and needed > min(b.free_memory() for b in {self._home, task.backend}):
            raise Untunable(f"trials need {needed >> 20} MiB, more memory than is free")

        self._random = np.random.default_rng(0)
        self._inputs = {n: self._generate(n, given[n]) for n in given if n != "out"}
        self._arrays = {name: self._placed(given[name], a) for name, a in self._inputs.items()}
        on_host = self._home.name == "cpu"
        self._out = allocate_exactly(task.result) if on_host else self._home.empty(task.result)
        self._qtypes = self._quantisation(given) if task.types.quantised else {}
        self._scales = Scales(definition.name, task, self._qtypes) if self._qtypes else None
        self._check: contract.Check | None = None
        self._expected: Array | None = None
        # Whether the latest run was of a user's algorithm, which is trusted less.
        self._foreign = False

    def prepare(self, choice: Choice) -> Callable[[], Any]:
        values = {**self._arrays, "out": self._out}
        for name, qtype in self._qtypes.items():
            if qtype and name in values:
                values[name] = Quantized._unchecked(values[name], qtype, None)
        values["out_dtype"] = self._qtypes.get("out_dtype")
        definition, algorithm = self._definition, choice.candidate.algorithm
        if getattr(algorithm, "allocates", False) and self._task.problem.values["out"] is None:
            values["out"] = None
        if self._task.packed:
            weights = Weights(w=values["w"], bias=values.get("bias"))
            run = runner.build(definition.name, choice, definition.positions, weights)
        else:
            run = choice.runner
        call = partial(run, *map(values.get, definition.positions))
        foreign = not algorithm.builtin
        if foreign:
            self._set_inputs_apart()

        def trial() -> Any:
            self._foreign = foreign
            return call()

        return trial

    def reset(self) -> None:
        if self._foreign:
            for name, values in self._inputs.items():
                self._home.assign(self._arrays[name], values)
        poison = contract.poison(self._task.result)
        self._home.assign(self._out, np.broadcast_to(poison, self._task.result.shape))

    def fault(self, result: Any) -> str | None:
        task, out = self._task, self._on_host(result)
        if self._check is None:
            views = {name: self._view(name, array) for name, array in self._inputs.items()}
            self._check = contract.Check(task, views, self._scales)
        with np.errstate(all="ignore"):
            fault = self._check.fault(self._view("out", out))
            if fault or not self._foreign:
                return fault
            return self._changed_input() or contract.difference(task, out, self._reference())

    def digest(self, result: Any) -> object:
        out = self._on_host(result).transpose(memory_order(self._task.result))
        if out.dtype.char in "gG":  # Extended floats have padding bytes, which mean nothing.
            out = out.astype(np.complex128)
        return zlib.crc32(np.ascontiguousarray(out).reshape(-1).view(np.uint8).data)

    def _on_host(self, result: Any) -> Array:
        return self._home.to_host(values_of(result))

    def _view(self, name: str, array: Array) -> Array:
        """Return the operand's view of host values, which a device may have laid out anew."""
        task = self._task
        if task.backend.name != "cpu":
            task = self._definition.describe(self._definition.name, task.problem, task.settings)
            given = task.sources[name].given
            if array.strides != given.strides:
                array, values = allocate_exactly(given), array
                array[...] = values
        return operand_viewer(task, name)(array)  # type: ignore[no-any-return]

    def _changed_input(self) -> str | None:
        for name, values in self._inputs.items():
            if not np.array_equal(self._home.to_host(self._arrays[name]), values):
                return f"wrote to its input {name}"
        return None

    def _reference(self) -> Array:
        if self._expected is None:
            task = self._task
            inputs = map(self._arrays.get, task.operands[:-1])
            out = np.empty(task.result.shape, task.result.dtype)
            call = devices.on_host(task, self._definition.host_reference)
            on_host = self._home.name == "cpu"
            self._expected = self._home.to_host(
                call(*inputs, out if on_host else None, self._scales)
            )
        return self._expected

    def _placed(self, spec: TensorSpec, values: Array) -> Any:
        """Return the array that runs get."""
        if self._home.name == "cpu":
            return values
        array = self._home.empty(spec)
        self._home.assign(array, values)
        return array

    def _set_inputs_apart(self) -> None:
        """Keep copies that a user's algorithm cannot reach, to check and restore its inputs by."""
        for name, array in self._arrays.items():
            if array is self._inputs[name]:
                self._inputs[name] = copier(self._task.sources[name].given)(array)

    def _generate(self, name: str, spec: TensorSpec) -> Array:
        array = allocate_exactly(spec)
        part = array[distinct(spec)].transpose(memory_order(spec))
        values = self._values(name, spec, min(part.size, _PERIOD)).astype(spec.dtype)
        part[...] = np.resize(values, part.shape)
        return array

    def _values(self, name: str, spec: TensorSpec, count: int) -> Array:
        types, kind, random = self._task.types, kind_of(spec.dtype), self._random
        factor = name in self._task.operands[:2]
        if kind_of(types.accumulator) == "f" and kind_of(types.result) != "f":
            # A cast to an integer is defined only within its range, so keep the sums small.
            chance = min(1, 4 / math.sqrt(self._task.terms)) if factor else 0.5
            return random.random(count) < chance
        if kind == "b":
            return random.random(count) < (1 / math.sqrt(self._task.terms + 1) if factor else 0.2)
        if kind in "fc":
            parts = random.uniform(-1, 1, (2 if kind == "c" else 1, count))
            return parts[0] + 1j * parts[1] if kind == "c" else parts[0]  # type: ignore[no-any-return]
        if spec.quant and spec.quant.storage != "int32":
            least, most = STORAGES[spec.quant.storage][1:]
        elif spec.dtype.itemsize == 1 and self._task.eight_bit:
            least, most = np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
        elif factor and types.accumulator.kind in "iu":
            # Sums then outgrow float32's integers, which exposes an algorithm that relies on it.
            most = min(max(math.isqrt(2**33 // self._task.terms), 9), np.iinfo(spec.dtype).max)
            least = 0 if kind == "u" else -most
        else:
            least, most = 0 if kind == "u" else -9, 9
        return random.integers(least, most, count, endpoint=True)

    def _quantisation(self, given: dict[str, TensorSpec]) -> dict[str, QuantType | None]:
        """Return types of the problem's kinds, under which few results saturate."""
        task = self._task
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
        # Sums of random factors then come to about 1, where activations bend.
        spreads = [math.sqrt(np.mean(np.square(self._sample(n)))) + 1 for n in (first, second)]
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
        return qtypes | {"out_dtype": qtypes["out"] if task.types.requantised else None}

    def _sample(self, name: str) -> Array:
        return self._inputs[name].flat[:256].astype(np.float64)
