"""Makes a kernel of a function that a user adds to a built-in operator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import TYPE_CHECKING, Any

import numpy as np

from ..model.algorithm import Adopted, Config
from ..model.errors import ArgumentError
from .algorithm import Bound, Kernel
from .contraction.task import ContractionTask
from .quantised import Quantized, values_of
from .task import TensorTask

if TYPE_CHECKING:
    from .definition import BuiltinDefinition

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def adopt(
    definition: BuiltinDefinition[Any], function: Callable[..., Any], scratch: bool, stream: bool
) -> Adopted:
    signature = inspect.signature(function)

    def bind(task: TensorTask, config: Config, workspace: int) -> Bound:
        by_position, by_name = _wanted(definition.signature, signature, config)
        # What the function does not take, it cannot apply.
        task = task.without(definition.signature.parameters.keys() - {*by_position, *by_name})
        constants = {**definition.visible(task), **config}
        hosted = task.backend.host_function(function, workspace if scratch else None, stream)

        def run(*arguments: Any) -> None:
            *arrays, scales = arguments
            values = {**constants, **dict(zip(task.operands, arrays, strict=True))}
            if scales and isinstance(task, ContractionTask):
                values.update(_quantised(task, values, scales))
            result = hosted(*[values[n] for n in by_position], **{n: values[n] for n in by_name})
            _store(task, function, values_of(result), arrays[-1])

        return Bound(task, Kernel(run, adopted=True))

    return bind


def _wanted(
    operator: inspect.Signature, function: inspect.Signature, config: Config
) -> tuple[list[str], list[str]]:
    """Return the names of the values to pass by position, and of those to pass by keyword."""
    offered = [*operator.parameters, *config]
    ordered = [name for name, p in operator.parameters.items() if p.kind in _POSITIONAL]
    by_position: list[str] = []
    by_name: list[str] = []
    for place, (name, parameter) in enumerate(function.parameters.items()):
        in_order = place == len(by_position)
        if parameter.kind is Parameter.VAR_KEYWORD:
            by_name += [n for n in offered if n not in by_position and n not in by_name]
        elif parameter.kind is Parameter.VAR_POSITIONAL and in_order:
            by_position += [n for n in ordered[place:] if n not in function.parameters]
        elif name in offered:
            (by_position if parameter.kind in _POSITIONAL and in_order else by_name).append(name)
        elif parameter.kind in _POSITIONAL and parameter.default is Parameter.empty:
            by_position += ordered[place : place + 1]  # Its own name for that parameter.
    return by_position, by_name


def _quantised(task: ContractionTask, values: Mapping[str, Any], scales: Any) -> dict[str, Any]:
    qtypes = {**scales.qtypes, "out": None if task.types.dequantised else scales.result}
    wrapped = {"out_dtype": scales.result} if task.types.requantised else {}
    for name in task.operands:
        if qtype := qtypes[name]:
            axis = 0 if getattr(task, name).ndim == 1 else task.channel_axis % task.out.ndim
            axis = task.weight_channel_axis if name == "w" else axis
            wrapped[name] = Quantized._unchecked(
                values[name], qtype, axis if qtype._channels else None
            )
    return wrapped


def _store(task: TensorTask, function: Callable[..., Any], result: Any, out: Any) -> None:
    """Copy a returned array to `out`."""
    if result is None or result is out:
        return
    backend = task.backend
    host = backend.to_host(result) if backend.name != "cpu" else np.asarray(result)
    if host.size != task.out.size or np.squeeze(host).shape != _squeezed(task.out.shape):
        name = getattr(function, "__name__", function)
        raise ArgumentError(
            f"{task.problem.operator}: {name} returned an array of shape {host.shape}; "
            f"expected that of out, {task.out.shape}"
        )
    backend.assign(out, host.reshape(task.out.shape).astype(task.out.dtype, copy=False))


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
