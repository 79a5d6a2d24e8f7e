"""The unfused form of a fused operator, so that the planner decides whether fusing pays."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ... import _core
from ...backends.cpu import costs
from ...dispatch.operator import Operator
from ...model.algorithm import Config, Plan
from ...model.problem import Problem
from ...model.specs import NUMPY, TensorSpec, contiguous_strides
from ...opkit import runner
from ...opkit.algorithm import BuiltinAlgorithm, Kernel
from ...opkit.host import Weights
from ...opkit.memory import allocator, viewer
from ...opkit.types import FLOAT32
from ...planner.choose import Chooser
from ..conv.task import CHANNELS_LAST
from .task import FusedTask

# The name of the first part's result.
MIDDLE = "middle"


class Part(NamedTuple):
    """One call. For each of its arrays, `operands` has the name of the task's operand that holds
    it, and its own spec."""

    operator: Operator[..., Any]
    operands: Mapping[str, tuple[str, TensorSpec | None]]
    options: Mapping[str, Any]

    def problem(self, packed: bool) -> Problem:
        specs = {n: spec and replace(spec, kind=NUMPY) for n, (_, spec) in self.operands.items()}
        problem = self.operator.problem(**specs, **self.options)
        return problem.with_values(packed=True) if packed and "w" in specs else problem


class Separate(BuiltinAlgorithm[FusedTask]):
    """Runs two parts as sub-operators. If both are native, so is the whole."""

    accumulators = (FLOAT32,)
    batch_invariant = True

    @abstractmethod
    def parts(self, task: FusedTask, middle: TensorSpec) -> Sequence[Part]: ...

    def kernel_workspace(self, task: FusedTask, config: Config) -> int:
        return _middle(task).nbytes

    def kernel_children(self, task: FusedTask, config: Config) -> Sequence[Problem]:
        parts = self.parts(task, _middle(task))
        return task.once(self, lambda: [part.problem(task.packed) for part in parts])

    def kernel_estimate(self, task: FusedTask, config: Config) -> float:
        settings, problems = task.settings.replace(pins=()), self.kernel_children(task, config)
        plans = [Chooser().choose(p.owner.analyse(p, settings)) for p in problems]
        parts = sum(p.candidate.algorithm.estimate(p.task, p.candidate.config) or 0 for p in plans)
        return parts + costs.spill_seconds(_middle(task).nbytes / settings.threads)

    def bind_kernel(self, task: FusedTask, config: Config, children: Sequence[Plan]) -> Kernel:
        return Kernel(compose=lambda weights: self._composed(task, children, weights))

    def _composed(self, task: FusedTask, plans: Sequence[Plan], weights: Weights | None) -> Kernel:
        middle, names = _middle(task), (*task.operands, MIDDLE)
        specs = {name: getattr(task, name, middle) for name in names}
        runners, sources = [], []
        for part, plan in zip(self.parts(task, middle), plans, strict=True):
            owned = {
                name: source
                for name, (source, _) in part.operands.items()
                if weights and source in weights.arguments
            }
            given = {n: pair for n, pair in part.operands.items() if pair[1] and n not in owned}
            positions = {name: place for place, name in enumerate(given)}
            own = weights.part(owned) if weights and owned else None
            runners.append(runner.build(task.problem.operator, plan, positions, own))
            sources.append([(names.index(n), viewer(specs[n], s)) for n, s in given.values() if s])
        if all(type(run) is _core.NativeCall for run in runners):
            places = [[(place, 0) for place, _ in operands] for operands in sources]
            return Kernel(native=_core.KernelChain(runners, places, len(names) - 1, middle.nbytes))
        allocate = allocator(middle)

        def run(*arguments: Any) -> None:
            arrays = (*arguments[:-1], allocate())
            for call, operands in zip(runners, sources, strict=True):
                call(*(view(arrays[place]) for place, view in operands))

        return Kernel(run)


def some_axes(spec: TensorSpec | None, shape: Sequence[int], axes: Sequence[int]) -> Any:
    """Return the spec of some axes of a broadcast operand, with 1 for the rest of `shape`."""
    if spec is None:
        return None
    strides = [spec.strides[axis] for axis in axes]
    strides += [spec.dtype.itemsize] * (len(shape) - len(axes))
    return TensorSpec(shape, spec.dtype, strides, alignment=spec.alignment)


def _middle(task: FusedTask) -> TensorSpec:
    shape = task.conv.x.shape
    return TensorSpec(shape, FLOAT32, contiguous_strides(shape, FLOAT32.itemsize, CHANNELS_LAST))
