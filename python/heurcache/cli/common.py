"""Exit codes and output, for every command. Text from users and files is never read as markup."""

from __future__ import annotations

import json
import re
import sqlite3
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table

from ..model.errors import Error
from ..model.errors import printable as printable
from ..model.settings import parse_seconds
from ..store import StoreError, label_of

OK, FAILED, UNUSABLE, INTERRUPTED = 0, 1, 2, 130

# Wide enough that a pipe gets one line for each row.
_UNBOUNDED = 100_000


def redact(text: str) -> str:
    """Remove the credentials and the query from each URL in a text."""
    return re.sub(r"(:/+[^\s?]*)\?\S*", r"\1", re.sub(r"(?<=:/)(/?).*@", r"\1", text))


@contextmanager
def using_store(location: str | None) -> Iterator[None]:
    """Name the store in its faults, whose own messages do not."""
    try:
        yield
    except (StoreError, sqlite3.Error) as error:
        raise Error(f"the store {label_of(location)} has a fault: {error}") from error


def note(message: str) -> None:
    """Tell the user something on standard error."""
    print(f"heurcache: {printable(redact(message))}", file=sys.stderr, flush=True)


def print_json(options: Namespace, data: Any) -> None:
    print(json.dumps(data, indent=2), file=options.stdout)


def print_text(options: Namespace, text: str) -> None:
    print(printable(text), file=options.stdout)


def print_result(options: Namespace, data: Any, text: str) -> None:
    """Print `data` under --json, else `text`."""
    if options.json:
        print_json(options, data)
    else:
        print_text(options, text)


def print_table(options: Namespace, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=None, pad_edge=False, show_header=any(header))
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    width = None if options.stdout.isatty() else _UNBOUNDED
    console = Console(file=options.stdout, width=width, markup=False, emoji=False, highlight=False)
    with console.capture() as captured:
        console.print(table)
    print(*map(str.rstrip, captured.get().splitlines()), sep="\n", file=options.stdout)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(text: str) -> float:
    """The type of an argument that is a time."""
    try:
        days = text.strip().lower().endswith("d")
        return 86400 * parse_seconds(text.strip()[:-1]) if days else parse_seconds(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a time such as 90s, 5m, 2h or 30d") from None
