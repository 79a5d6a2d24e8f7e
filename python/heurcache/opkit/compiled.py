"""The skeleton of an algorithm that is one entry of the native kernel table."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from ..backends.cpu import CpuBackend
from ..model.algorithm import Config
from ..model.specs import TensorSpec, dtype_name
from .algorithm import NativeAlgorithm, T
from .contraction.task import C
from .task import cast
from .types import FLOAT32, kind_of, native


class CompiledAlgorithm(NativeAlgorithm[T]):
    """The kernel of its name refuses or accepts, and states its own cost and workspace. The values
    of `space` are the kernel's options."""

    @abstractmethod
    def plan(self, task: T, isa: str, options: Config) -> Any:
        """Return the native plan, or the reason why there is none."""

    def native(self, task: T, config: Config) -> Any:
        options = {**config, "highest": 15} if task.types.requantised == "uint4" else config
        assert isinstance(task.backend, CpuBackend)
        return self.plan(task, task.backend.isa(task.settings), options)

    def kernel_refusal(self, task: T, config: Config) -> str | None:
        planned = self.planned(task, config)
        return planned if isinstance(planned, str) else None

    def kernel_estimate(self, task: T, config: Config) -> float:
        return float(self.planned(task, config).estimate)


def describe(spec: TensorSpec) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    """Return an aligned operand as the kernels take it, with its strides in elements."""
    size = spec.dtype.itemsize
    return dtype_name(spec.dtype), spec.shape, tuple(stride // size for stride in spec.strides)


def with_16_bit_floats(task: T, names: Iterable[str]) -> T:
    """Return `task.plain()`, but for the named operands that are 16-bit floats: they stay so, for a
    kernel that converts them as it goes."""
    staged = task.plain()
    if task.types.accumulator != FLOAT32:
        return staged
    changes = {}
    for name in names:
        spec = getattr(task, name)
        if spec and kind_of(spec.dtype) == "f" and spec.dtype.itemsize == 2:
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
