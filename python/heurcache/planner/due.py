"""What is left to measure of a task."""

from __future__ import annotations

from ..model.algorithm import GUESSES, Candidate, Plan, Task
from ..store import Outcome
from ..tuning.search import OUT_OF_TIME
from . import constraints
from .choose import Chooser, ranking_of
from .constraints import current_outcomes
from .guess import is_withdrawn, searches_used_up
from .state import tuning_of, walk

# An algorithm that declines a trial's values is offered this many calls' values, ever more rarely.
_MAX_DECLINES = 8

LEASED = "another host is measuring it"


def task_to_measure(task: Task) -> Task:
    """Return the task whose measurement decides this one: its child's, if it only forwards."""
    if not _only_forwards(task):
        return task
    (problem,) = constraints.matching(task)[0].children(task, {})
    return task_to_measure(problem.owner.analyse(problem, task.settings))


def node_to_measure(plan: Plan) -> Plan:
    """Return the node of `task_to_measure`, from a plan that has analysed the child already."""
    while plan.candidate.algorithm.transparent and _only_forwards(plan.task):
        plan = plan.children[0]
    return plan


def _only_forwards(task: Task) -> bool:
    algorithms = constraints.matching(task)
    return not task.empty and len(algorithms) == 1 and algorithms[0].transparent


def is_due(task: Task) -> bool:
    """Return whether calls may still lead to measuring this task."""
    if task.empty or tuning_of(task).hopeless or searches_used_up(task):
        return False
    unmeasured, incumbent = unmeasured_candidates(task, everything=False)
    if incumbent:
        _drop_guesses(task)
    alone = [candidate.name for candidate in unmeasured] == [task.problem.owner.reference]
    return bool(unmeasured) and not (alone and task.settings.mode == "auto")


def may_be_due(task: Task) -> bool:
    """Return what `is_due` does, but True where rivals have no ranking, which is quick to see."""
    has_rivals = len(constraints.matching(task)) > 1
    return (has_rivals and ranking_of(task)[0] is None) or is_due(task)


def pending(task: Task) -> list[Candidate]:
    """Return the candidates that accept the task and have no current outcome."""
    return list(unmeasured_candidates(task, everything=False)[0])


def _drop_guesses(task: Task) -> None:
    """Make plans that were guessed take up a ranking that another process has stored since."""
    tuning = tuning_of(task)
    if tuning.obstacle == LEASED:
        tuning.obstacle = None
    for entry in tuning.live_entries():
        for node in walk(entry.plan):
            same = node.task.settings is task.settings and node.task.problem == task.problem
            if same and node.origin in GUESSES:
                entry.stale, entry.countdown = True, 0


def unmeasured_candidates(
    task: Task, everything: bool
) -> tuple[dict[Candidate, Plan], tuple[Candidate, Outcome] | None]:
    """Return the candidates to measure, and the best of those already ranked."""
    chooser, algorithms = Chooser(), constraints.matching(task)
    tuning, record = tuning_of(task), ranking_of(task)[0]
    outcomes = current_outcomes(task, record, algorithms)
    # Generated values would be declined again.
    retry = task.problem.owner.needs_arguments and tuning.declines < _MAX_DECLINES
    declined = {} if retry else tuning.declined or {}
    more_time = record is not None and record.spent < task.settings.budget

    def accepted(candidate: Candidate) -> Plan | None:
        verdict = chooser.consider(task, candidate)
        return verdict if isinstance(verdict, Plan) else None

    timed = (
        pair for pair in outcomes.items() if pair[1].passed and not is_withdrawn(task, pair[0])
    )
    incumbent = next((pair for pair in timed if accepted(pair[0])), None)

    def is_known(candidate: Candidate) -> bool:
        if outcome := outcomes.get(candidate):
            resumed = more_time and outcome.reason == OUT_OF_TIME
            return outcome.status != "skipped" or not (incumbent is None or resumed)
        who = candidate.name, constraints.stamp(task, candidate)
        return who in declined or (task.settings.mode == "auto" and is_withdrawn(task, candidate))

    unmeasured = {
        candidate: plan
        for algorithm in algorithms
        for candidate in algorithm.candidates
        if (everything or candidate in tuning.renewing or not is_known(candidate))
        if (plan := accepted(candidate))
    }
    others = [*unmeasured, incumbent[0]] if incumbent else unmeasured
    if not all(candidate.algorithm.naive for candidate in others):
        unmeasured = {c: plan for c, plan in unmeasured.items() if not c.algorithm.naive}
    return unmeasured, incumbent
