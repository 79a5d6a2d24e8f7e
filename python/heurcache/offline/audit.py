"""Compares stored rankings with the current algorithms and workload."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ..model.algorithm import Task
from ..model.codec import describe
from ..model.errors import DeviceError, Error
from ..model.settings import current, settings
from ..planner import staleness
from ..planner.choose import Chooser
from ..planner.due import pending, task_to_measure
from ..planner.state import rankings_of, walk
from ..store import Outcome, Record, machines
from ..store.plan_file import PlanFile
from ..store.record import GENERATED, INPUTS
from ..store.workload import Entry
from .problems import UnknownOperator, entry_of, on_gpu, operator_named, pose, stored_name


@dataclass(frozen=True)
class Finding:
    """`kind` is "stale", "incomplete" or "machine"."""

    kind: str
    subject: str
    cause: str


def ranked_task(entry: Entry) -> Task:
    """Return the task whose ranking decides an entry's calls, under the current settings.

    Calls that must be reproducible read the same ranking as others, and only filter it.
    """
    problem, asked = pose(entry), current()
    relaxed = asked.replace(reproducible=False, batch_invariant=False)
    task = task_to_measure(problem.owner.analyse(problem, relaxed))
    unbatched: Task | None = (
        task.problem.owner.without_batch(task) if asked.batch_invariant else None
    )
    return unbatched or task


def stale_outcomes(record: Record) -> dict[Outcome, str]:
    """Return the outcomes of algorithms that have changed or gone. Raises UnknownOperator."""
    definition = operator_named(record.operator)._definition
    try:
        definition.load("cpu" if machines.is_cpu(record.identity) else "cuda")
    except (ImportError, DeviceError):
        return {}
    named = {(outcome.name, outcome.version): outcome for outcome in record.outcomes}
    return {named[key]: fate for key, fate in staleness.stale(definition, named).items()}


def without_stale(record: Record) -> Record:
    """Drop the stale outcomes. Nothing can be said of an operator that has not been imported."""
    with suppress(UnknownOperator):
        stale = stale_outcomes(record)
        return replace(record, outcomes=tuple(o for o in record.outcomes if o not in stale))
    return record


def check(
    path: str, plan_file: PlanFile, workload: Sequence[Entry] | None, *, here: bool
) -> Iterator[Finding]:
    """Yield a plan file's faults: on this machine if `here`, else on each that it lists."""
    local = {identity for identity in plan_file.identities if machines.is_here(identity)}
    if not plan_file.identities or (here and not local):
        yield Finding(
            "machine", path, str(machines.mismatch(machines.cpu_identity(), plan_file.identities))
        )
        return
    up_to_date = []
    for record in plan_file.records():
        causes = _staleness(record)
        yield from (Finding("stale", _label(record, plan_file), cause) for cause in causes)
        up_to_date += [] if causes or record.sampled else [record]
    if workload is not None:
        for entry in workload:
            yield from (
                _unmeasured_here(entry, path, plan_file, whole=True)
                if here
                else _missing_by_machine(entry, plan_file)
            )
        return
    for record in up_to_date:
        facts = json.loads(record.identity)
        chosen = {key: facts[key] for key in ("threads", "isa") if key in facts}
        if record.identity in local:
            entry = replace(entry_of(record), settings=chosen or {"device": "cuda"})
            yield from _unmeasured_here(entry, path, plan_file, whole=False)
        elif machines.is_cpu(record.identity):
            yield from _unmeasured_algorithms(ranked_task(entry_of(record)), record, plan_file)


def checks_by_inputs(plan_file: PlanFile) -> dict[str, int]:
    """Count a plan's checks by what they ran on. Those of release 0.1 do not say."""
    counts = dict.fromkeys((*INPUTS, "unknown"), 0)
    for record in plan_file.records():
        for outcome in record.outcomes:
            if outcome.name != "reference" and (outcome.passed or outcome.status == "failed"):
                counts[outcome.inputs or "unknown"] += 1
    return counts


