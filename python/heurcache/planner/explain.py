"""Describes a plan and the other candidates as a report."""

from ..model.algorithm import Algorithm, Candidate, Plan, Task
from ..model.report import CandidateReport, Report
from ..store import Outcome
from ..tuning.search import TOO_SLOW
from . import constraints, pins
from .choose import Chooser, acting_mode, current_outcomes, ranking_of
from .state import tuning_of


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
            candidates.append(_accepted(verdict, outcomes.get(candidate), plan.candidate))
    obstacle = tuning_of(task).obstacle
    return Report(
        repr(task.problem),
        plan.candidate.name,
        plan.origin,
        pins.path_of(plan),
        candidates,
        children,
        obstacle and f"not tuned: {obstacle}",
    )


def _for_another_device(task: Task, algorithm: Algorithm, matching: list[Algorithm]) -> bool:
    """Built-in CUDA kernels would only clutter the report of a CPU problem, and the reverse."""
    if algorithm.backend is None or (algorithm.backend == "cpu") == (task.backend.name == "cpu"):
        return False
    return algorithm.builtin or any(other.name == algorithm.name for other in matching)


def _accepted(plan: Plan, outcome: Outcome | None, chosen: Candidate) -> CandidateReport:
    candidate, tuning = plan.candidate, tuning_of(plan.task)
    rejected = note = None
    if outcome is None:
        version = constraints.stamp(plan.task, candidate)
        if candidate is not chosen:
            rejected = (tuning.declined or {}).get((candidate.name, version))
            if candidate.algorithm.naive:
                rejected = "it is naive, so it is timed only if nothing else applies"
            elif tuning.obstacle and not rejected:
                rejected = f"not tuned: {tuning.obstacle}"
        return CandidateReport(candidate.name, None, plan.workspace, rejected)
    if candidate is not chosen and (
        outcome.status != "timed" or TOO_SLOW in (outcome.reason or "")
    ):
        rejected = outcome.reason
    elif not outcome.reproducible:
        note = "not reproducible: its bits differed between runs"
    elif candidate is not chosen:
        note = outcome.reason
    return CandidateReport(candidate.name, outcome.seconds, plan.workspace, rejected, note)
