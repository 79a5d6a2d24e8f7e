"""What a process remembers of each operator and problem, beside the cache of plans."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

from .. import _core
from ..algorithm import Candidate, Choice, Definition, Task
from ..store import Record
from ..store.record import identity_text
from .knowledge import Knowledge, uses_store

_MAX_KNOWLEDGE = 32


class Plan(_core.Plan):
    """A cached choice. Once `stale`, the next call plans again."""

    __slots__ = ("__weakref__", "cases", "choice", "interval", "stale")

    def __init__(self, choice: Choice) -> None:
        self.choice = choice
        self.stale = False
        self.interval = 0
        self.cases = [case_of(node.task) for node in walk(choice)]
        for case in self.cases:
            case.plans.add(self)

    def review_after(self, calls: int) -> None:
        """Let this many calls run without Python code; all of them, if it is negative."""
        self.interval = self.countdown = calls
        if self.stale:
            self.countdown = 0


class Case:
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

    def __init__(self) -> None:
        self.plans: weakref.WeakSet[Plan] = weakref.WeakSet()

    def invalidate(self) -> None:
        for plan in self.live_plans():
            plan.stale, plan.countdown = True, 0

    def live_plans(self) -> list[Plan]:
        while True:
            try:
                return list(self.plans)
            except RuntimeError:  # Another thread added one meanwhile.
                continue


class Memory:
    """One operator's cases, knowledge and totals."""

    def __init__(self) -> None:
        self.cases: weakref.WeakValueDictionary[Any, Case] = weakref.WeakValueDictionary()
        self.knowledge: dict[Any, Knowledge] = {}
        self.searches = 0  # Distinct problems measured, and all searches.
        self.tunings = 0
        self.used = 0.0
        self.tuned = 0.0
        self.churning = False
        self.warned: set[object] = set()
        self.failed: set[Candidate] = set()

    def invalidate(self) -> None:
        """Make every plan that involves this operator, as a sub-operator too, plan again."""
        for reference in self.cases.valuerefs():
            if case := reference():
                case.paused = None
                case.invalidate()

    def clear(self) -> None:
        self.invalidate()
        self.cases, self.knowledge = weakref.WeakValueDictionary(), {}
        self.searches, self.used, self.tuned, self.churning = 0, 0.0, 0.0, False


def memory_of(definition: Definition) -> Memory:
    memory: Memory = vars(definition).get("memory") or vars(definition).setdefault(
        "memory", Memory()
    )
    return memory


def case_of(task: Task) -> Case:
    cases = memory_of(task.problem.owner).cases
    key = task.problem.text, _circumstances(task)
    return cases.get(key) or cases.setdefault(key, Case())


def knowledge_of(task: Task) -> Knowledge:
    known, key = memory_of(task.problem.owner).knowledge, _circumstances(task)
    if (knowledge := known.get(key)) is None:
        identity = identity_text(task.backend.identity(task.settings))
        knowledge = known.setdefault(key, Knowledge(task.problem.operator, identity, task.settings))
        for oldest in list(known)[:-_MAX_KNOWLEDGE]:
            known.pop(oldest, None)
    return knowledge


def walk(choice: Choice) -> Iterator[Choice]:
    """Yield each node of a tree of choices once, though several parents may share it."""
    seen, waiting = {choice}, [choice]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += [child for child in dict.fromkeys(node.children) if child not in seen]
        seen.update(node.children)


def _circumstances(task: Task) -> tuple[Any, ...]:
    """Return all that decides a task's identity and sources, without working those out."""
    settings = task.settings
    store = settings.store if uses_store(settings) else "none"
    frozen_plan = settings.mode == "frozen" and settings.plan is not None
    return task.backend, settings.threads, settings.isa, store, settings.plan, frozen_plan
