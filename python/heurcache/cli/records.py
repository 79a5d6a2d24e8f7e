"""What the commands that read or write records share."""

from __future__ import annotations

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from typing import Any

from ..model.errors import ArgumentError, FileFormatError
from ..model.report import format_bytes, format_seconds
from ..model.settings import current
from ..offline.problems import built_in
from ..store import Outcome, Record, Store, machines, open_store
from ..store.plan_file import read_plan, write_plan
from ..store.transfer import combined, load_records
from . import common


def the_store() -> Store:
    location = current().store
    if location == "none":
        raise ArgumentError("the store is 'none'; name one with --store")
    return open_store(location)


def load(sources: Sequence[str]) -> list[Record]:
    """Return the records of plan files and stores as one set; by default, those of the store."""
    if not sources:  # As calls open it: it may not exist yet, or be one file for each host.
        return [] if current().store == "none" else combined(the_store().records())
    found = []
    for source in sources:
        with common.using_store(source):
            found += load_records(source)
    return combined(found)


def read_output(output: str | None) -> list[Record]:
    """Read the plan file at an output path. Raise for any other file, which would be lost."""
    if not (output and os.path.isfile(output) and os.path.getsize(output)):
        return []
    try:
        return read_plan(output)
    except FileFormatError as error:
        raise ArgumentError(
            f"the output is no plan of this release, so it is kept: {error}"
        ) from None


def add_filters(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--operator", action="append", metavar="NAME", help="only this operator; may be repeated"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--this-machine", action="store_true", help="only this kind of machine")
    where.add_argument("--other-machines", action="store_true", help="only other kinds of machine")


def filtered(options: Namespace, records: Iterable[Record]) -> list[Record]:
    names = set(options.operator or ())
    names |= {each.filed_under for each in map(built_in, names) if each and each.filed_under}
    kept = [record for record in records if not names or record.operator in names]
    if options.this_machine or options.other_machines:
        here = set(filter(machines.is_here, {record.identity for record in kept}))
        kept = [record for record in kept if (record.identity in here) == options.this_machine]
    return sorted(kept, key=lambda record: (record.identity, record.operator, record.scale))


def save(options: Namespace, records: Sequence[Record]) -> int:
    """Write the plan file that --output names, unless it would be empty, and say so."""
    read_output(options.output)
    if not records:
        nothing = {"output": None, "problems": 0, "machines": 0}
        common.print_result(options, nothing, "there is nothing to write")
        return common.FAILED
    write_plan(options.output, records)
    count = len({record.identity for record in records})
    summary = f"{common.counted(len(records), 'problem')} on {common.counted(count, 'machine')}"
    data = {"output": options.output, "problems": len(records), "machines": count}
    if os.path.isfile(options.output):
        common.print_result(options, data, f"wrote {summary} to {options.output}")
    return common.OK


def winner(record: Record) -> Outcome | None:
    return next((outcome for outcome in record.outcomes if outcome.status == "timed"), None)


def as_json(record: Record) -> dict[str, Any]:
    best = winner(record)
    return {
        "machine": json.loads(record.identity),
        "operator": record.operator,
        "arguments": json.loads(record.problem),
        "chosen": best and best.name,
        "seconds": best and best.seconds,
        **record.body(),
    }


def print_outcomes(options: Namespace, record: Record) -> None:
    best = winner(record)
    rows = [
        (
            "*" if outcome is best else "",
            outcome.name,
            format_seconds(outcome.seconds),
            format_bytes(outcome.workspace),
            ("rejected: " if outcome.status == "failed" else "") + (outcome.reason or ""),
        )
        for outcome in record.outcomes
    ]
    common.print_table(options, ("", "algorithm", "time", "workspace", "remark"), rows)
