"""What is left to measure of a task."""

from __future__ import annotations

from ..algorithm import GUESSES, Candidate, Choice, Task
from ..store import Outcome
from ..tuning.search import OUT_OF_TIME
from . import constraints
from .choose import Chooser, current_outcomes, ranking_of, searches_used_up
from .memory import case_of, walk

# An algorithm that declines a trial's values is offered this many calls' values, ever more rarely.
_MAX_DECLINES = 8

LEASED = "another host is measuring it"


def subject_of(task: Task) -> Task:
    """Return the task whose measurement decides this one: its child's, if it only forwards."""
    if not _only_forwards(task):
        return task
    (problem,) = constraints.matching(task)[0].children(task, {})
    return subject_of(problem.owner.analyse(problem, task.settings))


def subject_in(choice: Choice) -> Task:
    """Return what `subject_of` does, from a choice that has analysed the child already."""
    while choice.candidate.algorithm.transparent and _only_forwards(choice.task):
        choice = choice.children[0]
    return choice.task  # type: ignore[no-any-return]


def _only_forwards(task: Task) -> bool:
    algorithms = constraints.matching(task)
    return not task.empty and len(algorithms) == 1 and algorithms[0].transparent


def is_due(task: Task) -> bool:
    """Return whether calls may still lead to measuring this task."""
    if task.empty or case_of(task).hopeless or searches_used_up(task):
        return False
    unmeasured, incumbent = field_of(task, everything=False)
    if incumbent:
        _drop_guesses(task)
    alone = [candidate.name for candidate in unmeasured] == [task.problem.owner.reference]
    return bool(unmeasured) and not (alone and task.settings.mode == "auto")


def pending(task: Task) -> list[Candidate]:
    """Return the candidates that accept the task and have no current outcome."""
    return list(field_of(task, everything=False)[0])


def _drop_guesses(task: Task) -> None:
    """Make plans that were guessed take up a ranking that another process has stored since."""
    case = case_of(task)
    if case.obstacle == LEASED:
        case.obstacle = None
    for plan in case.live_plans():
        for node in walk(plan.choice):
            same = node.task.settings is task.settings and node.task.problem == task.problem
            if same and node.origin in GUESSES:
                plan.stale, plan.countdown = True, 0


def field_of(
    task: Task, everything: bool
) -> tuple[dict[Candidate, Choice], tuple[Candidate, Outcome] | None]:
    """Return the candidates to measure, and the best of those already ranked."""
    chooser, algorithms = Chooser(), constraints.matching(task)
    case, record = case_of(task), ranking_of(task)[0]
    outcomes = current_outcomes(task, record, algorithms)
    retry = task.problem.owner.needs_arguments and case.declines < _MAX_DECLINES
    declined = {} if retry else case.declined or {}
    more_time = record is not None and record.spent < task.settings.budget

    def accepted(candidate: Candidate) -> Choice | None:
        verdict = chooser.consider(task, candidate)
        return verdict if isinstance(verdict, Choice) else None

    timed = (pair for pair in outcomes.items() if pair[1].status == "timed")
    incumbent = next((pair for pair in timed if accepted(pair[0])), None)

    def is_known(candidate: Candidate) -> bool:
        if outcome := outcomes.get(candidate):
            resumed = more_time and outcome.reason == OUT_OF_TIME
            return outcome.status != "skipped" or not (incumbent is None or resumed)
        return (candidate.name, constraints.stamp(task, candidate)) in declined

    field = {
        candidate: choice
        for algorithm in algorithms
        for candidate in algorithm.candidates
        if (everything or not is_known(candidate)) and (choice := accepted(candidate))
    }
    others = [*field, incumbent[0]] if incumbent else field
    if not all(candidate.algorithm.naive for candidate in others):
        field = {c: choice for c, choice in field.items() if not c.algorithm.naive}
    return field, incumbent
