"""The default version of a user's algorithm, and the basis of a user's operator.

These may come to cover more, which makes stores measure again. Plan files go on being recognised
through `format_1`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...model.interrupts import deferred
from ...model.lazy import lazy
from ...model.specs import type_name
from . import format_1


class Version(str):
    """A hash. It is not `complete` if the code depends on something that could not be hashed."""

    complete = True
    reads_parameters = False  # Tensors that require a gradient.


class Tracked:
    """A version that is computed on first use, since helpers may be defined after a decorator."""

    def __init__(self, compute: Callable[[], str], *, stated: bool = False) -> None:
        self.stated = stated  # By the author, so it stands for whatever the code calls.
        self._compute = compute
        self._doubted = False

    @lazy
    def value(self) -> str:
        return self._compute()

    @lazy
    def holds(self) -> bool:
        """Whether it stands for all that the code reads now."""
        complete: bool = getattr(self.value, "complete", True)
        return complete and not (self._doubted and self._compute() != self.value)

    def doubt(self) -> None:
        """The value stays, so that timings and plans do. What has changed is checked again."""
        self._doubted = "value" in vars(self)
        vars(self).pop("holds", None)


def version_of(
    function: Callable[..., Any], home: str = "", space: Mapping[str, Sequence[Any]] | None = None
) -> str:
    """`home` is the author's package, if that is installed."""
    # A plain value is all in its candidate's name, so adding one keeps the others' results.
    values = (value for listed in (space or {}).values() for value in listed)
    return _hash(function, tuple(value for value in values if not _is_plain(value)), home, 10)


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    plain = int | float | str | bytes | np.generic | np.dtype | None
    return issubclass(type(value), plain) or type_name(type(value)) == "torch.dtype"


def basis_of(function: Callable[..., Any] | str, home: str, *options: Any) -> str:
    """Hash an operator's body or given version, and what says which results are right."""
    return _hash(function, options, home, 8)


def _hash(function: Any, options: tuple[Any, ...], home: str, length: int) -> Version:
    with deferred():
        from .fingerprint import fingerprint

    text, complete, reads_parameters = fingerprint([function, *options], home)
    version = Version(f"{maker}~{text[:length]}" if (maker := _maker(function)) else text[:length])
    version.complete, version.reads_parameters = complete, reads_parameters
    return version


def _maker(function: Any) -> str:
    """Hash the code that a closure, partial or object shares with its siblings."""
    body = inspect.unwrap(function)
    if isinstance(body, str) or (inspect.isfunction(body) and "<locals>" not in body.__qualname__):
        return ""
    body = getattr(body, "func", body)
    code = getattr(body, "__code__", None) or getattr(type(body).__call__, "__code__", None)
    return format_1.version_of(code)[:4]
