"""Host arrays of other kinds than NumPy's, viewed on the way in and restored on the way out."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backends import for_device
from ..model.specs import NUMPY, TensorSpec
from .memory import Transform
from .task import TensorTask
from .types import Array


def converting(task: TensorTask, call: Callable[..., Array]) -> Callable[..., Any]:
    """Let a `HostCall` take the task's kinds of array, and return the first one's kind."""
    given = [task.sources[name].given if name in task.sources else None for name in task.operands]
    readers = [
        (place, _reader(spec)) for place, spec in enumerate(given) if spec and spec.kind != NUMPY
    ]

    writes_tensor = task.problem.values["out"] and task.result.kind.startswith("torch.")

    def convert(*arguments: Any) -> Any:
        views = list(arguments)
        for place, read in readers:
            if views[place] is not None:
                views[place] = read(views[place])
        result, out = call(*views), arguments[-2]
        if writes_tensor and not isinstance(out, np.ndarray):  # A trial's is NumPy's.
            # Autograd must learn of a write, or it would use a saved tensor that has changed.
            sys.modules["torch"].autograd.graph.increment_version(out)
        return like(arguments[0], result) if out is None else out

    return convert


def like(model: Any, array: Array) -> Any:
    """Return a NumPy array as the model's kind without a copy, if that kind can import one."""
    if isinstance(model, np.ndarray):
        return array if array.ndim else array[()]
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.Tensor):
        if array.dtype.kind == "V":
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)
    namespace = model.__array_namespace__() if hasattr(model, "__array_namespace__") else None
    package = sys.modules.get(type(model).__module__.partition(".")[0])
    for importer in (namespace, type(model), package):
        if hasattr(importer, "from_dlpack"):
            return importer.from_dlpack(array)  # type: ignore[union-attr]
    return array


def _reader(spec: TensorSpec) -> Transform:
    """Return a function from an array of the spec to a NumPy view of it."""
    to_host = for_device("cpu").to_host
    if not (spec.kind.startswith("torch.") and spec.size):
        return to_host
    # The key has matched the layout, so the address is all there is to read. That is ten times
    # faster than DLPack, and unlike Tensor.numpy() it leaves the tensor resizable.
    shape, dtype, strides = spec.shape, spec.dtype, spec.strides
    bytes_at = (ctypes.c_char * spec.extent[1]).from_address

    def read(tensor: Any) -> Array:
        if type(tensor) is np.ndarray or not (address := tensor.data_ptr()):
            return to_host(tensor)
        memory: Any = bytes_at(address)
        memory.owner = tensor
        return np.ndarray(shape, dtype, memory, 0, strides)

    return read
