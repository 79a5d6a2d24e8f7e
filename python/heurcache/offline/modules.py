"""Imports the modules that a user names on the command line. Names in files are never imported."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

from ..model.errors import ArgumentError

imported: list[ModuleType] = []


def import_modules(names: Iterable[str]) -> None:
    """Import each by its name, looking in the current folder first, or by the path of its file."""
    for given in names:
        folder, name = os.getcwd(), given
        if given.endswith(".py"):
            folder, name = os.path.split(os.path.abspath(given).removesuffix(".py"))
        if folder not in sys.path:
            sys.path.insert(0, folder)
        try:
            module = import_module(name)
        except (Exception, SystemExit) as error:
            raise ArgumentError(
                f"cannot import {given}: {type(error).__name__}: {error}"
            ) from error
        found = getattr(module, "__file__", None) or "a built-in module"
        if given.endswith(".py") and os.path.realpath(found) != os.path.realpath(given):
            raise ArgumentError(f"cannot import {given}: the name {name!r} is taken by {found}")
        imported.append(module)
