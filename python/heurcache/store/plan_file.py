"""Plan files: rankings for several kinds of machine, as JSON that people can read and diff."""

from __future__ import annotations

import json
import math
import os
import re
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from ..model import text
from ..model.codec import clean_arguments, problem_text, sorted_text, unordered
from ..model.errors import FileFormatError, PlanError
from ..model.interrupts import propagate
from ..model.text import Malformed, inside
from . import machines
from .base import Source, Verdicts, add_verdicts, verdicts_of
from .record import (
    INPUTS,
    MALFORMED,
    MARKS,
    UNCHECKED,
    Name,
    Outcome,
    Record,
    identity_text,
    scale_of,
)

FORMAT = 1
MAX_BYTES = 256 << 20
LARGE_BYTES = 4 << 20
_LATEST = 1e11
_TWICE = "this machine has the same problem twice"

_PROBLEMS = re.compile(r'"problems"\s*:\s*\[[ \t\r\n]*')
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
_UNUSUAL = (*MALFORMED, AttributeError, IndexError)
_decode = json.JSONDecoder().raw_decode

# Where a record starts; its operator, problem, family and scale; and whether it has a new verdict.
_Summary = tuple[int, str, str, str, float, bool]


def name_of(record: Record) -> Name:
    """Return the name by which a plan file keys a record, whatever the order of its arguments."""
    return record.identity, record.operator, unordered(record.problem)


class PlanFile(Source):
    def __init__(self, records: Iterable[Record]) -> None:
        self._records = {name_of(record): record for record in records}
        self._verdicts: dict[tuple[str, str], Verdicts] = {}
        for record in self._records.values():
            self._add_verdicts(record)
        self._arrange((name, r.family, r.scale) for name, r in self._records.items())

    def get(self, identity: str, operator: str, problem: str) -> Record | None:
        return self._named((identity, operator, unordered(problem)))

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        members = self._families.get((identity, operator, family), [])
        middle = bisect_right(members, scale, key=lambda member: member[0])
        names = (name for _, name in members[max(middle - count, 0) : middle + count])
        return list(filter(None, map(self._named, names)))

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        return dict(self._verdicts.get((identity, operator), {}))

    def records(self) -> Iterator[Record]:
        return filter(None, map(self._named, self.names()))

    def names(self) -> list[Name]:
        """Return the name of each record, as `name_of` spells it."""
        return sorted(name for members in self._families.values() for _, name in members)

    def _named(self, name: Name) -> Record | None:
        return self._records.get(name)

    def _add_verdicts(self, record: Record) -> None:
        add_verdicts(self._verdicts.setdefault(record.name[:2], {}), verdicts_of(record))

    def _arrange(self, places: Iterable[tuple[Name, str, float]]) -> None:
        """Take each record's name, family and scale."""
        self._families: dict[tuple[str, str, str], list[tuple[float, Name]]] = {}
        for name, family, scale in places:
            self._families.setdefault((name[0], name[1], family), []).append((scale, name))
        for members in self._families.values():
            members.sort()
        self.identities = {identity for identity, _, _ in self._families}


class _LargePlanFile(PlanFile):
    """Keeps the text, and decodes a record when it is asked for.

    Raises one of `_UNUSUAL` for a file that has a fault, or keys in another spelling.
    """

    def __init__(self, path: str, content: str) -> None:
        self._path, self._content = path, content
        self._starts: dict[Name, int] = {}
        self._verdicts = {}
        self._arrange(self._index())

    def _named(self, name: Name) -> Record | None:
        start = self._starts.get(name)
        return None if start is None else self._decoded(name[0], start)

    def _decoded(self, identity: str, start: int) -> Record:
        source = self._content[start : _decode(self._content, start)[1]]
        try:
            return _record(identity, text.parse(source))
        except Malformed as error:
            line = self._content.count("\n", 0, start) + text.line_of(source, error.path)
            raise FileFormatError(f"{self._path}, line {line}: {error}") from None

    def _index(self) -> Iterator[tuple[Name, str, float]]:
        content, outline, at = self._content, "", 0
        listed: list[list[_Summary]] = []
        while opening := _PROBLEMS.search(content, at):
            outline += content[at : opening.end()]
            summaries, at = _summaries(content, opening.end())
            listed.append(summaries)
        machines = _machines(text.parse(outline + content[at:]))
        for (identity, _), summaries in zip(machines, listed, strict=True):
            for start, operator, problem, family, scale, has_news in summaries:
                name = identity, operator, problem
                if self._starts.setdefault(name, start) != start:
                    raise Malformed(_TWICE)
                if has_news:
                    self._add_verdicts(self._decoded(identity, start))
                yield name, family, scale


