"""What is asked, without the data: the values that a key holds, and their stored form."""

from __future__ import annotations

import enum
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .lazy import lazy
from .specs import Opaque, QuantSpec, TensorSpec, details, dtype_name, type_name


@dataclass(frozen=True, eq=False)
class Problem:
    """An operator's name, and what the key holds of each argument, in the signature's order.

    `owner` is the operator's definition. `key` is the core's key without the settings; a problem
    that no plain call can pose has none.
    """

    operator: str
    values: Mapping[str, Any]
    owner: Any = None
    key: Any = None

    @lazy
    def text(self) -> str:
        """The problem's name in stores and plan files: the same in every process."""
        return json.dumps(self.to_json(), separators=(",", ":"))

    def to_json(self) -> dict[str, Any]:
        return {name: to_json(value) for name, value in self.values.items()}

    def with_values(self, **values: Any) -> Problem:
        return Problem(self.operator, {**self.values, **values}, self.owner)

    def tensors(self) -> Iterator[TensorSpec]:
        """Yield every array of the problem, those inside containers too."""
        return _tensors(tuple(self.values.values()))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Problem):
            return NotImplemented
        return self.operator == other.operator and self.text == other.text

    def __hash__(self) -> int:
        return hash((self.operator, self.text))

    def __repr__(self) -> str:
        return f"{self.operator}({', '.join(f'{k}={show(v)}' for k, v in self.values.items())})"


def show(value: Any) -> str:
    """Return a key's value as people read it."""
    return f"<{type_name(value.type)}>" if type(value) is Opaque else repr(value)


def visible(value: Any) -> Any:
    """Return a key's value as `when`, `workspace` and `children` receive it."""
    kind = type(value)
    if kind is Opaque:
        return value.type
    if kind is dict:
        return {name: visible(item) for name, item in value.items()}
    if kind is tuple or kind is list:
        return kind(map(visible, value))
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map(visible, value))
    return value


def to_json(value: Any) -> Any:
    """Return a key's value as JSON data. A tuple is an array; other kinds are tagged objects."""
    kind = type(value)
    if value is None or kind in (bool, str):
        return value
    if kind is int:
        return value if value.bit_length() <= 64 else {"int": hex(value)}
    if kind is TensorSpec:
        return {"shape": list(value.shape), "dtype": dtype_name(value.dtype), **details(value)}
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if kind is Opaque:
        return {"type": type_name(value.type)}
    if kind is QuantSpec:
        return {"quant": value._asdict()}
    if isinstance(value, enum.Enum):
        return {"enum": f"{type_name(kind)}.{value.name}"}
    if isinstance(value, tuple):
        return [to_json(item) for item in value]
    if isinstance(value, list):
        return {"list": [to_json(item) for item in value]}
    if isinstance(value, dict):
        return {"dict": {str(name): to_json(item) for name, item in value.items()}}
    if isinstance(value, np.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, type):
        return {"class": type_name(value)}
    if isinstance(value, np.bool_ | np.integer):
        return {"scalar": value.item(), "dtype": dtype_name(value.dtype)}
    if isinstance(value, frozenset):
        return {"set": sorted(map(repr, value))}
    return {"repr": repr(value)}


def _tensors(value: Any) -> Iterator[TensorSpec]:
    for item in value.values() if isinstance(value, dict) else value:
        if type(item) is TensorSpec:
            yield item
        elif isinstance(item, tuple | list | dict):
            yield from _tensors(item)
