"""From an entry of a workload to its problem, under exactly its stored name."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from inspect import Parameter
from typing import Any

from .. import _core
from ..dispatch.operator import Operator
from ..dispatch.registry import lookup, operators
from ..model.errors import ArgumentError, brief
from ..model.problem import Problem
from ..store import Record
from ..store.values import problem_text
from ..store.workload import Entry
from . import script
from .decoding import decoded


class UnknownOperator(ArgumentError):
    pass


def operator_named(name: str) -> Operator[..., Any]:
    """Return an operator. One that a script defined is found in the module that the script is."""
    if found := lookup(name) or lookup(name.lower()) or script.operator_named(name):
        return found
    known = ", ".join(sorted({"conv2d", "conv_bias", "matmul", *operators}))
    raise UnknownOperator(
        f"no operator {brief(name)}; name the module that defines it with --import (known: {known})"
    )


def pose(entry: Entry) -> Problem:
    """Return the problem of the call that an entry describes. Defaults fill what it leaves out."""
    operator = operator_named(entry.operator)
    definition = operator._definition
    given = dict(entry.arguments)
    if definition.needs_arguments:
        script.name_as_in(entry)
    else:
        given = {name.lower(): _tidied(name.lower(), value) for name, value in given.items()}
    packed = given.pop("packed", False) if operator.name == "conv_bias" else False
    if not isinstance(packed, bool):
        raise ArgumentError(f"conv_bias: packed is {brief(packed)}; expected true or false")
    parameters = definition.signature.parameters
    for name in given.keys() - parameters.keys():
        known = ", ".join(parameters)
        raise ArgumentError(f"{operator.name} has no parameter {brief(name)}; it has {known}")

    values: dict[str, Any] = {}
    for name, parameter in parameters.items():
        mode = definition.modes.get(name, "automatic")
        if mode is None:
            values[name] = None
        elif name in given:
            values[name] = _as_keyed(decoded(given[name]), parameter, mode != "automatic")
        else:
            default = _default_of(operator.name, parameter)
            values[name] = _as_keyed(
                mode(default) if callable(mode) else default, parameter, mode != "automatic"
            )
    if packed:
        values["packed"] = True
    return Problem(operator.name, values, definition)


def stored_name(entry: Entry) -> tuple[str, str]:
    """Return the operator and the problem text under which an entry's ranking is filed."""
    problem = pose(entry)
    if problem.operator == "conv2d" and len(problem.owner.kernels.keys) == 1:
        problem = pose(Entry("conv_bias", problem.to_json()))
    return problem.operator, problem.text


def on_gpu(entry: Entry) -> bool:
    problem = pose(entry)
    sent = not problem.owner.needs_arguments and entry.settings.get("device", "cpu") != "cpu"
    return sent or any(spec.device != "cpu" for spec in problem.tensors())


def entry_of(record: Record) -> Entry:
    return Entry(record.operator, json.loads(record.problem))


def in_signature_order(record: Record) -> Record:
    """Undo a formatter's sorting of a plan's keys, since stores go by the exact text."""
    with suppress(UnknownOperator):
        order = [*operator_named(record.operator)._definition.signature.parameters, "packed"]
        arguments = json.loads(record.problem)
        ordered = {name: arguments[name] for name in order if name in arguments}
        return replace(record, problem=problem_text(ordered | arguments))
    return record


def _default_of(operator: str, parameter: Parameter) -> Any:
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        return () if parameter.kind == Parameter.VAR_POSITIONAL else {}
    if parameter.default is Parameter.empty:
        raise ArgumentError(f"{operator}: the argument {parameter.name!r} is missing")
    return parameter.default


def _as_keyed(value: Any, parameter: Parameter, by_value: bool) -> Any:
    """Apply the key's rules: a typed 1.5 counts as a float, for one."""
    if parameter.kind == Parameter.VAR_KEYWORD and not by_value:
        if not isinstance(value, dict):
            raise ArgumentError(f'{parameter.name} is {brief(value)}; expected {{"dict": {{...}}}}')
        return _core.key_of((), value).values()[-1]
    return _core.key_of((value,), {}, by_value).values()[0]


def _tidied(name: str, value: Any) -> Any:
    """No built-in operator takes a string in which case or spaces mean anything."""
    if not isinstance(value, str):
        return value
    word = value.strip()
    if name == "out_dtype":  # Letter codes such as "F" and "f" are different types.
        return word.lower() if len(word) > 3 else word
    with suppress(ValueError):
        if isinstance(plain := json.loads(word.lower()), int):
            return plain
    return word.upper() if name == "layout" else word.lower()
