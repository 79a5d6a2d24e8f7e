"""Fail if a plan file is stale, is not for this machine, or lacks a problem of a workload.

It is stale if an algorithm has been changed, removed or added since it was made. Nothing is
measured or written. It also says which checks were on real inputs, and which on generated ones.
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

_MOST_NOTES = 10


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
    checks = audit.checks_by_inputs(plan_file)
    if counts := [f"{count} on {inputs} inputs" for inputs, count in checks.items() if count]:
        lines.append(f"checks: {', '.join(counts)}")
    unproven = list(audit.chosen_on_generated_inputs(plan_file))
    lines += [
        f"note: {name} serves {problem}, and was checked only on generated inputs"
        for problem, name in unproven[:_MOST_NOTES]
    ]
    if len(unproven) > _MOST_NOTES:
        lines.append(f"note: so it is for {len(unproven) - _MOST_NOTES} more; --json lists them")
    data = {
        "ok": not findings,
        "findings": [asdict(finding) for finding in findings],
        "checks": checks,
        "chosen_on_generated_inputs": [{"problem": p, "algorithm": name} for p, name in unproven],
    }
    common.print_result(options, data, "\n".join([*lines, f"{options.plan} {verdict}"]))
    return common.FAILED if findings else common.OK
