"""Add plan files, or other stores, to the store. Of two rankings of a problem, the newer holds."""

from argparse import ArgumentParser, Namespace

from ..offline.problems import in_signature_order
from ..store.transfer import import_records
from . import common, records

EXAMPLES = """
heurcache import plan.json
heurcache import plan.json --store redis://cache:6379
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a plan file or a store")
    records.add_filters(parser)


def run(options: Namespace) -> int:
    found = records.filtered(options, records.load(options.sources))
    added = import_records(records.the_store(), map(in_signature_order, found))
    known = len(found) - added
    text = f"imported {common.counted(added, 'problem')}; the store had {known} already"
    common.print_result(options, {"imported": added, "known": known}, text)
    return common.OK
