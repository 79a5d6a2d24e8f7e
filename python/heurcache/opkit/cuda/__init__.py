"""The built-in operators on a GPU.

An algorithm in `ops/conv/cuda` or `ops/matmul/cuda` describes its task as a `work.Product`, and
builds a `program.Program` of kernel launches from it. `calls` runs that on the caller's arrays.
"""

from __future__ import annotations

import dataclasses

from ...arrays.gpu import PYCUDA
from ...model.errors import bad_argument
from ...model.specs import dtype_name
from ..contraction.task import C
from ..types import native as native_order
from .calls import call, native
from .operands import gpu
from .work import KERNEL_TYPES, TYPE_CODES

__all__ = ["adapt", "call", "native"]


def adapt(task: C) -> C:
    """Refuse types that no kernel has. Describe host arrays as the copies that a call uploads."""
    operator, backend = task.problem.operator, gpu(task)
    if dtype_name(task.types.promoted) not in KERNEL_TYPES:
        argument = "the type that {} and {} promote to".format(*task.operands)
        allowed = "on a GPU, float16, bfloat16, float32, float64, or int32 as 8-bit integers give"
        found = dtype_name(task.types.promoted)
        raise bad_argument(operator, argument, found, allowed, wrong_type=True)
    specs = {name: spec for name in task.operands if (spec := getattr(task, name))}
    for name, spec in specs.items():
        if dtype_name(native_order(spec.dtype)) not in TYPE_CODES:
            allowed = "on a GPU, a real type of at most 64 bits"
            found = dtype_name(spec.dtype)
            raise bad_argument(operator, f"{name}'s type", found, allowed, wrong_type=True)
    if task.result.device != "cpu":
        return task
    backend.library(PYCUDA)  # Raises if there is nothing to make the copies with.
    place = {"device": backend.device_name, "kind": PYCUDA}
    moved = {name: dataclasses.replace(spec, **place) for name, spec in specs.items()}
    return task.replace(**moved)
