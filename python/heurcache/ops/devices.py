"""Runs a choice on a device other than the CPU, through the package `ops.<back end>`.

That package exports:

- `algorithms(operator)`: its algorithms for `"conv_bias"` or `"matmul"`.
- `adapt(task)`: the task as its algorithms see it. It raises for what the device cannot do.
- `call(choice)`: a function like `host.HostCall`, on the caller's own arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ..algorithm import Choice
from ..backends import for_device
from ..problem import TensorSpec
from .algorithm import Reference
from .host import HostCall
from .task import TensorTask


def package(backend: str) -> Any:
    return import_module(f"{__package__}.{backend}")


def call(choice: Choice) -> Callable[..., Any]:
    task: TensorTask = choice.task
    if isinstance(choice.candidate.algorithm, Reference):
        return on_host(task, choice.candidate.algorithm)
    return package(task.backend.name).call(choice)  # type: ignore[no-any-return]


def on_host(task: TensorTask, reference: Reference[Any]) -> Callable[..., Any]:
    """Return a call that solves the task by the reference, on dense copies in host memory."""
    problem, source = task.problem, for_device(task.result.device)
    specs = {
        name: TensorSpec(given.shape, given.dtype, quant=given.quant)
        for name, (given, _) in task.sources.items()
    }
    dense = problem.owner.analyse(problem.with_values(**specs), task.settings.replace(device=None))
    host = HostCall(problem.operator, dense, reference.bind(dense, {}, ()))

    def run(*arguments: Any) -> Any:
        *inputs, out, scales = arguments
        copies = [None if a is None else np.array(source.to_host(a), order="C") for a in inputs]
        out = source.empty(task.result) if out is None else out
        source.assign(out, host(*copies, None, scales))
        return out

    return run
