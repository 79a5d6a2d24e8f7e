"""Write what the store holds to a plan file, which it replaces."""

from argparse import ArgumentParser, Namespace

from . import records

EXAMPLES = """
heurcache export -o plan.json
heurcache export --store redis://cache:6379 --this-machine -o plan.json
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="PLAN", required=True)
    records.add_filters(parser)


def run(options: Namespace) -> int:
    return records.save(options, records.filtered(options, records.load([])))
