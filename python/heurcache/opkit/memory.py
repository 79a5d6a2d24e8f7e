"""NumPy arrays made to a spec: fresh ones, views and staged copies."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..backends import for_device
from ..model.specs import TensorSpec
from .task import TensorTask, memory_order
from .tiling import WHOLE
from .types import Array

Transform: TypeAlias = Callable[[Any], Any]


def allocator(spec: TensorSpec) -> Callable[[], Array]:
    """Return a maker of uninitialised arrays with the spec's shape, dtype and strides."""
    if spec.contiguous:
        return partial(np.empty, spec.shape, spec.dtype)
    if spec._dense(memory_order(spec)):
        return lambda: np.ndarray(spec.shape, spec.dtype, None, 0, spec.strides)
    return partial(allocate_exactly, spec)


def allocate_exactly(spec: TensorSpec) -> Array:
    """Return an uninitialised NumPy array that also has the spec's alignment."""
    plain = TensorSpec(spec.shape, spec.dtype, spec.strides, alignment=spec.alignment)
    return for_device("cpu").empty(plain)  # type: ignore[no-any-return]


def unchanged(array: Any) -> Any:
    return array


def viewer(given: TensorSpec, spec: TensorSpec, offset: int = 0) -> Transform:
    """Return a function from an array like `given` to its view `spec`, `offset` bytes on."""
    shape, dtype, strides = spec.shape, spec.dtype, spec.strides
    if given.shape == shape and given.strides == strides:
        return unchanged
    if 0 in shape:
        return lambda array: np.empty(shape, dtype)
    order = memory_order(given)
    if given._dense(order):
        return lambda array: np.ndarray(shape, dtype, array.transpose(order), offset, strides)
    return lambda array: np.asarray(_Window(array, spec, offset)).view(dtype)


def operand_viewer(task: TensorTask, name: str) -> Transform:
    """Return a function from an argument to the task's view of it."""
    spec = getattr(task, name)
    return viewer(task.sources[name].given, spec, task.sources[name].offset) if spec else unchanged


def distinct(spec: TensorSpec) -> Any:
    """Return the index that takes each broadcast element once."""
    return *(WHOLE if stride else slice(0, 1) for stride in spec.strides), ...


def copier(spec: TensorSpec) -> Transform:
    """Return a function that copies an array to a new one that is made to the spec."""
    allocate, index = allocator(spec), distinct(spec)

    def copy(array: Array) -> Array:
        staged = allocate()
        np.copyto(staged[index], array[index], casting="unsafe")
        return staged

    return copy


class _Window:
    """Describes a view to NumPy, and keeps its memory alive."""

    def __init__(self, base: Array, spec: TensorSpec, offset: int) -> None:
        address, read_only = base.__array_interface__["data"]
        self.base = base
        self.__array_interface__ = {
            "version": 3,
            "data": (address + offset, read_only),
            "typestr": f"|V{spec.dtype.itemsize}",
            "shape": spec.shape,
            "strides": spec.strides,
        }
