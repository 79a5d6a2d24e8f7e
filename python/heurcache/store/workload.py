"""Workloads: JSON Lines, each a problem and the number of its calls."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..model import text
from ..model.codec import clean_arguments, describe, escaped, problem_text
from ..model.errors import ArgumentError, FileFormatError, warn
from ..model.settings import parse_settings
from ..model.text import Malformed, inside

FORMAT = 1
MAX_BYTES = 64 << 20
MAX_LINE = 1 << 20
MAX_LINES = 1_000_000

# The settings that decide which candidates are measured, or under which identity.
SETTINGS = (
    *("threads", "isa", "device", "vendor", "precision", "workspace_limit"),
    *("reproducible", "batch_invariant"),
)


@dataclass(frozen=True)
class Entry:
    """One problem of a workload. `seconds` is the least time that a recorded call took.

    `examples` has a real value for some of the arguments that `key=` maps or leaves out.
    `samples` has the paths of its family's sample files, and for another machine their contents.
    """

    operator: str
    arguments: Mapping[str, Any]
    calls: int = 1
    seconds: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    where: str = field(default="", compare=False)
    examples: Mapping[str, Any] = field(default_factory=dict, compare=False)
    samples: tuple[tuple[str, bytes | None], ...] = field(default=(), compare=False, repr=False)

    @property
    def name(self) -> str:
        """Equal for the entries that differ only in their counts."""
        return json.dumps([self.operator, self.arguments, self.settings], sort_keys=True)

    def line(self) -> str:
        data = {"format": FORMAT, "operator": self.operator, "arguments": escaped(self.arguments)}
        if self.settings:
            data["settings"] = self.settings
        data["calls"] = self.calls
        if self.seconds is not None:
            data["seconds"] = float(f"{self.seconds:.3g}")
        if self.examples:
            data["examples"] = self.examples
        return json.dumps(data) + "\n"

    def __str__(self) -> str:
        return describe(self.operator, problem_text(self.arguments))


def read_workload(path: str | os.PathLike[str]) -> list[Entry]:
    """Return each distinct problem once, in the order of first mention, with all its calls."""
    path = os.fspath(path)
    # A crash of the whole machine can leave zeros where the last write should be.
    content = text.read_text(path, MAX_BYTES).rstrip("\0")
    lines = content.replace("\r\n", "\n").replace("\r", "\n").split("\n", MAX_LINES)
    if any(lines[MAX_LINES:]):
        raise FileFormatError(f"{path}: the file has more lines than the limit of {MAX_LINES:,}")
    entries = []
    for number, line in enumerate(lines, 1):
        where = f"{path}, line {number}"
        try:
            if len(line) > MAX_LINE:
                raise Malformed(f"it is longer than the limit of {MAX_LINE >> 20} MiB")
            # Files joined with `cat` keep their byte order marks.
            if (line := line.lstrip("\ufeff")).strip():
                entries.append(entry_from(text.parse(line), where))
        except json.JSONDecodeError as error:
            if number == len(lines) and is_cut_short(line):
                warn(f"{where}: skipped, because it is only half written")
                continue
            cause = f"column {error.colno}: bad JSON: {error.msg}"
            if line.strip() in ("{", "["):
                cause += "; a workload has one whole object on each line"
            raise FileFormatError(f"{where}, {cause}") from None
        except Malformed as error:
            raise FileFormatError(f"{where}: {error}") from None
    return merged(entries)


def merged(entries: Iterable[Entry]) -> list[Entry]:
    distinct: dict[str, Entry] = {}
    for entry in entries:
        name = entry.name
        if first := distinct.get(name):
            times = [each.seconds for each in (first, entry) if each.seconds is not None]
            entry = replace(
                first,
                calls=first.calls + entry.calls,
                seconds=min(times, default=None),
                examples=entry.examples or first.examples,
            )
        distinct[name] = entry
    return list(distinct.values())


def is_cut_short(line: str) -> bool:
    """Return whether a line is the start of an object, with nothing wrong but that it ends."""
    try:
        json.loads(line)
    except json.JSONDecodeError as error:
        in_a_word = re.fullmatch(r"[\w.+\\-]{0,6}", line[error.pos :])
        at_the_end = in_a_word or error.msg.startswith("Unterminated string")
        return line.lstrip().startswith("{") and bool(at_the_end)
    except (ValueError, RecursionError):
        pass
    return False


def entry_from(data: Any, where: str) -> Entry:
    text.check_format(data, FORMAT)
    optional = ("calls", "seconds", "settings", "examples", "format")
    members = text.fields(data, ("operator", "arguments"), optional)
    with inside("arguments"):
        arguments = clean_arguments(members["arguments"], short=True)
    with inside("examples"):
        examples = clean_arguments(members.get("examples", {}), short=True)
    with inside("settings"):
        try:
            given = text.fields(members.get("settings", {}), (), SETTINGS)
            whole = {n: int(v) for n, v in given.items() if type(v) is float and v.is_integer()}
            settings = parse_settings("settings", given | whole)
        except ArgumentError as error:
            raise Malformed(str(error).removeprefix("settings: ")) from None
    seconds = members.get("seconds")
    return Entry(
        text.string(members["operator"], "operator"),
        arguments,
        text.integer(members.get("calls", 1), "calls"),
        None if seconds is None else text.number(seconds, "seconds"),
        {name: value for name, value in settings.items() if value is not None},
        where,
        examples,
    )