def _summaries(content: str, at: int) -> tuple[list[_Summary], int]:
    """Summarise a machine's problems, of which the first is at `at`. Return where they end too."""
    summaries: list[_Summary] = []
    judged: set[tuple[Any, ...]] = set()
    more = content[at] != "]"
    while more:
        data, end = _decode(content, at)
        operator, family = sys.intern(data["operator"].strip()), sys.intern(data["family"].strip())
        known = len(judged)
        for outcome in data["outcomes"]:
            if (status := outcome["status"]) != "skipped":
                passed = status == "timed" and UNCHECKED not in outcome.get("reason", "")
                judged.add(
                    (operator, outcome["name"], outcome["version"], passed or (status, family))
                )
        problem, scale = sorted_text(clean_arguments(data["arguments"])), scale_of(data["sizes"])
        if not math.isfinite(scale):
            raise ValueError(scale)
        summaries.append((at, operator, problem, family, scale, len(judged) > known))
        comma = _COMMA.match(content, end)
        more, at = bool(comma), comma.end() if comma else end
    return summaries, at


def open_plan(path: str, identity: str) -> PlanFile:
    """Return the plan file that a setting names, or raise if it has nothing for this machine."""
    try:
        plan_file = cached_plan(path, lazy=True)
    except OSError as error:
        propagate(error)
        raise PlanError(f"cannot read the plan {path}: {error.strerror}") from None
    if mismatch := machines.mismatch(identity, plan_file.identities):
        raise PlanError(
            f"the plan {path} has nothing for this machine: {mismatch}."
            " Run `heurcache tune` here, with the same plan as its output"
        )
    return plan_file


def cached_plan(path: str, *, lazy: bool = False) -> PlanFile:
    """Return a plan file, which is read again only if it has changed.

    If it is `lazy`, a fault within one record of a large file may be raised only when that is used.
    """
    status = os.stat(path)
    return _cached(path, lazy, status.st_ino, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=4)
def _cached(path: str, lazy: bool, *status: int) -> PlanFile:
    content = text.read_text(path, MAX_BYTES)
    if lazy and len(content) > LARGE_BYTES:
        try:
            return _LargePlanFile(path, content)
        except _UNUSUAL as error:
            propagate(error)
    return PlanFile(_read(path, content))


def read_plan(path: str | os.PathLike[str]) -> list[Record]:
    return _read(os.fspath(path), text.read_text(os.fspath(path), MAX_BYTES))


def _read(path: str, content: str) -> list[Record]:
    try:
        # The JSON data of all the problems would take several times the file's size.
        return _records(text.parse(content, ("outcomes", partial(_record, ""))))
    except json.JSONDecodeError as error:
        where = f"{path}, line {error.lineno}, column {error.colno}"
        hint = "; is this a workload, not a plan?" if error.msg == "Extra data" else ""
        raise FileFormatError(f"{where}: bad JSON: {error.msg}{hint}") from None
    except Malformed as error:
        raise FileFormatError(
            f"{path}, line {text.line_of(content, error.path)}: {error}"
        ) from None


def write_plan(path: str | os.PathLike[str], records: Iterable[Record]) -> None:
    """Write in a fixed order, with one line for each argument and each outcome.

    Of two records of one problem, the later in `records` is kept.
    """
    grouped: dict[str, list[Any]] = {}
    for _, record in sorted({name_of(record): record for record in records}.items()):
        problem = {"operator": record.operator, "arguments": json.loads(record.problem)}
        grouped.setdefault(record.identity, []).append(problem | _rounded(record).body())
    listed = [{"identity": json.loads(key), "problems": value} for key, value in grouped.items()]
    data = (_layout({"format": FORMAT, "machines": listed}, 0) + "\n").encode()
    if len(data) > MAX_BYTES:
        raise PlanError(f"{path}: the plan would exceed the limit of {MAX_BYTES >> 20} MiB")
    text.write_atomically(os.fspath(path), data)


def _rounded(record: Record) -> Record:
    def short(seconds: float | None) -> Any:
        return seconds and float(f"{seconds:.4g}")

    outcomes = tuple(
        replace(o, seconds=short(o.seconds), estimate=short(o.estimate)) for o in record.outcomes
    )
    spent, updated = short(record.spent), round(record.updated, 3)
    return replace(record, outcomes=outcomes, spent=spent, updated=updated)


def _layout(value: Any, depth: int) -> str:
    """Spread out the containers above arguments and outcomes, but not lists of numbers."""
    if isinstance(value, dict) and value and depth < 6:
        items = [f"{json.dumps(key)}: {_layout(item, depth + 1)}" for key, item in value.items()]
    elif isinstance(value, list) and value and depth < 6 and isinstance(value[0], dict):
        items = [_layout(item, depth + 1) for item in value]
    else:
        return json.dumps(value)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    margin = "\n" + "  " * depth
    return f"{opening}{margin}  {f',{margin}  '.join(items)}{margin}{closing}"


