"""Picks a candidate without measuring: pinned, else ranked, else predicted, else by heuristic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .. import _core
from ..model.algorithm import Algorithm, Candidate, Definition, Plan, Task
from ..model.errors import NoAlgorithmError, PlanError
from ..model.problem import Problem
from ..model.settings import Settings
from ..store import Record
from . import constraints, guess, pins
from .constraints import Refusal, current_outcomes
from .state import rankings_of, tuning_of

_MAX_DEPTH = 32

Excluded = frozenset[tuple[Problem, Algorithm]]


def acting_mode(task: Task) -> str:
    """Return the mode as it applies to this task."""
    settings = task.settings
    if task.empty:
        return "off"
    if settings.deterministic and settings.mode in ("auto", "tune"):
        return "heuristic"
    return settings.mode


def ranking_of(task: Task) -> tuple[Record | None, str]:
    """Return the task's record, and whether it was "measured" in this process or "stored"."""
    rankings = rankings_of(task)
    if record := tuning_of(task).record or rankings.measured(task.problem.text):
        return record, "measured"
    return rankings.stored(task.problem.text), "stored"


class Chooser:
    """One act of planning. `excluded` holds algorithms that have declined the call in hand.

    With `ranked`, rankings count even under settings that make calls ignore them.
    """

    def __init__(self, excluded: Excluded = frozenset(), *, ranked: bool = False) -> None:
        self._ranked = ranked
        self._excluded = excluded
        self._above: list[Problem] = []
        self._chosen: dict[tuple[Problem, Settings, str], Plan] = {}

    def choose(self, task: Task, pin: str = "") -> Plan:
        """Return the plan for a task, or raise NoAlgorithmError with every reason."""
        if task.settings.pins and not pin:
            inherited = dict(task.settings.pins)
            operator = task.problem.operator
            pin = inherited.get(operator + task.problem.text, inherited.get(operator, ""))
        algorithms = constraints.matching(task)
        if pin:
            return self._pinned(task, algorithms, pin)
        refusals: dict[Candidate, Refusal] = {}
        for candidate, origin in self._preferences(task, algorithms):
            if candidate not in refusals:
                try:
                    return self.admit(task, candidate, origin)
                except Refusal as refusal:
                    refusals[candidate] = refusal.detached()
        raise _NoAlgorithm(f"no algorithm can solve {task.problem}", refusals)

    def eligible(self, task: Task) -> dict[Candidate, Plan]:
        """Return a plan for every candidate that accepts the task."""
        plans = {}
        for algorithm in constraints.matching(task):
            for candidate in algorithm.candidates:
                if isinstance(verdict := self.consider(task, candidate), Plan):
                    plans[candidate] = verdict
        return plans

    def consider(self, task: Task, candidate: Candidate) -> Plan | Refusal:
        try:
            return self.admit(task, candidate, "heuristic")
        except Refusal as refusal:
            return refusal.detached()

    def admit(
        self, task: Task, candidate: Candidate, origin: str, below: Sequence[str] = ()
    ) -> Plan:
        """Check a candidate on the exact task and plan its children, or raise `Refusal`."""
        algorithm, config, limit = (
            candidate.algorithm,
            candidate.config,
            task.settings.workspace_limit,
        )
        if self._excluded and (task.problem, algorithm) in self._excluded:
            raise Refusal("it declined these values")
        if task.settings.mode != "off" and (
            reason := constraints.lacking(algorithm, task.settings)
        ):
            raise Refusal(reason)
        if reason := algorithm.refusal(task, config):
            raise Refusal(reason)
        if task.settings.mode != "off" and (reason := algorithm.disqualified(config)):
            raise Refusal(reason)
        own = algorithm.workspace(task, config)
        problems = algorithm.children(task, config)
        if below and len(below) not in (len(problems), min(len(problems), 1)):
            raise Refusal(f"it has {len(problems)} sub-operators, and the path names {len(below)}")
        children = self._children(task, own, problems, below) if problems else ()
        # Children run one after another, inside the parent.
        workspace = own + max((child.workspace for child in children), default=0)
        if limit is not None and workspace > limit:
            raise constraints.over_limit(workspace, limit)
        if algorithm.transparent and origin != "pinned":
            origin = children[0].origin if origin == "heuristic" else origin
        return Plan(task, candidate, children, workspace, origin)

    def _children(
        self, task: Task, own: int, problems: Sequence[Problem], below: Sequence[str]
    ) -> tuple[Plan, ...]:
        limit, settings = task.settings.workspace_limit, task.settings
        if settings.pins or (limit and own):
            remaining = None if limit is None else max(limit - own, 0)
            settings = settings.replace(workspace_limit=remaining, pins=())
        self._above.append(task.problem)
        try:
            children, needs = [], []
            for place, problem in enumerate(problems):
                try:
                    pin = below[place % len(below)] if below else ""
                    children.append(self._child(problem, settings, pin))
                except _NoAlgorithm as error:
                    if error.needs is None:
                        raise Refusal(str(error)) from None
                    needs.append(error.needs)
            if needs and limit is not None:
                raise constraints.over_limit(own + max(needs), limit)
            return tuple(children)
        finally:
            self._above.pop()

    def _child(self, problem: Problem, settings: Settings, pin: str) -> Plan:
        if problem in self._above:
            cycle = [*self._above[self._above.index(problem) :], problem]
            raise PlanError(f"sub-operators form a cycle: {' -> '.join(p.operator for p in cycle)}")
        if len(self._above) > _MAX_DEPTH:
            raise PlanError(
                f"{problem.operator}: sub-operators nest more than {_MAX_DEPTH} deep, as in a cycle"
            )
        if problem.key is not None and not (pin or self._excluded or self._ranked):
            entry = _core.plans.get(problem.key.under(settings))
            if entry is not None and not entry.stale:
                return entry.plan  # type: ignore[no-any-return]
        key = problem, settings, pin
        if key not in self._chosen:
            self._chosen[key] = self.choose(problem.owner.analyse(problem, settings), pin)
        return self._chosen[key]

    def _pinned(self, task: Task, algorithms: Sequence[Algorithm], pin: str) -> Plan:
        definition: Definition = task.problem.owner
        name, below = pins.split(pin)
        namesakes = definition.kernels.named(name.partition("[")[0])
        algorithm = max(namesakes, key=algorithms.__contains__, default=None)
        candidates = [c for c in getattr(algorithm, "candidates", ()) if c.name == name]
        if algorithm is not None and (not candidates or algorithm.builtin) and "[" not in name:
            # The bare name stands for the best of its space, if no one point of it is so named.
            preferred = [c for c, _ in self._preferences(task, [algorithm])]
            candidates = list(dict.fromkeys([*candidates, *preferred, *algorithm.candidates]))
        if algorithm is None or not candidates:
            listed = algorithm.candidates if algorithm else definition.kernels.keys
            known = list(dict.fromkeys(each.name for each in listed))
            raise _NoAlgorithm(f"{definition.name} has no algorithm {name!r}; it has {known}", {})
        refusals = {}
        for candidate in candidates:
            try:
                if algorithm not in algorithms:
                    raise Refusal(constraints.mismatch(task, algorithm))
                return self.admit(task, candidate, "pinned", below)
            except Refusal as refusal:
                refusals[candidate] = refusal.detached()
        raise _NoAlgorithm(f"{pin!r} cannot solve {task.problem}", refusals)

    def _preferences(
        self, task: Task, algorithms: Sequence[Algorithm]
    ) -> Iterator[tuple[Candidate, str]]:
        """Yield candidates, best first. Later sources are read only if the earlier are refused."""
        definition: Definition = task.problem.owner
        mode = acting_mode(task)
        if mode == "off":
            algorithms = [a for a in algorithms if a.name == definition.reference]
        if mode == "off" or (len(algorithms) == 1 and algorithms[0].transparent):
            yield from ((c, "heuristic") for a in algorithms for c in a.candidates)
            return
        if self._ranked:
            yield from _learnt(task, algorithms)
        stand_in = definition.without_batch(task) if task.settings.batch_invariant else task
        if mode == "heuristic" or stand_in is None:
            ordered = constraints.by_heuristic(stand_in or task, algorithms)
            first = filter(None, [guess.suggestion(task, algorithms)])
            fixed = (c for c in (*first, *ordered) if not guess.has_failed_here(task, c))
            yield from ((candidate, "heuristic") for candidate in fixed)
            yield from ((c, "heuristic") for c in ordered if c.name == definition.reference)
        else:
            yield from _learnt(stand_in, algorithms)


