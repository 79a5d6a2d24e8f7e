"""From the JSON data of an argument back to what the key held.

A type that a file names is looked for among the modules already imported, and nowhere else.
"""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from ..model.errors import ArgumentError, brief
from ..model.problem import to_json
from ..model.specs import Opaque, QuantSpec, TensorSpec, dtype_of
from . import script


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
        found: Any = script.module_named(".".join(parts[:split]) or "builtins")
        for part in parts[split:]:
            # Not getattr, which runs code: many packages import their parts through it.
            found = getattr(found, "__dict__", {}).get(part)
        if found is not None:
            return found
    return None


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
