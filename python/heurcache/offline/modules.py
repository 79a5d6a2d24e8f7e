"""Imports the modules that a user names on the command line. No file's content leads here."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module

from ..errors import ArgumentError


def import_modules(names: Iterable[str]) -> None:
    """Import each by its name, looking in the current folder first, or by the path of its file."""
    for given in names:
        folder, name = os.getcwd(), given
        if given.endswith(".py"):
            folder, name = os.path.split(os.path.abspath(given).removesuffix(".py"))
        if folder not in sys.path:
            sys.path.insert(0, folder)
        try:
            import_module(name)
        except (Exception, SystemExit) as error:
            raise ArgumentError(
                f"cannot import {given}: {type(error).__name__}: {error}"
            ) from error
