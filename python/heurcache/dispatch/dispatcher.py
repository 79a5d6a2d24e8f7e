"""The cold half of a call: what the core's dispatcher does on a miss, a review or a refusal."""

from __future__ import annotations

import inspect
import logging
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .. import _core
from ..model.algorithm import GUESSES, Candidate, Definition, Plan, Runner, Task
from ..model.errors import ArgumentTypeError, Decline, NoAlgorithmError, PlanError, bad_argument
from ..model.interrupts import propagate
from ..model.problem import Problem
from ..model.report import Report
from ..model.settings import current
from ..planner import constraints, explain, pacing, staleness, tuner, watching
from ..planner.choose import Chooser, Excluded, acting_mode, next_best, ranking_of, working_node
from ..planner.constraints import Refusal
from ..planner.due import is_due, may_be_due, node_to_measure, task_to_measure
from ..planner.pins import path_of
from ..planner.sampling import check_call
from ..planner.state import CacheEntry, Phase, family_of, state_of, tuning_of, walk
from ..tuning import memory
from ..tuning.stopwatch import Stopwatch
from . import routes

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
        weakref.finalize(self, _discard, self._serial).atexit = False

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
        with memory.on_request():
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
                    _core.admit(key, CacheEntry(node))
        return entry

    def _clear(self) -> None:
        self._reset_hits()
        self._misses = self._tunings = 0
        self._fallbacks.clear()
        _discard(self._serial)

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
        key, task = self._task(arguments)
        self._notice(task.problem)
        if self._open_route(key, task):
            return self._dispatch(arguments)
        self._misses += 1
        return self._serve(key, task, arguments)

    def _review(self, entry: CacheEntry, arguments: Arguments) -> Any:
        if entry.stale or entry.phase not in (Phase.PACED, Phase.WATCHED):
            return self._serve(*self._task(arguments), arguments, _back_off(entry.interval))
        calls = entry.interval + 1
        entry.enter(entry.phase, calls)  # Other threads go on while this one measures.
        node = node_to_measure(entry.plan)
        if _is_busy(node.task, arguments):
            return self._run(entry, arguments)
        watching.poll(node.task)
        review = self._pace if entry.phase is Phase.PACED else self._watch
        return review(entry, node, arguments, calls)

    def _failed(self, entry: CacheEntry, arguments: Arguments, error: Exception) -> Any:
        if not isinstance(error, Decline):
            propagate(error)
        plan, excluded = entry.plan, Excluded()
        repeatable = self._definition.can_repeat(plan.task)
        if not isinstance(error, Decline | MemoryError):
            # A guess has raised. A check shows whether it or the input is at fault.
            self._tunings += tuner.measure(node_to_measure(plan).task, arguments)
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
                propagate(next_error)
                error = next_error.with_traceback(None)

    # The hooks of a `FunctionRoute`.

    def _sample(
        self,
        route: _core.FunctionRoute,
        arguments: Arguments,
        candidate: Candidate,
        checked: Sequence[Candidate],
        expected: float,
        routine_cost: float,
    ) -> tuple[float, Any]:
        """Serve a call by the candidate, and time it or check others against it. Return the seconds
        that the call counts for, and its result."""
        task = self._task(arguments)[1]
        sample = routes.Sample(route, task, expected)
        entry = self._entry_for(task, candidate)
        with tuner.claim(route.account, task, wait=False) as claimed:
            if entry.plan.candidate is not candidate or not claimed or tuner.in_trial():
                result = self._run(entry, arguments)
            elif checked:
                run = partial(self._run_with, entry)
                result = sample.check(arguments, candidate, run, checked, routine_cost)
            else:
                result = sample.time(candidate, lambda: self._run(entry, arguments))
        return sample.seconds, result

    def _surprised(self, route: _core.FunctionRoute, arguments: Arguments, *timing: Any) -> None:
        routes.note_surprise(route, self._task(arguments)[1], *timing)

    def _guess_failed(self, candidate: Candidate, arguments: Arguments, error: Exception) -> Any:
        return self._failed(self._entry_for(self._task(arguments)[1], candidate), arguments, error)

    def _poll(self, arguments: Arguments) -> None:
        watching.poll(self._task(arguments)[1])

    def _notice_repeat(self, arguments: Arguments) -> None:
        """Called for some new problems whose arrays are like the last one's."""
        self._notice(self._problem(self._key(arguments)))

    # Planning and running a call.

    def _open_route(self, key: _core.Key, task: Task) -> bool:
        """Give the problem's family a route if it has none. Return whether that should serve it."""
        if acting_mode(task) != "auto" or self._pin or task.settings.pins:
            return False
        # A GPU's work goes on after the call, so timing a call there would make it wait.
        found = self._family(key) if task.backend.name == "cpu" else None
        if found is None or not getattr(_core.routes.get(found[0]), "retired", True):
            return False
        if (route := routes.make_route(self, task, found[1])) is None:
            return False
        self._add_route(found[0], route)
        learnt = self._definition.needs_arguments and family_of(task)[0].map.records
        return bool(learnt) and ranking_of(task)[0] is None and not tuner.in_trial()

    def _serve(self, key: _core.Key, task: Task, arguments: Arguments, retry_after: int = 0) -> Any:
        """Plan a call, cache the plan and run it."""
        entry, phase, calls = self._entry(task), Phase.SETTLED, -1
        subject, pays = node_to_measure(entry.plan).task, False
        if acting_mode(task) in ("auto", "tune") and working_node(entry.plan).origin != "pinned":
            if task.settings.mode == "tune" and not state_of(self._definition).churning:
                self._tunings += tuner.measure(subject, arguments) if not _renews(subject) else 0
                entry = self._entry(task) if entry.stale else entry
                if is_due(subject) and not _renews(subject):
                    phase, calls = Phase.RETRYING, retry_after
            elif may_be_due(subject):
                phase, calls = Phase.PACED, _FIRST_REVIEW
                pays = not retry_after and _pays_its_family(subject)
            if phase is Phase.SETTLED and _renews(subject):
                phase, calls = Phase.PACED, _FIRST_REVIEW
            elif phase is Phase.SETTLED:
                phase, calls = _settle(entry)
            entry.unproven = _is_unproven(entry.plan)
        self._start(entry)
        entry.enter(phase, calls)
        _core.admit(key, entry)
        if not pays:
            return self._run(entry, arguments)
        self._tunings += pacing.advance_family(subject)
        seconds, result = subject.backend.time(lambda: self._run(entry, arguments), 1)
        family_of(subject)[0].pay(seconds, 1, True)
        return result

    def _pace(self, entry: CacheEntry, node: Plan, arguments: Arguments, calls: int) -> Any:
        """Run and time a call, having measured as much as the earlier calls have paid for."""
        task = node.task
        # Tune before running: the call may change its arguments.
        self._tunings += not entry.stale and pacing.advance(task, arguments)
        if entry.stale:
            return self._serve(*self._task(arguments), arguments, 1)
        seconds, result = task.backend.time(lambda: self._run(entry, arguments), 1)
        pacing.account(task, calls, seconds)
        wait = min(max(pacing.calls_until_paid(task), 0), 4 * calls, _MAX_INTERVAL)
        tuning = tuning_of(task)
        if tuning.obstacle:  # Trying again at once would meet the same obstacle.
            wait = min(2 * calls, _MAX_INTERVAL)
        entry.enter(*(Phase.PACED, int(wait)) if tuning.paused or is_due(task) else _settle(entry))
        return result

    def _watch(self, entry: CacheEntry, node: Plan, arguments: Arguments, calls: int) -> Any:
        """Run and time a call, or look again at its candidates if the earlier calls have paid."""
        task, watch = node.task, watching.watch_of(node)
        if tuner.in_trial():
            return self._run(entry, arguments)
        if watch.wants_renewal(task):
            watching.renew(task)
        if entry.stale:
            return self._serve(*self._task(arguments), arguments, 1)
        with tuner.claim(watch, task, wait=False) as claimed:
            if claimed and (candidates := watch.next_look(task)):
                stopwatch, look = Stopwatch(task.backend), None
                if not watch.live:
                    look = watch.look_on_trial_inputs(task, candidates)
                    watch.conclude(task, look, stopwatch)
                else:
                    run = partial(self._run_with, self._entry_for(entry.plan.task, watch.reference))
                    look, result = check_call(task, arguments, watch.reference, run, candidates)
                    watch.conclude(task, look, stopwatch)
                    return result
        seconds, result = task.backend.time(lambda: self._run(entry, arguments), 1)
        entry.enter(Phase.WATCHED, watch.account(calls, seconds))
        return result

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
        entry.unproven = _is_unproven(plan)
        self._start(entry)
        return entry

    def _run_with(self, entry: CacheEntry, *arguments: Any) -> Any:
        return self._run(entry, arguments)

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
        try:
            return self._failed(entry, arguments, failure)
        finally:
            del failure  # Its traceback holds this frame, and so the arguments.


def _settle(entry: CacheEntry) -> tuple[Phase, int]:
    """Return the phase of an entry that has nothing left to measure, and its countdown."""
    node = node_to_measure(entry.plan)
    if len(constraints.matching(node.task)) < 2 or tuning_of(node.task).hopeless:
        return Phase.SETTLED, -1
    return Phase.WATCHED, watching.first_interval(node)


def _renews(task: Task) -> bool:
    return tuning_of(task).renewing


def _pays_its_family(task: Task) -> bool:
    """A user's operator pays through its route, and a GPU's calls are not timed."""
    on_cpu = task.backend.name == "cpu"
    return on_cpu and not (task.problem.owner.needs_arguments or tuner.in_trial())


def _is_unproven(plan: Plan) -> bool:
    node = working_node(plan)
    return node.origin in GUESSES and not node.candidate.algorithm.builtin


def _is_busy(task: Task, arguments: Arguments) -> bool:
    return bool(task.backend.busy([value for value in arguments if _core.is_array(value)]))


def _discard(serial: int) -> None:
    _core.plans._discard(serial)
    _core.routes._discard(serial)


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
