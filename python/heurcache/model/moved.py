"""Modules that have moved since a release, whose old names are in users' pickles and stores."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_NEW_NAMES = {
    f"heurcache.{old}": f"heurcache.{new}"
    for old, new in {
        "cache": "dispatch.cache",
        "dispatcher": "dispatch.dispatcher",
        "errors": "model.errors",
        "operator": "dispatch.operator",
        "ops.quantised": "opkit.quantised",
        "problem": "model.specs",
        "registry": "dispatch.registry",
        "report": "model.report",
        "settings": "model.settings",
    }.items()
}
OLD_NAMES = {new: old for old, new in _NEW_NAMES.items()}


class _Alias(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Tools that scan every module must not make this one import.
            raise AttributeError(name)
        return getattr(import_module(_NEW_NAMES[self.__name__]), name)


def register_aliases() -> None:
    """Let `pickle` find each module under its old name."""
    sys.modules.update({name: _Alias(name) for name in _NEW_NAMES})
