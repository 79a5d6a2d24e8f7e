"""Join plan files or stores into one plan file. Of two rankings of a problem, the newer holds."""

from argparse import ArgumentParser, Namespace

from . import records

EXAMPLES = """
heurcache merge epyc.json graviton.json h100.json -o plan.json
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a plan file or a store")
    parser.add_argument("-o", "--output", metavar="PLAN", required=True)
    records.add_filters(parser)


def run(options: Namespace) -> int:
    return records.save(options, records.filtered(options, records.load(options.sources)))
