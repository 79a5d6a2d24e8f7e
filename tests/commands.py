"""Runs the command in this process, which saves starting an interpreter."""

import importlib
import os
import sys
from pathlib import Path
from unittest import mock

from heurcache.cli import main
from heurcache.dispatch.registry import operators


def exit_code(words):
    """Modules of the current folder are forgotten afterwards, so a test may edit them."""
    importlib.invalidate_caches()
    with (
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="1"),
        mock.patch.object(sys, "dont_write_bytecode", True),
    ):
        try:
            return main(words)
        except SystemExit as stop:
            return stop.code
        finally:
            for path in Path.cwd().glob("*.py"):
                if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
                    _forget(path.stem)


def _forget(module):
    del sys.modules[module]
    for name in [name for name, op in operators.items() if op.__module__ == module]:
        del operators[name]
