"""What a process remembers of each operator and problem, beside the cache of plans."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from .. import _core
from ..model.algorithm import Candidate, Definition, Plan, Task
from ..model.weak import listed
from ..store import Record
from ..store.record import identity_text
from .family import Family
from .rankings import RankingIndex, uses_store

_MAX_INDEXES = 32


class Phase(enum.Enum):
    """What a cached problem's next review will do."""

    # There is no rival, or the mode forbids measuring. There is no review.
    SETTLED = enum.auto()
    # Under mode="auto": count the time of its calls, and measure as far as that pays for.
    PACED = enum.auto()
    # Under mode="tune": the last call's values allowed no measurement, so try with new ones.
    RETRYING = enum.auto()
    # It is measured, but timings and values change: time it, check it and retry its rivals.
    WATCHED = enum.auto()


class CacheEntry(_core.CacheEntry):
    """A cached plan. Once it is `stale`, the next call plans again, whatever its phase."""

    __slots__ = ("__weakref__", "interval", "phase", "plan", "stale", "tunings")

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.stale = False
        self.phase = Phase.SETTLED
        self.interval = 0
        self.tunings = [tuning_of(node.task) for node in walk(plan)]
        for tuning in self.tunings:
            tuning.entries.add(self)

    def enter(self, phase: Phase, calls: int = -1) -> None:
        """Let this many calls run without Python code before the next review."""
        self.phase = phase
        self.interval = self.countdown = calls
        if self.stale:
            self.countdown = 0


class TuningState:
    """One problem on one device, whatever the constraints. It lives as long as a plan uses it."""

    # This process's own ranking, and why it has none.
    record: Record | None = None
    obstacle: str | None = None
    hopeless = False

    # Candidates that declined the values of a trial: (name, version) -> the reason.
    declined: dict[tuple[str, str], str] | None = None
    declines = 0

    # For mode="auto": the seconds of one call, of all calls and of tuning, and a paused search.
    typical = 0.0
    used = 0.0
    tuned = 0.0
    paused: Any = None

    # What watching has seen, the candidates that it wants searched again, and how often it has.
    watch: Any = None
    renewing: frozenset[Candidate] = frozenset()
    renewals = 0

    def __init__(self) -> None:
        self.entries: weakref.WeakSet[CacheEntry] = weakref.WeakSet()

    def invalidate(self) -> None:
        for entry in self.live_entries():
            entry.stale, entry.countdown = True, 0

    def live_entries(self) -> list[CacheEntry]:
        return listed(self.entries)


class OperatorState:
    """One operator's problems, rankings and totals."""

    def __init__(self) -> None:
        self.problems: weakref.WeakValueDictionary[Any, TuningState] = weakref.WeakValueDictionary()
        self.rankings: dict[Any, RankingIndex] = {}
        self.searches = 0  # Distinct problems measured, and all searches.
        self.tunings = 0
        self.used = 0.0
        self.tuned = 0.0
        self.churning = False
        self.warned: set[object] = set()
        self.failed: set[tuple[Candidate, str]] = set()  # With the family in which each did.
        self.routes: weakref.WeakSet[_core.Route] = weakref.WeakSet()

    def invalidate(self) -> None:
        """Make every plan that involves this operator, as a sub-operator too, plan again."""
        self.retire_routes()
        for rankings in list(self.rankings.values()):
            rankings.refresh()  # A new algorithm may be one that the plan file knows.
        for reference in self.problems.valuerefs():
            if tuning := reference():
                tuning.paused = None
                tuning.invalidate()

    def retire_routes(self, family: Family | None = None) -> None:
        for route in listed(self.routes):
            route.retired = route.retired or family in (None, route.account)

    def clear(self) -> None:
        self.invalidate()
        self.problems, self.rankings = weakref.WeakValueDictionary(), {}
        self.searches, self.used, self.tuned, self.churning = 0, 0.0, 0.0, False


def state_of(definition: Definition) -> OperatorState:
    state: OperatorState = vars(definition).get("state") or vars(definition).setdefault(
        "state", OperatorState()
    )
    return state


def tuning_of(task: Task) -> TuningState:
    problems = state_of(task.problem.owner).problems
    key = task.problem.text, identity_key(task)
    return problems.get(key) or problems.setdefault(key, TuningState())


def rankings_of(task: Task) -> RankingIndex:
    known, key = state_of(task.problem.owner).rankings, identity_key(task)
    if (rankings := known.get(key)) is None:
        identity = identity_text(task.backend.identity(task.settings))
        rankings = known.setdefault(key, RankingIndex(task, identity))
        for oldest in list(known)[:-_MAX_INDEXES]:
            known.pop(oldest, None)
    return rankings


def family_of(task: Task) -> tuple[Family, Sequence[float]]:
    """Return the task's family and its sizes."""
    name, sizes = task.problem.owner.features(task)
    return rankings_of(task).family(name, sizes), sizes


def walk(plan: Plan) -> Iterator[Plan]:
    """Yield each node of a tree of plans once, though several parents may share it."""
    seen, waiting = {plan}, [plan]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += [child for child in dict.fromkeys(node.children) if child not in seen]
        seen.update(node.children)


def identity_key(task: Task) -> tuple[Any, ...]:
    """Return all that decides a task's identity and sources, without working those out."""
    settings = task.settings
    store = settings.store if uses_store(settings) else "none"
    hinted = task.problem.owner.hints is not None and settings.mode not in ("heuristic", "off")
    frozen_plan = settings.mode == "frozen" and settings.plan is not None
    return task.backend, settings.threads, settings.isa, store, settings.plan, frozen_plan, hinted
