"""List what was chosen for each problem in the store, or in plan files."""

from argparse import ArgumentParser, Namespace
from itertools import groupby

from ..model.codec import describe
from ..model.report import format_seconds
from ..store import Record, machines
from . import common, records

EXAMPLES = """
heurcache show
heurcache show plan.json --operator matmul --candidates
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="*", metavar="SOURCE", help="a plan file or a store (default: the store)"
    )
    parser.add_argument("--candidates", action="store_true", help="list every candidate")
    records.add_filters(parser)


def run(options: Namespace) -> int:
    found = records.filtered(options, records.load(options.sources))
    if options.json:
        common.print_json(options, {"problems": [records.as_json(record) for record in found]})
        return common.OK
    for identity, group in groupby(found, lambda record: record.identity):
        common.print_text(options, f"{machines.describe(identity)}\n")
        if options.candidates:
            for record in group:
                common.print_text(options, describe(record.operator, record.problem))
                records.print_outcomes(options, record)
                common.print_text(options, "")
        else:
            header = "chosen", "time", "runner-up", "rejected", "problem"
            common.print_table(options, header, map(_row, group))
            common.print_text(options, "")
    common.print_text(options, common.counted(len(found), "problem"))
    if any(record.sampled for record in found) and not options.candidates:
        common.print_text(options, "In brackets: the fastest of those timed on one real call.")
    return common.OK


def _row(record: Record) -> tuple[str, ...]:
    timed = [(o.name, o.seconds) for o in record.outcomes if o.status == "timed"]
    name, seconds = timed[0] if timed else ("-", None)
    second = f"{timed[1][0]}, {format_seconds(timed[1][1])}" if len(timed) > 1 else "-"
    rejected = ", ".join(o.name for o in record.outcomes if o.status == "failed") or "-"
    problem = describe(record.operator, record.problem)
    name = f"({name})" if record.sampled else name
    return name, format_seconds(seconds), second, rejected, problem
