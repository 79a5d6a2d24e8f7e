"""Takes over those of Dynamo's guards that are on a model's own modules.

Dynamo checks some ten things of each module at every call, which is a fifth of a small network's
time. Nearly all follow from one test: that no module's dictionaries have changed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn

from .. import _core

_IMMUTABLE = type(None), bool, int, float, str


class Seal:
    """`root` is the name by which guards know the model."""

    def __init__(self, model: nn.Module, root: str) -> None:
        modules = list(model.modules())
        tables = [vars(module) for module in modules]
        tables += [table for module in modules for _, table in _tables_of(module)]
        self.holds = _core.Seal(modules, tables).holds
        self._fixed: set[str] = set()
        self._tensors: set[str] = set()
        for path, module in model.named_modules(remove_duplicate=False):
            self._name(module, root + "".join(f"._modules[{p!r}]" for p in path.split(".") if p))

    def needed(self, guards: Sequence[Any], weights: set[int]) -> list[bool]:
        """Return which guards remain. The back end watches the tensors whose ids are `weights`."""
        watched = {*weights, id(None)}
        return [
            not (
                guard.name in self._fixed
                or (guard.name in self._tensors and id(guard.value) in watched)
            )
            for guard in guards
        ]

    def _name(self, module: nn.Module, path: str) -> None:
        self._fixed |= {path, f"{path}.__dict__"}
        self._fixed |= {f"{path}.{name}" for name, _ in _tables_of(module)}
        for name, value in vars(module).items():
            self._fixed.update(_immutable_parts(f"{path}.{name}", value))
        for table in ("_parameters", "_buffers"):
            self._tensors |= {f"{path}.{table}[{name!r}]" for name in vars(module)[table]}


def _tables_of(module: nn.Module) -> list[tuple[str, dict[Any, Any]]]:
    """Return the dictionaries that decide what a call of any module does."""
    return [
        (name, table)
        for name, table in vars(module).items()
        if name in ("_parameters", "_buffers", "_modules")
        or name.startswith(("_forward_hooks", "_forward_pre_hooks", "_backward_"))
        if isinstance(table, dict)
    ]


def _immutable_parts(name: str, value: Any) -> Iterator[str]:
    if type(value) in _IMMUTABLE:
        yield name
    elif type(value) is tuple and all(type(item) in _IMMUTABLE for item in value):
        yield name
        yield from (f"{name}[{place}]" for place in range(len(value)))