def _records(data: Any) -> list[Record]:
    records: dict[Name, Record] = {}
    for place, (identity, problems) in enumerate(_machines(data)):
        for position, problem in enumerate(problems):
            with inside("machines", place, "problems", position):
                record = problem if type(problem) is Record else _record(identity, problem)
                object.__setattr__(record, "identity", identity)  # Nobody holds it yet.
                if records.setdefault(name_of(record), record) is not record:
                    raise Malformed(_TWICE)
    return list(records.values())


def _machines(data: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yield each machine's identity and problems."""
    text.check_format(data, FORMAT)
    listed = text.array(text.fields(data, ("format", "machines"))["machines"], "machines")
    for place, machine in enumerate(listed):
        with inside("machines", place):
            members = text.fields(machine, ("identity", "problems"))
            with inside("identity"):
                identity = _identity(members["identity"])
            problems = text.array(members["problems"], "problems")
        yield identity, problems


def _identity(data: Any) -> str:
    return identity_text(
        {
            name.strip().lower(): str(value) if type(value) is int else text.string(value, name)
            for name, value in text.mapping(data).items()
        }
    )


def _record(identity: str, data: Any) -> Record:
    required = ("operator", "arguments", "family", "sizes", "outcomes")
    members = text.fields(data, required, ("spent", "updated", *MARKS))
    with inside("arguments"):
        problem = problem_text(clean_arguments(members["arguments"]))
    outcomes: dict[tuple[str, str], Outcome] = {}
    for place, listed in enumerate(text.array(members["outcomes"], "outcomes")):
        if (outcome := _exact_outcome(listed)) is None:
            with inside("outcomes", place):
                outcome = _outcome(listed)
        # Only the products of one factory have several versions of a candidate.
        key = outcome.name, outcome.version if "~" in outcome.version else ""
        if outcomes.setdefault(key, outcome) is not outcome:
            raise Malformed(f"{outcome.name} is listed twice", "outcomes", place)
    sizes = text.array(members["sizes"], "sizes")
    updated = text.number(members.get("updated", 0), "updated")
    if updated > _LATEST:  # It would win every merge.
        raise text.wrong(members["updated"], "seconds since 1970", "updated")
    return Record(
        identity,
        sys.intern(text.string(members["operator"], "operator")),
        problem,
        sys.intern(text.string(members["family"], "family")),
        tuple(text.number(size, "sizes", least=-math.inf) for size in sizes),
        tuple(outcomes.values()),
        text.number(members.get("spent", 0), "spent"),
        updated,
        *(text.boolean(members.get(mark, False), mark) for mark in MARKS),
    )


_OUTCOME: dict[str, Any] = {
    **dict.fromkeys(("name", "status", "version", "reason", "inputs"), text.string),
    **dict.fromkeys(("seconds", "estimate"), text.number),
    **{"workspace": text.integer, "reproducible": text.boolean},
}


def _exact_outcome(data: Any) -> Outcome | None:
    """Quickly read a timed outcome that is spelt as heurcache writes it; else return None."""
    if type(data) is not dict or data.get("status") != "timed" or "seconds" not in data:
        return None
    for key, value in data.items():
        kind, read = type(value), _OUTCOME.get(key)
        if kind is str and read is text.string and value and value == value.strip():
            data[key] = sys.intern(value)
        elif not (
            (kind is float and read is text.number and 0 <= value < math.inf)
            or (kind is int and read is text.integer and 0 <= value < 2**63)
        ):
            return None
    if data.get("inputs", INPUTS[0]) not in INPUTS:
        return None
    return Outcome(**data) if "name" in data and "version" in data else None


def _outcome(data: Any) -> Outcome:
    members = text.fields(data, ("name", "status"), list(_OUTCOME)[2:])
    values = {
        name: _OUTCOME[name](value, name)
        for name, value in members.items()
        if value is not None or name in ("name", "status")
    }
    if not values["name"]:
        raise text.wrong(members["name"], "a candidate's name", "name")
    values["status"] = status = values["status"].lower()
    if status not in ("timed", "failed", "skipped"):
        raise text.wrong(members["status"], "timed, failed or skipped", "status")
    if "inputs" in values:
        values["inputs"] = values["inputs"].lower()
        if values["inputs"] not in INPUTS:
            raise text.wrong(members["inputs"], "real or generated", "inputs")
    if (status == "timed") != ("seconds" in values):
        raise Malformed('an outcome has "seconds" exactly when its status is "timed"')
    return Outcome(version=values.pop("version", ""), **values)
