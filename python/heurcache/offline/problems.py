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
from ..model.algorithm import Definition
from ..model.catalogue import BUILT_INS, is_private
from ..model.codec import decode, problem_text
from ..model.errors import ArgumentError, brief
from ..model.problem import OVERLAPS, Problem
from ..store import Record
from ..store.workload import Entry
from . import script


class UnknownOperator(ArgumentError):
    pass


def operator_named(name: str) -> Operator[..., Any]:
    """Return an operator. A script's operator is found in the module that it was imported as."""
    if found := lookup(name) or lookup(name.lower()) or script.operator_named(name):
        return found
    known = ", ".join(sorted(each for each in {*BUILT_INS, *operators} if not is_private(each)))
    raise UnknownOperator(
        f"no operator {brief(name)}; name the module that defines it with --import (known: {known})"
    )


def built_in(name: str) -> Definition | None:
    """Return the definition of a built-in operator, or None for any other name."""
    return operator_named(name)._definition if name in BUILT_INS else None


def pose(entry: Entry) -> Problem:
    """Return the problem of the call that an entry describes. Defaults fill what it leaves out."""
    operator = operator_named(entry.operator)
    definition = operator._definition
    if operator.name not in BUILT_INS:
        script.name_as_in(entry)
    given = definition.normalise_spelling(entry.arguments)
    writes = definition.needs_arguments and definition.outputs
    overlaps = _overlaps(operator.name, given.pop(OVERLAPS, [])) if writes else ()
    flags = {name: given.pop(name, False) for name in definition.flags}
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise ArgumentError(f"{operator.name}: {name} is {brief(flag)}; expected true or false")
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
            value = decode(given[name], script.find_loaded)
            values[name] = _as_keyed(value, parameter, mode != "automatic")
        else:
            default = _default_of(operator.name, parameter)
            values[name] = _as_keyed(
                mode(default) if callable(mode) else default, parameter, mode != "automatic"
            )
    values.update({name: True for name, flag in flags.items() if flag})
    return Problem(operator.name, values, definition, overlaps=overlaps)


def stored_name(entry: Entry) -> tuple[str, str]:
    """Return the operator and the problem text under which an entry's ranking is filed."""
    problem = pose(entry)
    if problem.owner.filed_under and len(problem.owner.kernels.keys) == 1:
        problem = pose(Entry(problem.owner.filed_under, problem.to_json()))
    return problem.operator, problem.text


def on_gpu(entry: Entry) -> bool:
    problem = pose(entry)
    sent = problem.owner.obeys_device_setting and entry.settings.get("device", "cpu") != "cpu"
    return sent or any(spec.device != "cpu" for spec in problem.tensors())


def entry_of(record: Record) -> Entry:
    return Entry(record.operator, json.loads(record.problem))


def in_signature_order(record: Record) -> Record:
    """Undo a formatter's sorting of a plan file's keys, since stores go by the exact text."""
    with suppress(UnknownOperator):
        definition = operator_named(record.operator)._definition
        order = [*definition.signature.parameters, *definition.flags, OVERLAPS]
        arguments = json.loads(record.problem)
        ordered = {name: arguments[name] for name in order if name in arguments}
        return replace(record, problem=problem_text(ordered | arguments))
    return record


def _overlaps(operator: str, data: Any) -> tuple[tuple[Any, ...], ...]:
    def is_overlap(item: Any) -> bool:
        match item:
            case [str(), "at", str()] | [str(), "before" | "after", str(), int()]:
                return True
        return False

    if not (isinstance(data, list) and all(map(is_overlap, data))):
        expected = 'a list of ["x", "at", "out"] or ["x", "before" or "after", "out", bytes]'
        raise ArgumentError(f"{operator}: {OVERLAPS!r} is {brief(data)}; expected {expected}")
    return tuple(map(tuple, data))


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