def chosen_on_generated_inputs(plan_file: PlanFile) -> Iterator[tuple[str, str]]:
    """Yield each problem whose winner is a user's algorithm that no real values have tested."""
    for record in plan_file.records():
        winner = next((outcome for outcome in record.outcomes if outcome.passed), None)
        if winner and winner.inputs == GENERATED:
            with suppress(UnknownOperator):
                kernels = operator_named(record.operator)._definition.kernels
                if not all(a.builtin for a in kernels.named(winner.name.partition("[")[0])):
                    yield _label(record, plan_file), winner.name


def _label(record: Record, plan_file: PlanFile) -> str:
    machine = f" on {machines.describe(record.identity)}" if len(plan_file.identities) > 1 else ""
    return describe(record.operator, record.problem) + machine


def _staleness(record: Record) -> list[str]:
    try:
        stale = stale_outcomes(record)
        posed = pose(entry_of(record)).to_json()
    except Error as error:
        return [str(error)]
    if posed != json.loads(record.problem):
        return ["the operator's parameters have changed"]
    return list({f"{o.name.partition('[')[0]} {what}": None for o, what in stale.items()})


def _unmeasured_here(
    entry: Entry, path: str, plan_file: PlanFile, *, whole: bool
) -> Iterator[Finding]:
    """Yield what a frozen call of this entry would find unmeasured, in sub-operators if `whole`."""
    try:
        with settings(**entry.settings, mode="frozen", plan=path, max_searches=None):
            task = ranked_task(entry)
            nodes = walk(Chooser().choose(task)) if whole and not task.empty else ()
            for part in {task: None} | {task_to_measure(node.task): None for node in nodes}:
                if part.empty:
                    continue
                which = "it" if part is task else f"its sub-problem {part.problem}"
                name = rankings_of(part).identity, part.problem.operator, part.problem.text
                if (record := plan_file.get(*name)) is None or record.sampled:
                    if whole:
                        yield Finding("incomplete", str(entry), f"{which} is not in the plan")
                        return
                elif not stale_outcomes(record) and (new := pending(part)):
                    names = ", ".join({candidate.algorithm.name: None for candidate in new})
                    yield Finding("stale", str(entry), f"{which} was never measured with {names}")
    except Error as error:
        yield Finding("incomplete", str(entry), str(error))


def _missing_by_machine(entry: Entry, plan_file: PlanFile) -> Iterator[Finding]:
    """Yield the machines that lack an entry, as far as that can be told from another machine."""
    name, task = stored_name(entry), None
    if cpu := not on_gpu(entry):
        with settings(**entry.settings):
            task = ranked_task(entry)
        if task.empty:
            return
        name = task.problem.operator, task.problem.text
    # Identities that differ only in these are one machine under different settings.
    wanted = {
        key: str(entry.settings[key]) for key in ("threads",) if cpu and key in entry.settings
    }
    found: dict[str, bool] = {}
    for identity in sorted(plan_file.identities):
        if machines.is_cpu(identity) == cpu:
            facts = json.loads(identity)
            record = plan_file.get(identity, *name) if wanted.items() <= facts.items() else None
            record = None if record and record.sampled else record
            if record and task:
                yield from _unmeasured_algorithms(task, record, plan_file)
            machine = json.dumps({k: v for k, v in facts.items() if k not in ("threads", "isa")})
            found[machine] = bool(record) or found.get(machine, False)
    if not found:
        yield Finding("incomplete", str(entry), f"the plan has no {'CPU' if cpu else 'GPU'}")
    for machine in (machine for machine, has in found.items() if not has):
        cause = f"it is not in the plan for {machines.describe(machine)}"
        yield Finding("incomplete", str(entry), cause)


def _unmeasured_algorithms(task: Task, record: Record, plan_file: PlanFile) -> Iterator[Finding]:
    """Yield users' algorithms that another machine's record lacks.

    Which built-in ones apply depends on that machine's instruction set.
    """
    measured = {outcome.name for outcome in record.outcomes}
    names = {
        candidate.algorithm.name: None
        for candidate in Chooser().eligible(task)
        if not (
            candidate.name in measured or candidate.algorithm.builtin or candidate.algorithm.naive
        )
    }
    if names:
        yield Finding(
            "stale", _label(record, plan_file), f"it was never measured with {', '.join(names)}"
        )