def _learnt(task: Task, algorithms: Sequence[Algorithm]) -> Iterator[tuple[Candidate, str]]:
    record, origin = ranking_of(task)
    for candidate, outcome in current_outcomes(task, record, algorithms).items():
        usable = outcome.passed and (outcome.reproducible or not task.settings.reproducible)
        if usable and not guess.is_withdrawn(task, candidate):
            yield candidate, origin
    yield from guess.guesses(task, algorithms)


def next_best(plan: Plan, excluded: Excluded) -> tuple[Plan, Excluded]:
    """Return what serves a call that `plan` has declined, and all that have declined it."""
    culprit = working_node(plan)
    excluded |= {(culprit.task.problem, culprit.candidate.algorithm)}
    task = plan.task
    if task.settings.pins:
        task = task.problem.owner.analyse(task.problem, task.settings.replace(pins=()))
    return Chooser(excluded).choose(task), excluded


def working_node(plan: Plan) -> Plan:
    """Return the node that does the work, below those that only forward."""
    while plan.candidate.algorithm.transparent:
        plan = plan.children[0]
    return plan


class _NoAlgorithm(NoAlgorithmError):
    """Carries the smallest workspace limit that would have helped, for a parent's refusal."""

    def __init__(self, message: str, refusals: dict[Candidate, Refusal] | None = None) -> None:
        refusals = refusals or {}
        reasons: dict[tuple[str, str], str] = {}
        for candidate, refusal in refusals.items():
            reasons.setdefault((candidate.algorithm.name, str(refusal)), candidate.name)
        lines = [f"\n  {name}: {reason}" for (_, reason), name in reasons.items()]
        super().__init__(message + "".join(lines))
        self.needs = min((r.needs for r in refusals.values() if r.needs is not None), default=None)
