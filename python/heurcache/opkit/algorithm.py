"""The skeleton of a built-in algorithm, and the kernel that it makes.

An algorithm is one file in an operator's `cpu/` or `cuda/` folder. Every class there that sets a
`name` is registered. `ops/matmul/cpu/blas.py` is a short one in NumPy.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from ..model.algorithm import Algorithm, Config, Plan, Runner
from ..model.problem import Problem
from ..model.specs import dtype_name
from .task import TensorTask, footprint, memory_order
from .types import Array, DType

T = TypeVar("T", bound=TensorTask)


@dataclass(frozen=True)
class Kernel:
    """Fills `out`. Give `run` or `native`, unless `whole` is given.

    Both take the task's `operands` in order and then `quant`: (x, w, bias, z, out, quant) for
    convolution and (a, b, out, quant) for matmul. Each is exactly as the staged task describes it,
    or None (a null pointer) if absent. `out` overlaps no other. `quant` is None unless
    `task.types.quantised`; `_core.Scales` describes it, and a native kernel gets its `block`.

    Threads may share a kernel, so it keeps no state between calls. It may raise `Decline`.
    """

    run: Callable[..., Any] | None = None
    # An object with the integers `function` and `state`, as `_core.NativeCall` takes it.
    native: Any = None
    # For a library that makes its own results. Given a layer's arguments, if any, it returns a
    # function like `run`, of the caller's arrays as they are. That returns `out`, or a new result.
    whole: Callable[[Mapping[str, Any]], Callable[..., Any]] | None = None
    # With `whole`: takes the operator's positions and the runner made of that, and returns a faster
    # runner, which passes on the calls that it cannot serve.
    warm_path: Callable[[Mapping[str, int], Runner], Runner] | None = None
    # For a `packed` task: takes the staged weights and their int32 zero points for each
    # channel (None unless quantised). The kernel gets the result in that operand's place. Native
    # kernels that have the same `packed_format` share it.
    pack: Callable[[Array, Array | None], Any] | None = None
    # In place of all those: takes a layer's `Weights` or None, and returns the kernel to use. It is
    # for a kernel whose sub-operators pack the weights.
    compose: Callable[[Any], Kernel] | None = None
    # Whether `run` wraps a user's function, which takes a device's arrays on that device.
    adopted: bool = False
    # The function of NumPy's that `run` calls, if that can take the caller's arrays as they are.
    ufunc: Callable[..., Any] | None = None


class Bound(NamedTuple):
    """What `bind` returns: a kernel, and the staged task that it was made for."""

    task: Any
    kernel: Kernel


class BuiltinAlgorithm(Algorithm, Generic[T]):
    """Takes care of staging. Each hook but `stage` gets the staged task, which is never empty, and
    those after `kernel_refusal` only get a task that it accepted."""

    backend: str | None = "cpu"

    # The values of `task.types.accumulator` that it takes; None for all. 16-bit floats arrive
    # staged as float32. Leave `dtypes` alone: it would test the caller's first array.
    accumulators: Sequence[DType] | None = None

    # The next three are for contractions.
    # Whether the kernel applies a per-channel bias, `z` and the activation. If not, `task.finish`
    # does, as it does for any kernel when the bias has the result's shape.
    fuses: bool = True

    # Whether the kernel subtracts zero points. If not, it is offered only symmetric quantisation.
    subtracts_zero_points: bool = False

    # Whether the kernel runs the epilogue of a quantised task. If not, `task.finish` does.
    requantises: bool = False

    # Whether it makes its own result, so that writing to an `out` costs it a copy.
    allocates: bool = False

    def stage(self, task: T, config: Config) -> T:
        """Return the task that the kernel wants to see. Start from `task.plain()`."""
        return task.plain()

    def kernel_refusal(self, task: T, config: Config) -> str | None:
        """Return why the kernel cannot solve the task, else None."""
        return None

    def kernel_workspace(self, task: T, config: Config) -> int:
        """Return the bytes that the kernel allocates in one call."""
        return 0

    def kernel_children(self, task: T, config: Config) -> Sequence[Problem]:
        """Return the problems that the kernel hands to sub-operators."""
        return ()

    @abstractmethod
    def kernel_estimate(self, task: T, config: Config) -> float | None:
        """Return a model's time for the kernel, with its children and without the staging."""

    @abstractmethod
    def bind_kernel(self, task: T, config: Config, children: Sequence[Plan]) -> Kernel:
        """Return the kernel. `children[i].runner` solves the i-th of `kernel_children`."""

    def refusal(self, task: T, config: Config) -> str | None:
        staged = self._staged(task, config)
        return staged if isinstance(staged, str) else None

    def workspace(self, task: T, config: Config) -> int:
        size, settings = self._workspace(task, config), task.settings
        limited = settings.batch_invariant and settings.workspace_limit is not None
        if limited and task.backend.name == "cpu" and not task.empty:
            # Otherwise a large batch would get another algorithm, and so other bits.
            return max(size, self._workspace(task.once("large", task.with_large_batch), config))
        return size

    def _workspace(self, task: T, config: Config) -> int:
        staged = self._staged(task, config)
        if isinstance(staged, str):
            return 0
        size = sum(footprint(getattr(staged, name)) for name in copied(task, staged))
        size += 0 if staged.fused else task.finish_cost()[0]
        return size + self.kernel_workspace(staged, config)

    def children(self, task: T, config: Config) -> Sequence[Problem]:
        staged = self._staged(task, config)
        return () if isinstance(staged, str) else self.kernel_children(staged, config)

    def estimate(self, task: T, config: Config) -> float | None:
        staged = self._staged(task, config)
        if isinstance(staged, str) or (seconds := self.kernel_estimate(staged, config)) is None:
            return None
        return seconds + self._staging_estimate(task, staged)

    def bind(self, task: T, config: Config, children: Sequence[Plan]) -> Bound:
        staged = self._staged(task, config)
        assert not isinstance(staged, str), staged
        return Bound(staged, self.bind_kernel(staged, config, children))

    def _staging_estimate(self, task: T, staged: T) -> float:
        """Return a model's time for the copies and the unfused epilogue around the kernel."""
        seconds = 0.0 if staged.fused else task.finish_cost()[1]
        for name in copied(task, staged):
            source, copy = getattr(task, name), getattr(staged, name)
            elements = footprint(copy) / copy.dtype.itemsize
            half = "e" in (source.dtype.char, copy.dtype.char)  # NumPy converts these one by one.
            transposed = memory_order(source)[-1:] != memory_order(copy)[-1:]
            seconds += 3e-6 + elements * (2.5e-9 if half else 1e-9 if transposed else 0.3e-9)
        return seconds

    def _staged(self, task: T, config: Config) -> T | str:
        """Return the staged task or the refusal."""
        return task.once((self, *config.values()), lambda: self._examine(task, config))

    def _examine(self, task: T, config: Config) -> T | str:
        types = task.types
        if self.accumulators is not None and types.accumulator not in self.accumulators:
            names = " or ".join(map(dtype_name, self.accumulators))
            return f"sums in {names}, not {dtype_name(types.accumulator)}"
        if task.empty:
            return "there is nothing to compute"
        part = task.left_to(self)
        if isinstance(part, str):
            return part
        staged = self.stage(part, config)
        return self.kernel_refusal(staged, config) or staged


def copied(task: TensorTask, staged: TensorTask) -> list[str]:
    """Return the operands that each call copies. A layer stages its weights only once."""
    if staged is task:
        return []
    return [
        name
        for name in task.operands
        if (spec := getattr(staged, name)) is not None
        and spec is not getattr(task, name)
        and not (name == task.weights and task.packed)
    ]


class Reference(BuiltinAlgorithm[T]):
    """Takes every task as it is. It converts tile by tile, so that any workspace limit will do."""

    name = "reference"
    backend = None
    batch_invariant = True

    def estimate(self, task: T, config: Config) -> float | None:
        # It runs on the host, so on another device it is the last resort.
        return super().estimate(task, config) if task.backend.name == "cpu" else 1e6

    def _examine(self, task: T, config: Config) -> T | str:
        return task
