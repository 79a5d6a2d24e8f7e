"""Plan files: rankings for several kinds of machine, as JSON that people can read and diff."""

from __future__ import annotations

import json
import math
import os
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from ..model import text
from ..model.codec import clean_arguments, problem_text, unordered
from ..model.errors import FileFormatError, PlanError
from ..model.interrupts import propagate
from ..model.text import Malformed, inside
from . import machines
from .base import Source, Verdicts, add_verdicts, verdicts_of
from .record import INPUTS, MARKS, Name, Outcome, Record, identity_text

FORMAT = 1
MAX_BYTES = 256 << 20
_LATEST = 1e11


def name_of(record: Record) -> Name:
    """Return the name by which a plan file keys a record, whatever the order of its arguments."""
    return record.identity, record.operator, unordered(record.problem)


class PlanFile(Source):
    def __init__(self, records: Iterable[Record] | dict[Name, Record]) -> None:
        named = records if isinstance(records, dict) else {name_of(r): r for r in records}
        self._records = {name: named[name] for name in sorted(named)}
        self.identities = {record.identity for record in self._records.values()}
        self._verdicts: dict[tuple[str, str], Verdicts] = {}
        self._families: dict[tuple[str, str, str], list[Record]] = {}
        for record in sorted(self._records.values(), key=lambda record: record.scale):
            owner = record.identity, record.operator
            add_verdicts(self._verdicts.setdefault(owner, {}), verdicts_of(record))
            self._families.setdefault((*owner, record.family), []).append(record)

    def get(self, identity: str, operator: str, problem: str) -> Record | None:
        return self._records.get((identity, operator, unordered(problem)))

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        records = self._families.get((identity, operator, family), [])
        middle = bisect_right(records, scale, key=lambda record: record.scale)
        return records[max(middle - count, 0) : middle + count]

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        return dict(self._verdicts.get((identity, operator), {}))

    def records(self) -> Iterator[Record]:
        return iter(self._records.values())


def open_plan(path: str, identity: str) -> Source:
    """Return the plan file that a setting names, or raise if it has nothing for this machine."""
    try:
        plan_file = cached_plan(path)
    except OSError as error:
        propagate(error)
        raise PlanError(f"cannot read the plan {path}: {error.strerror}") from None
    if mismatch := machines.mismatch(identity, plan_file.identities):
        raise PlanError(
            f"the plan {path} has nothing for this machine: {mismatch}."
            " Run `heurcache tune` here, with the same plan as its output"
        )
    return plan_file


def cached_plan(path: str) -> PlanFile:
    """Return a plan file, which is read again only if it has changed."""
    status = os.stat(path)
    return _cached(path, status.st_ino, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=4)
def _cached(path: str, *status: int) -> PlanFile:
    return PlanFile(_read(path))


def read_plan(path: str | os.PathLike[str]) -> list[Record]:
    return list(_read(os.fspath(path)).values())


def _read(path: str) -> dict[Name, Record]:
    content = text.read_text(path, MAX_BYTES)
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


def _records(data: Any) -> dict[Name, Record]:
    text.check_format(data, FORMAT)
    listed = text.array(text.fields(data, ("format", "machines"))["machines"], "machines")
    records: dict[Name, Record] = {}
    for place, machine in enumerate(listed):
        with inside("machines", place):
            members = text.fields(machine, ("identity", "problems"))
            with inside("identity"):
                identity = _identity(members["identity"])
            for position, problem in enumerate(text.array(members["problems"], "problems")):
                with inside("problems", position):
                    record = problem if type(problem) is Record else _record(identity, problem)
                    object.__setattr__(record, "identity", identity)  # Nobody holds it yet.
                    if records.setdefault(name_of(record), record) is not record:
                        raise Malformed("this machine has the same problem twice")
    return records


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
