"""Runs a plan on a device other than the CPU. The CUDA toolkit is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays.gpu import TORCH, family, mark_tensor_written
from ..backends import for_device
from ..model.algorithm import Plan, Runner
from ..model.specs import TensorSpec
from .algorithm import Reference, T
from .contraction.task import ContractionTask
from .host import HostCall
from .task import TensorTask

if TYPE_CHECKING:
    from .cuda.survey import Survey


def adapt(task: T) -> T:
    """Return the task as the device's algorithms see it, or raise for what they cannot do."""
    from . import cuda

    return cuda.adapt(task) if isinstance(task, ContractionTask) else task


def call(plan: Plan) -> Callable[..., Any]:
    """Return a function like `host.HostCall`, on the caller's own arrays."""
    if isinstance(plan.candidate.algorithm, Reference):
        return on_host(plan.task, plan.candidate.algorithm)
    from . import cuda

    return cuda.call(plan)


def marking(task: TensorTask, call: Callable[..., Any]) -> Callable[..., Any]:
    """Return the call, which now tells autograd if it writes to the caller's tensor."""
    if family(task.result.kind) != TORCH:
        return call

    def run(*arguments: Any) -> Any:
        if arguments[-2] is not None:
            mark_tensor_written(arguments[-2])
        return call(*arguments)

    return run


def native(
    call: Callable[..., Any], positions: Mapping[str, int], fixed: Mapping[str, Any], slow: Runner
) -> Runner | None:
    """Return a runner like `HostCall.native`'s, if the call has one."""
    from . import cuda

    return cuda.native(call, positions, fixed, slow)


def survey(task: TensorTask) -> Survey | None:
    """Return a way to check results where they lie, if that is better than downloading them."""
    from .cuda.survey import survey_of

    return survey_of(task)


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
