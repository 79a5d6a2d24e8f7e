"""Measure the problems of a workload, costliest first, and write a plan file.

Trials run in a worker process: a candidate that crashes or hangs is rejected, and the rest go on.
Each result is saved as it comes, so the same command resumes where it was stopped. An existing
plan file keeps its other machines and problems. Samples beside a workload give trials real values.
"""

from __future__ import annotations

import math
import os
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from ..model.codec import describe
from ..model.errors import ArgumentError
from ..model.report import format_seconds
from ..model.settings import current, parse_settings
from ..offline import real_inputs, schedule
from ..offline.isolation import Job, Result
from ..store import guarded_store
from ..store.plan_file import write_plan
from ..store.transfer import Failures, import_records
from ..store.workload import Entry, read_workload
from . import common, records

EXAMPLES = """
heurcache tune work.jsonl --import mykernels --budget 5m -o plan.json
heurcache tune work.jsonl --threads 1 --threads 8 -o plan.json
heurcache tune work.jsonl --scheduler tcp://10.0.0.5:8786 -o plan.json
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("workloads", nargs="+", metavar="WORKLOAD")
    parser.add_argument("-o", "--output", metavar="PLAN", help="the plan file to write or add to")
    parser.add_argument(
        "--budget",
        type=common.duration,
        default=math.inf,
        metavar="TIME",
        help="for all the measuring (default: the budget setting for each problem)",
    )
    parser.add_argument(
        "--timeout",
        type=common.duration,
        metavar="TIME",
        help="after which a candidate has hung (default: a quarter of --budget, from 10s to 30s)",
    )
    parser.add_argument(
        "--threads",
        action="append",
        metavar="N",
        help="tune for this many threads instead of as recorded; may be repeated",
    )
    parser.add_argument("--force", action="store_true", help="measure again what is known")
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="spread the work over a Dask cluster"
    )


def run(options: Namespace) -> int:
    entries, costs = zip(*schedule.ranked(_entries(options)), strict=True)
    sampled = real_inputs.attach(entries, options.workloads, whole=options.scheduler is not None)
    work = list(zip(sampled, costs, strict=True))
    output = options.output and os.path.abspath(options.output)
    location, journal = current().store, None
    if output and not os.access(os.path.dirname(output), os.W_OK):
        raise ArgumentError(f"cannot write {options.output}: its folder is missing or read-only")
    if output and os.path.isdir(output):
        raise ArgumentError(f"cannot write {options.output}: it is a folder")
    if location == "none":
        if not output:
            raise ArgumentError("the store is 'none', so results need --output or --store")
        location = journal = f"{output}.partial"
    job = Job(
        imports=tuple(options.imports),
        timeout=options.timeout or min(max(options.budget / 4, 10), 30),
        store=location,
        plan=output if records.read_output(output) else None,
        force=options.force,
    )

    # With no plan file to write, results that the store cannot take would be lost.
    store, results = guarded_store(location, patient=True) if output else records.the_store(), {}
    assert store
    failures = Failures(chain(store.records(), records.read_output(output)))
    with closing(_results(options, work, job)) as stream:  # type: ignore[type-var]
        for result in _with_progress(_corrected(stream, failures), len(work)):
            import_records(store, result.records)
            results[result.entry.name] = result
    ordered = [results.get(e.name) or Result(e, "left", (), "the budget ran out") for e, _ in work]

    found = [record for result in results.values() for record in result.records]
    if output and found:
        # Read again: another machine may have added to it meanwhile.
        write_plan(output, map(failures.applied_to, [*records.read_output(output), *found]))
    if journal:
        with suppress(FileNotFoundError):
            os.remove(journal)
    counts = Counter(result.status for result in ordered)
    _summarise(options, ordered, counts, options.output if found else None)
    return common.FAILED if counts["failed"] or (output and not found) else common.OK


def _entries(options: Namespace) -> list[Entry]:
    entries = [entry for path in options.workloads for entry in read_workload(path)]
    if not entries:
        raise ArgumentError(f"there are no problems in {', '.join(options.workloads)}")
    variants = [parse_settings("tune", {"threads": count}) for count in options.threads or ()]
    return [replace(e, settings={**e.settings, **v}) for e in entries for v in variants or [{}]]


def _results(options: Namespace, work: Sequence[tuple[Entry, float]], job: Job) -> Iterator[Result]:
    if options.scheduler is None:
        yield from schedule.tune_here(work, job, options.budget)
        return
    total = sum(cost for _, cost in work)
    jobs = [
        (entry, replace(job, budget=schedule.share(options.budget, cost, total, len(work))))
        for entry, cost in work
    ]
    from ..offline import cluster

    yield from cluster.tune(options.scheduler, jobs, options.budget)


def _corrected(results: Iterable[Result], failures: Failures) -> Iterator[Result]:
    """Bar from each ranking what has failed on real values anywhere in its family."""
    for result in results:
        failures.add(result.records)
        yield replace(result, records=tuple(map(failures.applied_to, result.records)))


def _with_progress(results: Iterable[Result], count: int) -> Iterator[Result]:
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    # It is redrawn seldom, since that competes with the trials.
    with Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=1,
        disable=not console.is_terminal,
    ) as progress:
        bar = progress.add_task("tuning", total=count)
        for done, result in enumerate(results, 1):
            yield result  # It is saved before it is shown.
            if result.status != "left":
                text = "\n    ".join([f"[{done}/{count}] {result.entry}", *_remarks(result)])
                console.print(common.printable(text))
            progress.advance(bar)


def _remarks(result: Result) -> Iterator[str]:
    if result.status == "failed":
        yield f"failed ({result.entry.where}): {result.reason}"
    elif best := result.records and records.winner(result.records[0]):
        known = " (known)" if result.status == "known" else ""
        yield f"{best.name}, {format_seconds(best.seconds)}{known}"
    elif result.reason:
        yield result.reason
    for place, record in enumerate(result.records):
        within = f" in {describe(record.operator, record.problem)}" if place else ""
        for outcome in record.outcomes:
            if outcome.status == "failed":
                yield f"rejected {outcome.name}{within}: {outcome.reason}"


def _summarise(
    options: Namespace, results: Sequence[Result], counts: Counter[Any], output: str | None
) -> None:
    statuses = {
        "tuned": "tuned",
        "known": "already known",
        "left": "left for lack of time",
        "failed": "failed",
    }
    problems = [
        {
            "operator": result.entry.operator,
            "arguments": result.entry.arguments,
            "settings": result.entry.settings,
            "calls": result.entry.calls,
            "status": result.status,
            "reason": result.reason,
            "record": records.as_json(result.records[0]) if result.records else None,
        }
        for result in results
    ]
    data = {"output": output, **{status: counts[status] for status in statuses}}
    parts = ", ".join(f"{counts[s]} {words}" for s, words in statuses.items() if counts[s])
    ending = f"; wrote {output}" if output else "; no plan was written" if options.output else ""
    text = f"{common.counted(len(results), 'problem')}: {parts}{ending}"
    common.print_result(options, data | {"problems": problems}, text)
