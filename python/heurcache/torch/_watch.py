"""Notices when something that a trace or a packed layer was built from has changed."""

from __future__ import annotations

from itertools import repeat
from operator import attrgetter, is_, methodcaller
from typing import Any

import torch
from torch import nn

_ABSENT = object()
_ADDRESS, _VERSION = methodcaller("data_ptr"), attrgetter("_version")


class Watch:
    """Holds what has been read. Checking it takes no Python step for each entry."""

    def __init__(self) -> None:
        self._seen: set[tuple[int, str]] = set()
        self._tables: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []
        self._sized: list[Any] = []
        self._lengths: list[int] = []
        self._tensors: list[torch.Tensor] = []
        self._aliases: list[torch.Tensor] = []
        self._addresses: list[int] = []
        self._versioned: list[torch.Tensor] = []
        self._versions: list[int] = []

    def entry(self, table: dict[str, Any], name: str) -> Any:
        """Return a dictionary's entry, or None, and watch that it stays the same object."""
        if (id(table), name) not in self._seen:
            self._seen.add((id(table), name))
            self._tables.append(table)
            self._names.append(name)
            self._values.append(table.get(name, _ABSENT))
        return table.get(name)

    def length(self, sized: Any) -> int:
        self._sized.append(sized)
        self._lengths.append(len(sized))
        return len(sized)

    def options(self, module: nn.Module) -> None:
        """Watch a module's public attributes."""
        for name in vars(module):
            if not name.startswith("_"):
                self.entry(vars(module), name)

    def tensors(self, module: nn.Module) -> None:
        """Watch a module's own parameters and buffers, and their contents."""
        for table in (module._parameters, module._buffers):
            self.length(table)
            for name in table:
                if (tensor := self.entry(table, name)) is not None:
                    self._tensors.append(tensor)
                    self._aliases.append(tensor.detach())  # So that its address is not reused.
                    self._addresses.append(_ADDRESS(tensor))
                    if not tensor.is_inference():
                        self._versioned.append(tensor)
                        self._versions.append(_VERSION(tensor))

    def holds(self) -> bool:
        values = map(dict.get, self._tables, self._names, repeat(_ABSENT))
        return (
            all(map(is_, values, self._values))
            and list(map(len, self._sized)) == self._lengths
            and list(map(_ADDRESS, self._tensors)) == self._addresses
            and list(map(_VERSION, self._versioned)) == self._versions
        )
