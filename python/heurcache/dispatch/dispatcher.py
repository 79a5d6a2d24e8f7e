"""The cold half of a call: what the core's dispatcher does on a miss, a review or a refusal."""

from __future__ import annotations

import inspect
import logging
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .. import _core
from ..model.algorithm import GUESSES, Definition, Plan, Runner, Task
from ..model.errors import ArgumentTypeError, Decline, NoAlgorithmError, PlanError, bad_argument
from ..model.interrupts import propagate
from ..model.problem import Problem
from ..model.report import Report
from ..model.settings import current
from ..planner import explain, pacing, staleness, tuner
from ..planner.choose import Chooser, Excluded, acting_mode, next_best, working_node
from ..planner.due import is_due, may_be_due, task_to_measure, task_to_measure_in
from ..planner.pins import path_of
from ..planner.state import CacheEntry, Phase, state_of, tuning_of, walk

_log = logging.getLogger("heurcache")

# No problem repays its tuning in fewer calls than this, so the first ones are not even timed.
_FIRST_REVIEW = 8
_MAX_INTERVAL = 1 << 24
_LONGEST_BACK_OFF = 1024

Arguments = tuple[Any, ...]

# Every live dispatcher, by its serial.
everyone: weakref.WeakValueDictionary[int, Dispatcher] = weakref.WeakValueDictionary()


