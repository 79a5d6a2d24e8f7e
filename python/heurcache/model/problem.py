"""What is asked, without the data: the values that a key holds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .codec import encode, problem_text
from .errors import printable
from .lazy import lazy
from .specs import Opaque, Sized, TensorSpec, type_name

# What a problem's name calls its overlaps. No parameter can have this name.
OVERLAPS = "shared memory"


@dataclass(frozen=True, eq=False)
class Problem:
    """An operator's name, and what the key holds of each argument, in the signature's order.

    `owner` is the operator's definition. `key` is the core's key without the settings; a problem
    that no plain call can pose has none. `overlaps` says which arrays share memory with one that is
    written: see `src/core/overlaps.pxi`.
    """

    operator: str
    values: Mapping[str, Any]
    owner: Any = None
    key: Any = None
    overlaps: tuple[tuple[Any, ...], ...] = ()

    @lazy
    def text(self) -> str:
        """The problem's name in stores and plan files: the same in every process."""
        return problem_text(self.to_json())

    def to_json(self) -> dict[str, Any]:
        """Return the encoded arguments, but for those at a default that the name implies."""
        implied = self.owner.implied if self.owner else {}
        encoded = ((name, encode(value)) for name, value in self._named().items())
        # Compared as text, since 1, 1.0 and True name three problems.
        return {n: v for n, v in encoded if n not in implied or repr(v) != repr(implied[n])}

    def _named(self) -> Mapping[str, Any]:
        return {**self.values, OVERLAPS: self.overlaps} if self.overlaps else self.values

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
        shown = (f"{name}={value_repr(value)}" for name, value in self._named().items())
        return printable(f"{self.operator}({', '.join(shown)})")


def value_repr(value: Any) -> str:
    """Return a key's value as people read it."""
    return f"<{type_name(value.type)}>" if type(value) is Opaque else repr(value)


def visible(value: Any) -> Any:
    """Return a key's value as `when`, `workspace` and `children` receive it."""
    kind = type(value)
    if kind is Opaque or kind is Sized:
        return value.type
    if kind is dict:
        return {name: visible(item) for name, item in value.items()}
    if kind is tuple or kind is list:
        return kind(map(visible, value))
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map(visible, value))
    return value


def _tensors(value: Any) -> Iterator[TensorSpec]:
    for item in value.values() if isinstance(value, dict) else value:
        if type(item) is TensorSpec:
            yield item
        elif type(item) is Sized:
            yield from _tensors((item.item,))
        elif isinstance(item, tuple | list | dict):
            yield from _tensors(item)
