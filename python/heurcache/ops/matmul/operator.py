"""The operator `matmul`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...model.algorithm import Plan, Runner
from ...model.problem import Problem
from ...model.settings import Settings
from ...model.specs import MAX_ALIGNMENT
from ...opkit.definition import BuiltinDefinition
from ...opkit.runner import on_any_kind
from . import analysis
from .reference import MatmulReference
from .task import MatmulTask

_TYPICAL_ROWS = 64


class MatmulDefinition(BuiltinDefinition[MatmulTask]):
    operands = MatmulTask.operands
    always_named = ("transpose_a", "transpose_b", "out_dtype", "out")
    report_note = "Includes the products that other operators' candidates pose."
    work_unit = "multiply-adds"

    def describe(self, operator: str, problem: Problem, settings: Settings) -> MatmulTask:
        return analysis.analyse(operator, problem, settings)

    def parameters(self, task: MatmulTask) -> Mapping[str, Any]:
        return {"transpose_a": False, "transpose_b": False}

    def runner(self, plan: Plan) -> Runner:
        task, general = plan.task, super().runner(plan)
        if task.backend.name != "cpu":
            return general
        staged, kernel = plan.kernel
        if not kernel.ufunc or staged is not task:
            return general
        positions = [self.positions[name] for name in task.operands]
        return on_any_kind(task, _direct(task, kernel.ufunc, general), positions)

    def shape_attributes(self, task: MatmulTask) -> Mapping[str, Any]:
        return {name: bool(task.problem.values[name]) for name in ("transpose_a", "transpose_b")}

    def features(self, task: MatmulTask) -> tuple[str, Sequence[float]]:
        orders = [abs(spec.strides[-1]) <= abs(spec.strides[-2]) for spec in task.factors]
        shared = [task.count > 1 and not any(spec.strides[:-2]) for spec in task.factors]
        family = self.family(task, *orders, *shared, task.m == 1, task.n == 1)
        return family, (task.count, task.m, task.k, task.n)

    def size_names(self, task: MatmulTask) -> Sequence[str]:
        return "products", "m", "k", "n"

    def without_batch(self, task: MatmulTask) -> MatmulTask:
        # Rows count as batch too, since a dense layer's batch is its rows.
        rows = min(max(task.k, task.n), _TYPICAL_ROWS)
        a = replace(task.a, shape=(rows, task.k), strides=None, alignment=MAX_ALIGNMENT)  # type: ignore[arg-type]
        b = replace(
            task.b, shape=task.b.shape[-2:], strides=task.b.strides[-2:], alignment=MAX_ALIGNMENT
        )
        values = {"a": a, "b": b, "transpose_a": False, "transpose_b": False, "out": None}
        return self.analyse(task.problem.with_values(**values), task.settings)


def _direct(task: MatmulTask, ufunc: Callable[..., Any], general: Runner) -> Runner:
    """Hand the arguments straight to NumPy, which broadcasts and handles overlap by itself."""
    values = task.problem.values
    swap_a, swap_b = (values[f"transpose_{name}"] and values[name].ndim > 1 for name in "ab")
    quiet = np.errstate(all="ignore")(ufunc)

    def run(a: Any, b: Any, transpose_a: Any, transpose_b: Any, out_dtype: Any, out: Any) -> Any:
        if out is None:
            return quiet(a.mT if swap_a else a, b.mT if swap_b else b, order="C")
        if out.flags.writeable:
            return quiet(a.mT if swap_a else a, b.mT if swap_b else b, out)
        return general(a, b, transpose_a, transpose_b, out_dtype, out)

    return run


def _matmul(
    a: Any,
    b: Any,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: Any = None,
    out: Any = None,
) -> Any:
    """Return the matrix product of `a` and `b`, with the broadcasting of `numpy.matmul`.

    a, b: Vectors, matrices or stacks of matrices. The result is the same kind of array as `a`.
    transpose_a, transpose_b: Whether to swap that operand's last two axes first.
    out_dtype: A dtype to cast the result to, or a QuantType to requantise it to.
    out: An array of the result's shape and type to write to. It may overlap the inputs.
    """


_definition = MatmulDefinition("matmul", _matmul, MatmulReference(), __package__)
matmul = _definition.publish(_matmul)
