"""Describes a plan and the other candidates as a report."""

from ..model.algorithm import Algorithm, Candidate, Plan, Task
from ..model.codec import describe
from ..model.report import CandidateReport, Report, format_seconds
from ..store import Outcome
from ..tuning.search import TOO_SLOW
from . import constraints, guess, pins
from .choose import Chooser, acting_mode, ranking_of
from .constraints import current_outcomes
from .state import family_of, tuning_of

_MEASUREMENTS_SHOWN = 3


def report(plan: Plan, *, just_measured: bool = False) -> Report:
    task = plan.task
    matching = constraints.matching(task)
    informed = just_measured or acting_mode(task) not in ("off", "heuristic")
    outcomes = current_outcomes(task, ranking_of(task)[0] if informed else None, matching)
    children = [report(child, just_measured=just_measured) for child in plan.children]
    rows = {candidate: None for candidate in outcomes} | {
        candidate: None
        for algorithm in task.problem.owner.kernels.keys
        if algorithm in matching or not _for_another_device(task, algorithm, matching)
        for candidate in algorithm.candidates
    }
    chooser, candidates = Chooser(), []
    for candidate in rows:
        verdict: object = constraints.mismatch(task, candidate.algorithm)
        if candidate.algorithm in matching:
            verdict = plan if candidate is plan.candidate else chooser.consider(task, candidate)
        if not isinstance(verdict, Plan):
            needs = getattr(verdict, "needs", None)
            seconds = outcomes[candidate].seconds if candidate in outcomes else None
            candidates.append(CandidateReport(candidate.name, seconds, needs or 0, str(verdict)))
        elif verdict is plan and candidate.algorithm.transparent and candidate not in outcomes:
            candidates.append(CandidateReport(candidate.name, children[0].seconds, plan.workspace))
        else:
            candidates.append(_accepted(verdict, outcomes.get(candidate), plan.candidate, informed))
    obstacle = tuning_of(task).obstacle
    return Report(
        repr(task.problem),
        plan.candidate.name,
        plan.origin,
        pins.path_of(plan),
        candidates,
        children,
        obstacle and f"not tuned: {obstacle}",
        _nearest_measurements(task, matching) if plan.origin == "predicted" else (),
    )


def _nearest_measurements(task: Task, algorithms: list[Algorithm]) -> tuple[str, ...]:
    family, sizes = family_of(task)
    lines = []
    for record in family.map.nearest(sizes):
        timed = (o for o in current_outcomes(task, record, algorithms).values() if o.seconds)
        if times := [f"{o.name} {format_seconds(o.seconds)}" for o in timed]:
            lines.append(f"{describe(record.operator, record.problem)}: {', '.join(times[:4])}")
        if len(lines) == _MEASUREMENTS_SHOWN:
            break
    return tuple(lines)


def _failure_in_family(task: Task, candidate: Candidate) -> str:
    family, sizes = family_of(task)
    for record in family.map.nearest(sizes):
        outcome = current_outcomes(task, record, [candidate.algorithm]).get(candidate)
        if outcome and outcome.status == "failed":
            return f"it failed on {describe(record.operator, record.problem)}: {outcome.reason}"
    return "it has failed a check on another problem of this family"


def _for_another_device(task: Task, algorithm: Algorithm, matching: list[Algorithm]) -> bool:
    """Built-in CUDA kernels would only clutter the report of a CPU problem, and the reverse."""
    if algorithm.backend is None or (algorithm.backend == "cpu") == (task.backend.name == "cpu"):
        return False
    return algorithm.builtin or any(other.name == algorithm.name for other in matching)


def _accepted(
    plan: Plan, outcome: Outcome | None, chosen: Candidate, informed: bool
) -> CandidateReport:
    candidate, tuning = plan.candidate, tuning_of(plan.task)
    rejected = note = None
    if informed and candidate is not chosen and guess.is_withdrawn(plan.task, candidate):
        own = outcome is not None and outcome.status == "failed"
        rejected = outcome.reason if outcome and own else _failure_in_family(plan.task, candidate)
        seconds = outcome.seconds if outcome else None
        return CandidateReport(candidate.name, seconds, plan.workspace, rejected)
    if outcome is None:
        version = constraints.stamp(plan.task, candidate)
        if candidate is not chosen:
            rejected = (tuning.declined or {}).get((candidate.name, version))
            if candidate.algorithm.naive:
                rejected = "it is naive, so it is timed only if nothing else applies"
            elif tuning.obstacle and not rejected:
                rejected = f"not tuned: {tuning.obstacle}"
            elif informed and not guess.is_covered(plan.task, candidate):
                note = "no check covers these sizes yet"
        return CandidateReport(candidate.name, None, plan.workspace, rejected, note)
    if candidate is not chosen and (
        outcome.status != "timed" or TOO_SLOW in (outcome.reason or "")
    ):
        rejected = outcome.reason
    elif not outcome.reproducible:
        note = "not reproducible: its bits differed between runs"
    elif candidate is not chosen:
        note = outcome.reason
    return CandidateReport(candidate.name, outcome.seconds, plan.workspace, rejected, note)
