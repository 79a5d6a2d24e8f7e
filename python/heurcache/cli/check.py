"""Fail if a plan file is stale, is not for this machine, or lacks a problem of a workload.

It is stale if an algorithm has been changed, removed or added since it was made. Nothing is
measured or written.
"""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from ..offline import audit, schedule
from ..store.plan_file import PlanFile, read_plan
from ..store.workload import read_workload
from . import common

EXAMPLES = """
heurcache check plan.json work.jsonl --import mykernels
heurcache check plan.json work.jsonl --import mykernels --any-machine
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("plan", metavar="PLAN")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="what it must cover")
    parser.add_argument(
        "--workload", action="append", default=[], metavar="FILE", help="the same, as an option"
    )
    parser.add_argument(
        "--any-machine",
        action="store_true",
        help="check the machines that it lists, which this one need not be among",
    )


def run(options: Namespace) -> int:
    plan_file, paths = PlanFile(read_plan(options.plan)), [*options.workloads, *options.workload]
    entries = [entry for path in paths for entry in read_workload(path)]
    workload = [entry for entry, _ in schedule.ranked(entries)] if paths else None
    found = audit.check(options.plan, plan_file, workload, here=not options.any_machine)
    findings = list(dict.fromkeys(found))
    lines = [f"{finding.kind}: {finding.subject}: {finding.cause}" for finding in findings]
    covered = f", and covers {common.counted(len(workload), 'problem')}" if workload else ""
    verdict = (
        f"has {common.counted(len(findings), 'fault')}" if findings else f"is current{covered}"
    )
    data = {"ok": not findings, "findings": [asdict(finding) for finding in findings]}
    common.print_result(options, data, "\n".join([*lines, f"{options.plan} {verdict}"]))
    return common.FAILED if findings else common.OK
