"""Plans a call, starts its runner, and falls back when that declines or fails."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Mapping
from typing import Any

from .. import _core
from ..model.algorithm import GUESSES, Candidate, Definition, Plan, Runner, Task
from ..model.errors import ArgumentTypeError, Decline, NoAlgorithmError, PlanError
from ..model.interrupts import propagate
from ..model.problem import Problem
from ..model.settings import current
from ..planner import staleness, tuner
from ..planner.choose import Chooser, Excluded, acting_mode, next_best, working_node
from ..planner.constraints import Refusal
from ..planner.due import node_to_measure
from ..planner.guess import searches_used_up
from ..planner.pins import path_of
from ..planner.state import CacheEntry, walk

_log = logging.getLogger("heurcache")

Arguments = tuple[Any, ...]


class Server(_core.Dispatcher):
    _pin = ""

    def __init__(
        self, definition: Definition, signature: inspect.Signature, modes: Mapping[str, Any]
    ) -> None:
        written = definition.outputs if definition.needs_arguments else ()
        super().__init__(definition.name, signature, modes, definition.counting, written)
        self._definition = definition
        self._title = definition.name  # Its name in errors.
        self._signature = signature
        self._names = tuple(signature.parameters)
        self._modes = modes
        self._misses = 0
        self._tunings = 0
        self._fallbacks: dict[tuple[Plan, Excluded], tuple[Plan, Excluded, Runner]] = {}

    def _problem(self, key: _core.Key) -> Problem:
        values = dict(zip(self._names, key.values(), strict=True))
        return Problem(self._definition.name, values, self._definition, key, key.overlaps)

    def _runner(self, plan: Plan) -> Runner:
        return plan.runner

    def _may_be_missing(self, task: Task) -> bool:
        """Return whether a frozen process may guess this task even though `on_miss` is "error"."""
        return False

    def _notice(self, problem: Problem) -> None:
        """Called with each problem that misses the cache."""

    def _task(self, arguments: Arguments) -> tuple[_core.Key, Task]:
        settings, key = current(), self._key(arguments)
        self._definition.notice_arguments(arguments)
        return key.under(settings), self._definition.analyse(self._problem(key), settings)

    def _entry(self, task: Task) -> CacheEntry:
        """Return an entry that has yet to be started, and cache its children's on their own."""
        entry = CacheEntry(Chooser().choose(task, self._pin))
        for node in walk(entry.plan):
            key = node.task.problem.key
            if node is not entry.plan and key is not None and node.origin != "pinned":
                key = key.under(node.task.settings)
                if getattr(_core.plans.get(key), "stale", True):
                    _core.admit(key, CacheEntry(node))
        return entry

    def _entry_for(self, task: Task, candidate: Candidate) -> CacheEntry:
        """Return a started entry, outside the cache, that runs this candidate if it can."""
        try:
            if candidate.algorithm in task.problem.owner.kernels.keys:
                plan = Chooser().admit(task, candidate, "predicted")
            else:  # It is a candidate of the operator that this one forwards to.
                plan = Chooser().choose(task, f"{self._definition.reference}/{candidate.name}")
        except (Refusal, NoAlgorithmError):
            plan = Chooser().choose(task)
        entry = CacheEntry(plan)
        entry.unproven = is_unproven(plan)
        self._start(entry)
        return entry

    def _start(self, entry: CacheEntry) -> None:
        plan, settings = entry.plan, entry.plan.task.settings
        if settings.mode == "frozen" and settings.plan is not None:
            staleness.warn_if_stale(plan, settings.plan)
        strict = settings.on_miss == "error" and acting_mode(plan.task) == "frozen"
        if strict and plan.origin in GUESSES and not self._may_be_missing(plan.task):
            raise PlanError(
                f"{plan.task.problem} is not in {settings.plan or 'the store'}, and on_miss is"
                " 'error'; record it and tune it, or set on_miss='predict'"
            )
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("%s: chose %s (%s)", plan.task.problem, path_of(plan), plan.origin)
        runner = self._runner(plan)
        if settings.record is not None:
            from .recorder import recorded

            runner = recorded(runner, plan.task)
        entry.start(runner)

    def _run(self, entry: CacheEntry, arguments: Arguments) -> Any:
        try:
            return entry.runner(*arguments)
        except Exception as error:
            if not isinstance(error, Decline | MemoryError) and not entry.unproven:
                raise
            failure = error
        try:
            return self._failed(entry, arguments, failure)
        finally:
            del failure  # Its traceback holds this frame, and so the arguments.

    # The core's hooks.

    def _bind(self, args: Arguments, kwargs: dict[str, Any]) -> Arguments:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            expected = ", ".join(self._names)
            raise ArgumentTypeError(f"{self._title}({expected}): {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _coerce(self, name: str, value: Any) -> Any:
        return self._definition.coerce(name, value)

    def _failed(self, entry: CacheEntry, arguments: Arguments, error: Exception) -> Any:
        if not isinstance(error, Decline):
            propagate(error)
        plan, excluded = entry.plan, Excluded()
        if not isinstance(error, Decline | MemoryError):
            # A guess has raised. A check shows whether it or the input is at fault.
            task = node_to_measure(plan).task
            self._tunings += tuner.measure(task, arguments, everything=searches_used_up(task))
            if not (entry.stale and self._definition.can_repeat(plan.task)):
                raise error
            return self._plan_call(arguments)
        while True:
            if not isinstance(error, Decline) and not self._definition.can_repeat(plan.task):
                raise error
            _log.debug("%s: %s declined: %s", plan.task.problem, path_of(plan), error)
            step = plan, excluded
            if (fallback := self._fallbacks.get(step)) is None:
                try:
                    plan, excluded = next_best(plan, excluded)
                except NoAlgorithmError:
                    raise error from None
                if len(self._fallbacks) >= 16:
                    self._fallbacks.clear()
                fallback = self._fallbacks[step] = plan, excluded, self._runner(plan)
            plan, excluded, runner = fallback
            try:
                return runner(*arguments)
            except (Decline, MemoryError) as next_error:
                propagate(next_error)
                error = next_error.with_traceback(None)

    def _plan_call(self, arguments: Arguments) -> Any:
        raise NotImplementedError


def is_unproven(plan: Plan) -> bool:
    node = working_node(plan)
    return node.origin in GUESSES and not node.candidate.algorithm.builtin