class Dispatcher(_core.Dispatcher):
    """A callable with its own entries in the plan cache.

    One with a `parent` poses that operator's problems, and is cleared with it.
    """

    _pin = ""
    _title: str

    def __init__(
        self,
        definition: Definition,
        signature: inspect.Signature,
        modes: Mapping[str, Any],
        parent: Dispatcher | None = None,
    ) -> None:
        super().__init__(definition.name, signature, modes, definition.counting)
        self._definition = definition
        self._title = parent._title if parent else definition.name  # Its name in errors.
        self._signature = signature
        self._names = tuple(signature.parameters)
        self._modes = modes
        self._misses = 0
        self._tunings = 0
        self._pinned: dict[str, Dispatcher] = {}
        self._fallbacks: dict[tuple[Plan, Excluded], tuple[Plan, Excluded, Runner]] = {}
        everyone[self._serial] = self
        weakref.finalize(self, _core.plans._discard, self._serial).atexit = False

    def algorithms(self, /, *args: Any, **kwargs: Any) -> list[str]:
        """Return the names of the algorithms that accept this problem under these settings."""
        task = self._task(self._arguments(args, kwargs))[1]
        return [candidate.name for candidate in Chooser().eligible(task)]

    def using(self, name: str) -> Callable[..., Any]:
        """Return a callable that runs this algorithm, or raises NoAlgorithmError with the reason.

        A path such as `"default/winograd_f4"` pins the sub-operator too.
        """
        if not isinstance(name, str) or not name.strip():
            allowed, wrong_type = "an algorithm's name", not isinstance(name, str)
            raise bad_argument(self._definition.name, "name", name, allowed, wrong_type=wrong_type)
        return self._pinned.get(name) or self._pinned.setdefault(name, _Pinned(self, name))

    def tune(self, /, *args: Any, **kwargs: Any) -> Report:
        """Measure every algorithm on this problem now. The arguments are left untouched."""
        arguments = self._arguments(args, kwargs)
        key, task = self._task(arguments)
        plan = self._tune(task, arguments)
        _core.plans.put(key, self._entry(task))
        return explain.report(plan, just_measured=True)

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """Report what would serve this call, and why, without measuring."""
        key, task = self._task(self._arguments(args, kwargs))
        entry = _core.plans.get(key)
        fresh = entry is not None and not entry.stale
        return explain.report(entry.plan if fresh else Chooser().choose(task, self._pin))

    def _problem(self, key: _core.Key) -> Problem:
        values = dict(zip(self._names, key.values(), strict=True))
        return Problem(self._definition.name, values, self._definition, key)

    def _runner(self, plan: Plan) -> Runner:
        return plan.runner

    def _notice(self, problem: Problem) -> None:
        """Called with each problem that misses the cache."""

    def _task(self, arguments: Arguments) -> tuple[_core.Key, Task]:
        settings, key = current(), self._key(arguments)
        return key.under(settings), self._definition.analyse(self._problem(key), settings)

    def _tune(self, task: Task, arguments: Arguments | None) -> Plan:
        """Measure a task whatever the mode, and return the winner."""
        settings = task.settings
        if settings.mode not in ("auto", "tune") or settings.deterministic:
            # Where calls would not use the result, it stays out of the store and out of their way.
            store = settings.store if settings.mode in ("auto", "tune") else "none"
            settings = settings.replace(mode="tune", store=store, plan=None)
            task = self._definition.analyse(task.problem, settings)
        subject = task_to_measure(task)
        self._last_tuned = tuning_of(subject)  # No plan may hold it yet, and the report needs it.
        self._tunings += tuner.measure(subject, arguments, everything=True)
        return Chooser(ranked=True).choose(task)

    def _entry(self, task: Task) -> CacheEntry:
        """Return an entry that has yet to be started, and cache its children's on their own."""
        entry = CacheEntry(Chooser().choose(task, self._pin))
        for node in walk(entry.plan):
            key = node.task.problem.key
            if node is not entry.plan and key is not None and node.origin != "pinned":
                key = key.under(node.task.settings)
                if getattr(_core.plans.get(key), "stale", True):
                    _core.plans.put(key, CacheEntry(node))
        return entry

    def _clear(self) -> None:
        self._reset_hits()
        self._misses = self._tunings = 0
        self._fallbacks.clear()
        _core.plans._discard(self._serial)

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

    def _miss(self, arguments: Arguments) -> Any:
        self._misses += 1
        key, task = self._task(arguments)
        self._notice(task.problem)
        return self._serve(key, task, arguments)

    def _review(self, entry: CacheEntry, arguments: Arguments) -> Any:
        if entry.phase is Phase.PACED and not entry.stale:
            return self._pace(entry, arguments)
        return self._serve(*self._task(arguments), arguments, _back_off(entry.interval))

    def _failed(self, entry: CacheEntry, arguments: Arguments, error: Exception) -> Any:
        if not isinstance(error, Decline):
            propagate(error)
        plan, excluded = entry.plan, Excluded()
        repeatable = self._definition.can_repeat(plan.task)
        if not isinstance(error, Decline | MemoryError):
            # A guess has raised. A check shows whether it or the input is at fault.
            self._tunings += tuner.measure(task_to_measure_in(plan), arguments)
            if not (entry.stale and repeatable):
                raise error
            return self._serve(*self._task(arguments), arguments)
        while True:
            if not isinstance(error, Decline) and not repeatable:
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
                error = next_error

    # Planning and running a call.

    def _serve(self, key: _core.Key, task: Task, arguments: Arguments, retry_after: int = 0) -> Any:
        """Plan a call, cache the plan and run it."""
        entry, phase, calls = self._entry(task), Phase.SETTLED, -1
        if acting_mode(task) in ("auto", "tune") and working_node(entry.plan).origin != "pinned":
            subject = task_to_measure_in(entry.plan)
            if task.settings.mode == "tune" and not state_of(self._definition).churning:
                self._tunings += tuner.measure(subject, arguments)
                entry = self._entry(task) if entry.stale else entry
                if is_due(subject):
                    phase, calls = Phase.RETRYING, retry_after
            elif may_be_due(subject):
                phase, calls = Phase.PACED, _FIRST_REVIEW
            node = working_node(entry.plan)
            entry.unproven = node.origin in GUESSES and not node.candidate.algorithm.builtin
        self._start(entry)
        entry.enter(phase, calls)
        _core.plans.put(key, entry)
        return self._run(entry, arguments)

    def _pace(self, entry: CacheEntry, arguments: Arguments) -> Any:
        """Run and time a call, having measured as much as the earlier calls have paid for."""
        calls = entry.interval + 1
        entry.enter(Phase.PACED, calls)  # Other threads go on while this one measures.
        task = task_to_measure_in(entry.plan)
        if task.backend.busy([value for value in arguments if _core.is_array(value)]):
            return self._run(entry, arguments)
        # Tune before running: the call may change its arguments.
        self._tunings += pacing.advance(task, arguments)
        if entry.stale:
            return self._serve(*self._task(arguments), arguments)
        seconds, result = task.backend.time(lambda: self._run(entry, arguments), 1)
        pacing.account(task, calls, seconds)
        wait = min(max(pacing.calls_until_paid(task), 0), 4 * calls, _MAX_INTERVAL)
        tuning = tuning_of(task)
        if tuning.obstacle:  # Trying again at once would meet the same obstacle.
            wait = min(2 * calls, _MAX_INTERVAL)
        if tuning.paused or is_due(task):
            entry.enter(Phase.PACED, int(wait))
        else:
            entry.enter(Phase.SETTLED)
        return result

    def _start(self, entry: CacheEntry) -> None:
        plan, settings = entry.plan, entry.plan.task.settings
        if settings.mode == "frozen" and settings.plan is not None:
            staleness.warn_if_stale(plan, settings.plan)
        guessed = plan.origin in GUESSES
        if guessed and settings.on_miss == "error" and acting_mode(plan.task) == "frozen":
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
        return self._failed(entry, arguments, failure)


def _back_off(waited: int) -> int:
    """Return the calls to wait before the next try: about twice as many as before the last."""
    return min(2 * max(waited, 0), _LONGEST_BACK_OFF) + 1


class _Pinned(Dispatcher):
    """What `using` returns."""

    def __init__(self, parent: Dispatcher, pin: str) -> None:
        super().__init__(parent._definition, parent._signature, parent._modes, parent)
        self._owner = parent
        self._pin = pin

    def _problem(self, key: _core.Key) -> Problem:
        return self._owner._problem(key)

    def _runner(self, plan: Plan) -> Runner:
        return self._owner._runner(plan)

    def _coerce(self, name: str, value: Any) -> Any:
        return self._owner._coerce(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._owner.using, (self._pin,)

    def __repr__(self) -> str:
        return f"{self._owner!r}.using({self._pin!r})"
