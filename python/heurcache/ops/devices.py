"""Runs a choice on a device other than the CPU, through the package `ops.<back end>`.

That package exports:

- `algorithms(operator)`: its algorithms for `"conv_bias"` or `"matmul"`.
- `adapt(task)`: the task as its algorithms see it. It raises for what the device cannot do.
- `call(choice, weights)`: a function like `host.HostCall`, on the caller's own arrays.
- `view(array, spec, offset)`: an array of the same kind over the same memory.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from ..algorithm import Choice
from ..backends import for_device
from ..problem import TensorSpec
from .algorithm import Bound, Reference
from .host import HostCall
from .task import TensorTask


def package(backend: str) -> Any:
    return import_module(f"{__package__}.{backend}")


def call(choice: Choice, fixed: Mapping[str, Any]) -> Callable[..., Any]:
    task: TensorTask = choice.task
    if isinstance(choice.candidate.algorithm, Reference):
        return on_host(task, choice.candidate.algorithm)
    bound = choice.kernel
    if isinstance(bound, Bound) and getattr(bound.kernel, "adopted", False):
        return _adopted(task, bound)
    weights = fixed.get(task.operands[1])
    return package(task.backend.name).call(choice, weights)  # type: ignore[no-any-return]


def on_host(task: TensorTask, reference: Reference[Any]) -> Callable[..., Any]:
    """Return a call that solves the task by the reference, on dense copies in host memory."""
    problem, source = task.problem, for_device(task.result.device)
    specs = {
        name: TensorSpec(given.shape, given.dtype, quant=given.quant)
        for name, (given, _) in task.sources.items()
    }
    dense = problem.owner.analyse(problem.with_values(**specs), task.settings.replace(device=None))
    host = HostCall(problem.operator, dense, reference.bind(dense, {}, ()), {})

    def run(*arguments: Any) -> Any:
        *inputs, out, scales = arguments
        copies = [None if a is None else np.array(source.to_host(a), order="C") for a in inputs]
        out = source.empty(task.result) if out is None else out
        source.assign(out, host(*copies, None, scales))
        return out

    return run


def _adopted(task: TensorTask, bound: Bound) -> Callable[..., Any]:
    backend, view = task.backend, package(task.backend.name).view

    def run(*arguments: Any) -> Any:
        *arrays, scales = arguments
        if arrays[-1] is None:
            arrays[-1] = backend.empty(task.result)
        views = [
            None if array is None else view(array, getattr(task, name), task.sources[name].offset)
            for name, array in zip(task.operands, arrays, strict=True)
        ]
        bound.kernel.run(*views, scales)  # type: ignore[misc]
        return arrays[-1]

    return run
