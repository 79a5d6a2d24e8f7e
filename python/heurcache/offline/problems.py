"""From the JSON data of a problem back to the problem, under exactly its stored name.

A type that a file names is looked for among the modules already imported, and nowhere else.
"""

from __future__ import annotations

import ast
import enum
import json
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from inspect import Parameter
from typing import Any

import numpy as np

from .. import _core
from ..errors import ArgumentError, brief
from ..operator import Operator
from ..problem import Opaque, Problem, QuantSpec, TensorSpec, dtype_of, to_json
from ..registry import lookup, operators
from ..store import Record
from ..store.values import problem_text
from ..store.workload import Entry


class UnknownOperator(ArgumentError):
    pass


def operator_named(name: str) -> Operator[..., Any]:
    """Return an operator. One that a script defined is found in the module that the script is."""
    if found := lookup(name) or lookup(name.lower()):
        return found
    script, _, local = name.partition(".")
    if script in ("__main__", "__mp_main__"):
        namesakes = [op for op in operators.values() if op.name == f"{op.__module__}.{local}"]
        if len(namesakes) == 1:
            return namesakes[0]
    known = ", ".join(sorted({"conv2d", "conv_bias", "matmul", *operators}))
    raise UnknownOperator(
        f"no operator {brief(name)}; name the module that defines it with --import (known: {known})"
    )


def pose(entry: Entry) -> Problem:
    """Return the problem of the call that an entry describes. Defaults fill what it leaves out."""
    operator = operator_named(entry.operator)
    definition = operator._definition
    given = dict(entry.arguments)
    if not definition.needs_arguments:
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
            default = default_of(operator.name, parameter)
            values[name] = _as_keyed(
                mode(default) if callable(mode) else default, parameter, mode != "automatic"
            )
    if packed:
        values["packed"] = True
    in_script = entry.operator.startswith(("__main__.", "__mp_main__."))
    return Problem(entry.operator if in_script else operator.name, values, definition)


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


def default_of(operator: str, parameter: Parameter) -> Any:
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        return () if parameter.kind == Parameter.VAR_POSITIONAL else {}
    if parameter.default is Parameter.empty:
        raise ArgumentError(f"{operator}: the argument {parameter.name!r} is missing")
    return parameter.default


class Unmade(str):
    """Stands for a value of which a file has only the repr. As a string, it is keyed by value."""

    def __repr__(self) -> str:
        return str(self)


def decoded(data: Any) -> Any:
    """Return what the key held, from clean JSON data. It inverts `to_json`."""
    if isinstance(data, list):
        return tuple(map(decoded, data))
    if not isinstance(data, dict):
        return data
    if "shape" in data:
        quant = QuantSpec(**data["quant"]) if "quant" in data else None
        return TensorSpec(**{**data, "dtype": _dtype(data["dtype"]), "quant": quant})
    if "scalar" in data:
        with suppress(OverflowError, TypeError, ValueError):
            if isinstance(n := _dtype(data["dtype"]).type(data["scalar"]), np.integer | np.bool_):
                return n
        raise ArgumentError(f"{brief(data)} is no NumPy integer")
    ((tag, content),) = data.items()
    return _DECODERS[tag](content)


def loaded(name: str) -> Any:
    """Return what a dotted name stands for in the modules already imported, else None."""
    parts = name.split(".")
    for split in reversed(range(len(parts))):
        found: Any = sys.modules.get(".".join(parts[:split]) or "builtins")
        for part in parts[split:]:
            # Not getattr, which runs code: many packages import their parts through it.
            found = getattr(found, "__dict__", {}).get(part)
        if found is not None:
            return found
    return None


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


def _dtype(name: str) -> np.dtype[Any]:
    try:
        return dtype_of(ast.literal_eval(name) if name.startswith(("[", "{")) else name)
    except (TypeError, ValueError, SyntaxError, RecursionError, ImportError) as error:
        raise ArgumentError(f"cannot make the dtype {brief(name)}: {error}") from None


def _type(name: str) -> type:
    if name.startswith("ml_dtypes."):
        return _dtype(name.partition(".")[2]).type
    found = loaded(name)
    if isinstance(found, type) and to_json(Opaque(found)) == {"type": name}:
        return found
    return _stand_in(name)


@cache
def _stand_in(name: str) -> type:
    """Return a class that has only the name of one that is not to be found."""
    module, _, local = name.rpartition(".")
    return type("Unknown", (), {"__module__": module or "builtins", "__qualname__": local})


def _member(name: str) -> Any:
    owner, _, member = name.rpartition(".")
    kind = loaded(owner)
    if isinstance(kind, enum.EnumType):
        with suppress(KeyError, TypeError):
            first, *flags = (kind[part] for part in member.split("|"))  # type: ignore[var-annotated]
            for flag in flags:
                first |= flag
            return first
    raise ArgumentError(f"no enum member {brief(name)}; name its module with --import")


def _from_repr(text: str) -> Any:
    if text.startswith("torch.") and text[6:].isidentifier():
        with suppress(ImportError):
            import torch

            if isinstance(dtype := vars(torch).get(text[6:]), torch.dtype):
                return dtype
    if spelt := re.fullmatch(r"np\.str_\('(\w*)'\)", text):
        return np.str_(spelt[1])
    return Unmade(text)


_DECODERS: Mapping[str, Any] = {
    "list": lambda items: [decoded(item) for item in items],
    "dict": lambda items: {name: decoded(item) for name, item in items.items()},
    "set": lambda items: frozenset(map(Unmade, items)),
    "int": lambda text: int(text, 0),
    "float": float,
    "dtype": _dtype,
    "quant": lambda fields: QuantSpec(**fields),
    "type": lambda name: Opaque(_type(name)),
    "class": _type,
    "enum": _member,
    "repr": _from_repr,
}
