"""One call can have several names, and a plan file may hold any of them.

Release 0.1 named sparse matrices and collections by their type, and all texts and sequences by
their contents. It named neither units nor overlaps. Today a short text is named by its length once
its parameter has proved to be data, which a process that has just started does not know. All values
here are encoded.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from .._core import LONGEST_SHORT_SEQUENCE
from .codec import problem_text
from .problem import OVERLAPS

_T = TypeVar("_T")

_SIZED = '"sized":'


class NameIndex(Generic[_T]):
    """Finds what is filed under another name of a problem."""

    def __init__(self, named: Iterable[tuple[str, _T]]) -> None:
        self._named = list(named)
        self._any_sized = any(_SIZED in name for name, _ in self._named)
        self._groups: dict[str, list[tuple[str, _T]]] | None = None

    def find(self, problem: str) -> _T | None:
        if not self._any_sized and _SIZED not in problem:
            return None
        if (groups := self._groups) is None:
            groups = {}
            for pair in self._named:
                groups.setdefault(_group(json.loads(pair[0])), []).append(pair)
            self._groups = groups
        wanted = json.loads(problem)
        for name, found in groups.get(_group(wanted), ()):
            if alike({"dict": json.loads(name)}, {"dict": wanted}):
                return found
        return None


def alike(a: Any, b: Any) -> bool:
    """Return whether two values could be names of one argument."""
    if _is(a, "sized") != _is(b, "sized"):
        return bool(_outline(a) == _outline(b))
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(alike, a, b))
    if _is(a, "list") and _is(b, "list"):
        return alike(a["list"], b["list"])
    if _is(a, "dict") and _is(b, "dict"):
        a, b = a["dict"], b["dict"]
        return a.keys() == b.keys() and all(alike(a[name], b[name]) for name in a)
    return type(a) is type(b) and a == b


def without_sizes(data: Any) -> Any:
    """Return a value with each object that is neither a text nor a sequence named by its type."""
    if isinstance(data, list):
        return [without_sizes(item) for item in data]
    if _is(data, "list"):
        return {"list": without_sizes(data["list"])}
    if _is(data, "dict"):
        return {"dict": {name: without_sizes(item) for name, item in data["dict"].items()}}
    return _outline(data) if _is(data, "sized") and _is(_outline(data), "type") else data


def without_unit(kind: str) -> str:
    """Return an array's kind, such as `Quantity[km]`, as its type alone."""
    return kind[: kind.index("[")] if kind.endswith("]") and "[" in kind else kind


def without_units_and_overlaps(problem: str) -> str:
    def plain(data: dict[str, Any]) -> dict[str, Any]:
        is_array = "shape" in data and isinstance(data.get("kind"), str)
        return {**data, "kind": without_unit(data["kind"])} if is_array else data

    arguments = json.loads(problem, object_hook=plain)
    arguments.pop(OVERLAPS, None)
    return problem_text(arguments)


def _is(data: Any, tag: str) -> bool:
    return isinstance(data, dict) and tag in data


def _group(arguments: Any) -> str:
    return json.dumps(_outline({"dict": arguments}), sort_keys=True)


def _outline(data: Any) -> Any:
    """Return what all the names of an argument have in common."""
    if _is(data, "sized"):
        if data["sized"] == "str":
            return {"text": data["sizes"][0]}
        if "item" in data or data["sized"] == "list":
            return {"items": data["sizes"][0], "of": _kind(data.get("item"))}
        return {"type": data["sized"]}
    if isinstance(data, str):
        return {"text": len(data)}
    if _is(data, "list") or (isinstance(data, list) and len(data) > LONGEST_SHORT_SEQUENCE):
        items = data["list"] if isinstance(data, dict) else data
        return {"items": len(items), "of": _kind(items[0]) if items else _kind(None)}
    if isinstance(data, list):
        return [_outline(item) for item in data]
    if _is(data, "dict"):
        return {"dict": {name: _outline(item) for name, item in data["dict"].items()}}
    return data


def _kind(item: Any) -> Any:
    """Return a sequence's first item if it is an array, and else as much as every name says."""
    if _is(item, "shape"):
        return item
    name = item.get("type") if isinstance(item, dict) else type(item).__name__
    return name if name in ("int", "float", "str", "bool") else None
