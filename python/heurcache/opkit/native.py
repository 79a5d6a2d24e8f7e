"""The skeleton of an algorithm that is one entry of the native kernel table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import _cpu
from ..backends.cpu import CPU
from ..model.algorithm import Config, Plan
from ..model.specs import TensorSpec, dtype_name
from .algorithm import BuiltinAlgorithm, Kernel, T
from .contraction.task import C
from .task import TensorTask, cast
from .types import FLOAT32, kind_of, native


class NativeAlgorithm(BuiltinAlgorithm[T]):
    """The native kernel of its name refuses or accepts, and states its own estimate and workspace.
    The values of `space` are the kernel's options. It runs with no Python if nothing is staged."""

    # The kernel's name in the operator's `kernels.def`, where it is not the algorithm's.
    kernel_name: str | None = None

    def native_task(self, task: T) -> T:
        """Return the task that the kernel is planned for."""
        return task

    def options(self, task: T, config: Config) -> Config:
        """Return the named integers that the kernel is planned with."""
        return {**config, "highest": 15} if task.types.requantised == "uint4" else config

    def planned(self, task: T, config: Config) -> Any:
        """Return the `_cpu.NativeKernel`, or the reason why there is none."""
        return task.once(("native", self, *config.values()), lambda: self._plan(task, config))

    def needs_no_python(self, task: T, config: Config) -> bool:
        """Return whether the kernel takes the operands as they lie, and alone decides which sizes
        of the task's family it accepts, at what cost. A new size is then planned without Python.

        An algorithm whose hooks stage or refuse by size must return False.
        """
        own = ("kernel_estimate", "kernel_workspace", "kernel_children", "estimate", "refusal")
        if any(getattr(type(self), hook) is not getattr(NativeAlgorithm, hook) for hook in own):
            return False
        if self.priority or self.layout != "any" or task.left_to(self) is not task:
            return False
        if self.accumulators is not None and task.types.accumulator not in self.accumulators:
            return False
        if self.stage(task, config) is not task or self.native_task(task) is not task:
            return False
        return self.kernel_refusal(task, config) in (None, self.planned(task, config))

    def kernel_refusal(self, task: T, config: Config) -> str | None:
        planned = self.planned(task, config)
        return planned if isinstance(planned, str) else None

    def kernel_workspace(self, task: T, config: Config) -> int:
        return int(self.planned(task, config).workspace)

    def kernel_estimate(self, task: T, config: Config) -> float:
        return float(self.planned(task, config).estimate)

    def bind_kernel(self, task: T, config: Config, children: Sequence[Plan]) -> Kernel:
        kernel = self.planned(task, config)
        return Kernel(native=kernel, pack=kernel.pack if task.packed else None)

    def _plan(self, task: T, config: Config) -> Any:
        task, settings = self.native_task(task), task.settings
        operands, attributes = task.once("native", lambda: description(task))
        options = self.options(task, config)
        name, isa = self.kernel_name or self.name, CPU.isa(settings)
        return _cpu.plan(
            task.native_operator, name, isa, settings.threads, operands, attributes, options
        )


def description(task: TensorTask) -> tuple[list[Any], Mapping[str, Any]]:
    """Return the operands, with their strides in elements, and the attributes."""
    operands = [
        spec
        and (dtype_name(spec.dtype), spec.shape, [s // spec.dtype.itemsize for s in spec.strides])
        for spec in task.native_operands()
    ]
    return operands, task.native_attributes()


def is_16_bit_float(spec: TensorSpec) -> bool:
    return kind_of(spec.dtype) == "f" and spec.dtype.itemsize == 2


def with_16_bit_floats(task: T, names: Iterable[str]) -> T:
    """Return `task.plain()`, but for the named operands that are 16-bit floats: they stay so, for a
    kernel that converts them as it goes."""
    staged = task.plain()
    if task.types.accumulator != FLOAT32:
        return staged
    changes = {}
    for name in names:
        spec = getattr(task, name)
        if spec and is_16_bit_float(spec):
            changes[name] = cast(spec, native(spec.dtype))
    return staged.replace(**changes)


def with_native_epilogue(task: C) -> C:
    """Return `task.plain()`, without the epilogue if the 8-bit kernels lack a step of it."""
    types = task.types
    scaled_z = task.z and task.z.quant and task.z.quant.storage != "int32"
    if (
        task.activation not in (None, "relu")
        or types.requantised == "int32"
        or (scaled_z and not types.requantised)
    ):
        task = task.unfused()
    return task.plain()
