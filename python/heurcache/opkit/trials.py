"""Trials on generated inputs, so that no zeros or NaNs in a caller's data can skew a timing."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays.gpu import TORCH, family
from ..backends import for_device
from ..backends.cpu import costs
from ..model.algorithm import Plan, Runner, Trials, Untunable
from ..model.interrupts import imported, propagate
from ..model.specs import TensorSpec
from ..tuning import memory
from . import devices, runner
from .checking import poison
from .host import Weights
from .memory import allocate_exactly, copier, distinct, operand_viewer
from .quantised import Quantized, values_of
from .task import TensorTask, footprint, memory_order
from .types import Array
from .vendor import TorchOnCpu, as_tensor

if TYPE_CHECKING:
    from .definition import BuiltinDefinition

# Larger arrays repeat this many random values. It is prime, so no row repeats its neighbour.
_PERIOD = 16381
# More than a core's own caches hold. Weights that would need more copies load too fast to matter.
_COLD_BYTES = costs.CORE_CACHE * 5 // 2
_MOST_COPIES = 12


class GeneratedTrials(Trials):
    """Runs write to one `out` of the result's layout, so that it can be poisoned."""

    inputs = "generated"

    def __init__(self, definition: BuiltinDefinition[Any], task: TensorTask) -> None:
        self._definition, self._task = definition, task
        self._home = for_device(task.result.device)
        self._checker = task.checker()
        given = {name: source.given for name, source in task.sources.items()}
        needed = sum(map(footprint, given.values())) + self._checker.memory()
        self._held = needed
        self._allocated = footprint(task.result) if task.problem.values["out"] is None else 0
        for backend in {self._home, task.backend}:
            # A device's candidates are left as much again. On the host, `prepare` asks for each.
            memory.require(backend, needed * (1 + (backend.name != "cpu")), result=self._allocated)

        self._random = imported("numpy.random").default_rng(0)
        self._inputs = {n: self._generate(n, given[n]) for n in given if n != "out"}
        self._arrays = {name: self._placed(given[name], a) for name, a in self._inputs.items()}
        on_host = self._home.name == "cpu"
        self._out = allocate_exactly(task.result) if on_host else self._home.empty(task.result)
        self._qtypes, self._scales = self._checker.quantisation(self._inputs)
        self._views: dict[str, Array] = {}
        self._expected: Array | None = None
        # Whether the latest run was of a user's algorithm, which is trusted less.
        self._users_algorithm = False
        self._survey = None if on_host else devices.survey(task)

    def prepare(self, plan: Plan) -> Callable[[], Any]:
        algorithm = plan.candidate.algorithm
        # PyTorch's operators get tensors, so that converting them is not timed.
        allocates, tensors = (
            getattr(algorithm, "allocates", False),
            isinstance(algorithm, TorchOnCpu),
        )
        return self._prepare(plan, allocates=allocates, tensors=tensors)

    def prepare_as_called(self, plan: Plan) -> Callable[[], Any]:
        tensors = family(self._task.sources[self._task.operands[0]].given.kind) == TORCH
        try:
            return self._prepare(plan, allocates=True, tensors=tensors)
        except MemoryError as error:
            propagate(error)
            return self.prepare(plan)

    def _prepare(self, plan: Plan, *, allocates: bool, tensors: bool) -> Callable[[], Any]:
        values = {**self._arrays, "out": self._out}
        for name, qtype in self._qtypes.items():
            if qtype and name in values:
                values[name] = Quantized._unchecked(values[name], qtype, None)
        values["out_dtype"] = self._qtypes.get("out_dtype")
        definition, algorithm = self._definition, plan.candidate.algorithm
        if allocates and self._task.problem.values["out"] is None:
            values["out"] = None
        if tensors:
            owned = definition.layer_operands if self._task.packed else ()
            values = {name: a if name in owned else as_tensor(a) for name, a in values.items()}
        by_user = not algorithm.builtin
        self._require_memory(plan.workspace + by_user * self._held, values["out"] is None)
        runs = self._layers(plan, values) if self._task.packed else [plan.runner]
        calls = cycle([partial(run, *map(values.get, definition.positions)) for run in runs])
        if by_user:
            self._set_inputs_apart()

        def trial() -> Any:
            self._users_algorithm = by_user
            return next(calls)()

        return trial

    def _layers(self, plan: Plan, values: Mapping[str, Any]) -> list[Runner]:
        """Return runners with equal weights of their own. In a network, the other layers have
        pushed a layer's weights out of the core's caches, and taking turns does the same."""
        definition = self._definition

        def layer(own: Callable[[Any], Any]) -> tuple[Runner, int]:
            weights = Weights(**{name: own(values.get(name)) for name in definition.layer_operands})
            run = runner.build(definition.name, plan, definition.positions, weights)
            return run, weights.size()

        first, size = layer(lambda array: array)
        plain = self._home.name == "cpu" and plan.candidate.algorithm.builtin and not self._scales
        copies = _COLD_BYTES // size if plain and size * _MOST_COPIES >= _COLD_BYTES else 0
        return [first, *(layer(copy.copy)[0] for _ in range(copies))]

    def reset(self) -> None:
        if self._users_algorithm:
            for name, values in self._inputs.items():
                self._home.assign(self._arrays[name], values)
        spec = self._task.result
        self._home.assign(self._out, np.broadcast_to(poison(spec), spec.shape))

    def fault(self, result: Any) -> str | None:
        checker, survey, values = self._checker, self._survey, values_of(result)
        self._views = self._views or {n: self._view(n, array) for n, array in self._inputs.items()}
        if survey and checker.samples and not (self._users_algorithm or survey.poisoned(values)):
            with np.errstate(all="ignore"):
                if checker.samples_pass(partial(survey.read, values), self._views, self._scales):
                    return None
        out = self._on_host(result)
        with np.errstate(all="ignore"):
            fault = checker.fault(self._view("out", out), self._views, self._scales)
            if fault or (checker.samples and not self._users_algorithm):
                return fault
            return self._changed_input() or checker.difference(out, self._reference())

    def digest(self, result: Any) -> object:
        if self._survey:
            return self._survey.digest(values_of(result))
        out = self._on_host(result).transpose(memory_order(self._task.result))
        if out.dtype.char in "gG":  # Extended floats have padding bytes, which mean nothing.
            out = out.astype(np.complex128)
        return zlib.crc32(np.ascontiguousarray(out).reshape(-1).view(np.uint8).data)

    def _require_memory(self, workspace: int, allocates: bool) -> None:
        """A candidate that does not fit now is left for another time."""
        if self._task.backend.name == "cpu":
            needed = workspace + allocates * self._allocated
            try:
                memory.require(self._task.backend, needed, held=self._held, result=self._allocated)
            except Untunable as reason:
                raise MemoryError(str(reason)) from None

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
        values = self._checker.values(name, spec, min(part.size, _PERIOD), self._random)
        values = values.astype(spec.dtype)
        if part.flags.c_contiguous and values.size:  # With no second array of that size.
            whole, rest = divmod(part.size, values.size)
            flat = part.reshape(-1)
            flat[: part.size - rest].reshape(whole, -1)[...] = values
            flat[part.size - rest :] = values[:rest]
        else:
            part[...] = np.resize(values, part.shape)
        return array
