"""Remove problems, or stale results, from the store or from a plan file.

It removes the problems that meet every condition given. With --stale, or with no condition, it
removes only the results of algorithms that have changed or gone; so name with --import each module
that adds algorithms. Operators that are not imported are then left as they are.
"""

import time
from argparse import ArgumentParser, Namespace

from ..model.settings import current
from ..offline.audit import without_stale
from ..store.plan_file import name_of, read_plan, write_plan
from ..store.transfer import store_at, stored_records
from . import common, records

EXAMPLES = """
heurcache prune --import mykernels
heurcache prune --older-than 90d --dry-run
heurcache prune plan.json --other-machines
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", nargs="?", metavar="SOURCE", help="a plan file or a store (default: the store)"
    )
    parser.add_argument("--stale", action="store_true", help="only results that are stale")
    parser.add_argument(
        "--older-than", type=common.duration, metavar="TIME", help="only those measured before then"
    )
    records.add_filters(parser)
    parser.add_argument("--dry-run", action="store_true", help="only say what would be removed")


def run(options: Namespace) -> int:
    with common.using_store(options.source or current().store):
        return _prune(options)


def _prune(options: Namespace) -> int:
    store = store_at(options.source) if options.source else records.the_store()
    everything = stored_records(store) if store else read_plan(options.source)
    chosen = records.filtered(options, everything)
    if aged := options.older_than is not None:
        chosen = [record for record in chosen if record.updated < time.time() - options.older_than]
    rests = []
    if options.stale or not (
        aged or options.operator or options.this_machine or options.other_machines
    ):
        changes = [(old, new) for old in chosen if (new := without_stale(old)) != old]
        chosen, rests = [old for old, _ in changes], [new for _, new in changes if new.outcomes]

    if chosen and not options.dry_run:
        if store:
            store.delete(chosen)
            store.put(rests)
        else:
            gone = set(map(name_of, chosen))
            write_plan(options.source, [*(r for r in everything if name_of(r) not in gone), *rests])
    removed = len(chosen) - len(rests)
    data = {"removed": removed, "trimmed": len(rests), "remaining": len(everything) - removed}
    text = (
        f"{'would remove' if options.dry_run else 'removed'} {removed} of"
        f" {common.counted(len(everything), 'problem')}, and stale results from {len(rests)}"
    )
    common.print_result(options, data | {"dry_run": options.dry_run}, text)
    return common.OK
