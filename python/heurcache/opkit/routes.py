"""Sets up the native route of a built-in operator, which serves new shapes with no Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _core, _cpu
from ..backends.cpu import CPU
from ..model.algorithm import Candidate
from ..model.specs import TensorSpec
from ..planner import constraints, guess
from ..planner.due import task_to_measure
from ..planner.state import family_of, rankings_of, state_of
from ..tuning import predict
from .native import NativeAlgorithm, description
from .task import TensorTask

_MAX_AXES = 8


def native_route(
    dispatcher: Any, task: TensorTask, attributes: Mapping[str, Any]
) -> _core.Route | None:
    """Return a route for calls like this one. `attributes` are those of the `shape` function."""
    settings = task.settings
    if task.types.quantised or settings.batch_invariant or settings.record is not None:
        return None
    if max(spec.ndim for spec in task.problem.tensors()) > _MAX_AXES:
        return None
    subject = task_to_measure(task)
    if not all(each.builtin for t in (task, subject) for each in constraints.matching(t)):
        return None  # A user's algorithm has hooks, and may serve only where it was checked.
    owned = dispatcher._weights.arguments if task.packed else {}
    passed = {
        name: (dispatcher._names.index(name), spec.dtype.itemsize)
        for name in task.operands
        if name not in owned and (spec := getattr(task, name))
    }
    operands = [(owned | passed).get(name) for name in task.operands]
    packed, share = -1, None
    if task.packed and (name := task.weights):
        packed = task.operands.index(name)
        share = partial(dispatcher._weights.share, name, getattr(task, name))
    planner, limit = _planner(task, attributes, []), settings.workspace_limit
    route = _core.NativeRoute(planner, operands, task.result.dtype, limit, _kernels, packed, share)
    state_of(subject.problem.owner).routes.add(route)
    return route


def _kernels(dispatcher: Any, arguments: tuple[Any, ...], views: Any) -> _core.KernelSet:
    """Return the kernels for the family of one call, and what is known of their speed."""
    task: Any = task_to_measure(dispatcher._task(arguments)[1])
    family, sizes = family_of(task)
    records = family.map.records
    algorithms = [
        algorithm
        for algorithm in constraints.matching(task)
        if not (algorithm.naive or constraints.lacking(algorithm, task.settings))
    ]
    ordered = dict(guess.guesses(task, algorithms))
    usable = [candidate for candidate in ordered if not guess.has_failed(task, candidate)]
    # If the two analyses ever differ, Python's holds.
    agreed = views == _views(task, sizes)
    choices = {c: choice for c in usable if agreed and (choice := _choice(task, c))}

    model = rankings_of(task).model(family.name[2], sizes)

    def surface(candidate: Candidate) -> _core.Surface | None:
        who = candidate.name, constraints.stamp(task, candidate)
        return model.surface(*who, estimated=candidate in choices) if model else None

    return _core.KernelSet(
        family,
        records,
        task.settings.budget > 0 and not guess.searches_used_up(task),
        _planner(task, {}, list(choices.values())),
        [surface(candidate) for candidate in choices],
        [found for c in usable if c not in choices and (found := surface(c))],
        model.points if model else np.empty((0, len(sizes))),
        predict.NEARNESS_SCALE,
    )


def _choice(task: TensorTask, candidate: Candidate) -> tuple[str, Mapping[str, int]] | None:
    algorithm = candidate.algorithm
    if isinstance(algorithm, NativeAlgorithm) and algorithm.needs_no_python(task, candidate.config):
        return algorithm.kernel_name or algorithm.name, algorithm.options(task, candidate.config)
    return None


def _planner(
    task: TensorTask,
    attributes: Mapping[str, Any],
    choices: Sequence[tuple[str, Mapping[str, int]]],
) -> _cpu.ShapePlanner:
    (operands, sample), settings = description(task), task.settings
    dtypes, isa = [operand and operand[0] for operand in operands], CPU.isa(settings)
    return _cpu.ShapePlanner(
        task.native_operator, isa, settings.threads, dtypes, attributes, sample, choices
    )


def _views(task: TensorTask, sizes: Sequence[float]) -> Any:
    """Return what the operator's `shape` function must have made of the task."""
    operands = [
        (*_axes(spec), task.sources[name].offset // spec.dtype.itemsize) if spec else ((), (), 0)
        for name, spec in zip(task.operands, task.native_operands(), strict=True)
    ]
    return operands, _axes(task.result), list(sizes)


def _axes(spec: TensorSpec) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return spec.shape, tuple(stride // spec.dtype.itemsize for stride in spec.strides)
