"""The `heurcache` command.

Each subcommand is a module of this package, named in `COMMANDS`. Its docstring is its help, of
which the first line is the summary. It has `EXAMPLES`, `add_arguments(parser)`, and
`run(options)`, which returns the exit code. `common` has what they share.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from typing import NoReturn

from .. import __version__
from ..model.errors import Error, HeurcacheWarning
from ..model.settings import configure, current
from ..offline.modules import import_modules
from . import common

COMMANDS = [
    "demo",
    "tune",
    "check",
    "bench",
    "show",
    "report",
    "export",
    "import_",
    "merge",
    "prune",
    "kernels",
    "info",
]

_EXAMPLES = """
HEURCACHE_RECORD=work.jsonl python app.py
heurcache tune work.jsonl --import mykernels --budget 5m -o plan.json
HEURCACHE_PLAN=plan.json HEURCACHE_MODE=frozen python app.py
"""
_EXIT_CODES = """exit codes:
  0  success
  1  a check failed, a problem could not be tuned, or there was nothing to write
  2  a wrong argument, or a file, store or module that cannot be used
  130  interrupted"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    options = _parser().parse_args(argv)
    options.stdout = sys.stdout
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name need not fit the locale's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    # What users' modules and algorithms print must not end up in the JSON.
    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.simplefilter("always", HeurcacheWarning)
        warnings.showwarning = lambda message, *_, **__: common.note(f"warning: {message}")
        try:
            code = _run(options)
            options.stdout.flush()
            return code
        except KeyboardInterrupt:
            common.note("interrupted")
            return common.INTERRUPTED
        except BrokenPipeError:  # As under `| head`. Python would complain again on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), options.stdout.fileno())
            return common.OK
        except (Error, OSError) as error:
            message = str(error).removeprefix("heurcache: ")
            if isinstance(error, OSError) and error.filename:
                message = f"{error.filename}: {error.strerror}"
            common.note(f"error: {message}")
            if options.json:
                common.print_json(options, {"error": common.redact(message)})
            return common.UNUSABLE


def _run(options: argparse.Namespace) -> int:
    # These are meant for the program that is deployed, whose environment a command often shares.
    neutral = dict.fromkeys(("mode", "plan", "record", "on_miss"))
    configure(**neutral)
    import_modules(options.imports)
    configure(**neutral, **({"store": options.store} if options.store else {}))
    with common.using_store(current().store):
        return int(options.run(options))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(common.printable(common.redact(message)))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="heurcache",
        description="Tune problems ahead of time, and manage what has been measured.",
        epilog=_epilog(_EXAMPLES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"heurcache {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f".{name}", __name__)
        description = (module.__doc__ or "").strip()
        command = commands.add_parser(
            name.rstrip("_"),
            help=description.partition("\n")[0],
            description=description,
            epilog=_epilog(module.EXAMPLES),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
        shared = command.add_argument_group("options of every command")
        shared.add_argument("--json", action="store_true", help="print JSON")
        shared.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="a module or .py file that defines operators or algorithms; may be repeated",
        )
        shared.add_argument(
            "--store", help="a file, a redis:// URL or 'none' (default: HEURCACHE_STORE)"
        )
    return parser


def _epilog(examples: str) -> str:
    return f"examples:\n{textwrap.indent(examples.strip(), '  ')}\n\n{_EXIT_CODES}"
