"""Decides, as calls come in, when one of them also measures.

A problem's entry goes through the phases of `planner.state.Phase`. Problems that have no entry are
served by their family's route, which calls back here for the samples that it wants.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _core
from ..model.algorithm import Candidate, Plan, Task, Untunable
from ..model.errors import Decline
from ..model.interrupts import propagate
from ..planner import constraints, pacing, tuner, watching
from ..planner.choose import acting_mode, ranking_of, working_node
from ..planner.due import is_due, may_be_due, node_to_measure
from ..planner.sampling import Look, check_call, look_aside, withdraw_failures
from ..planner.state import CacheEntry, Phase, family_of, state_of, tuning_of
from ..tuning.stopwatch import Stopwatch
from . import routes
from .serving import Arguments, Server, is_unproven

# No problem repays its tuning in fewer calls than this, so the first ones are not even timed.
_FIRST_REVIEW = 8
_MAX_INTERVAL = 1 << 24
_LONGEST_BACK_OFF = 1024


class Learner(Server):
    # The core's hooks.

    def _miss(self, arguments: Arguments) -> Any:
        self._misses += 1
        return self._plan_call(arguments)

    def _plan_call(self, arguments: Arguments) -> Any:
        key, task = self._task(arguments)
        self._notice(task.problem)
        if self._open_route(key, task):
            return self._dispatch(arguments)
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
        plan = entry.plan
        if isinstance(error, Decline | MemoryError) or not _is_users_winner(plan):
            return super()._failed(entry, arguments, error)
        propagate(error)
        if tuner.in_trial():  # A recursive operator would be checked again at every level.
            raise error
        at_fault = withdraw_failures(plan.task, look_aside(plan.task, arguments, [plan.candidate]))
        if not (at_fault and self._definition.can_repeat(plan.task)):
            raise error
        return self._plan_call(arguments)

    # The hooks of a `FunctionRoute`.

    def _sample(
        self,
        route: _core.FunctionRoute,
        arguments: Arguments,
        candidate: Candidate,
        checked: Sequence[Candidate],
        expected: float,
        diverted: bool,
        routine_cost: float,
    ) -> tuple[float, Any]:
        """Serve a call by the candidate, and time it or check others against it. Return the seconds
        that the call counts for, and its result."""
        task = self._task(arguments)[1]
        sample = routes.Sample(route, task, expected, diverted)
        entry = self._entry_for(task, candidate)

        def run(*_: Any) -> Any:
            return self._run(entry, arguments)

        with tuner.claim(route.account, task, wait=False) as claimed:
            if entry.plan.candidate is not candidate or not claimed or tuner.in_trial():
                result = run()
            elif checked:
                result = sample.check(arguments, candidate, run, checked, routine_cost)
            else:
                result = sample.time(candidate, run)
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
            entry.unproven = is_unproven(entry.plan) or _is_users_winner(entry.plan)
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
        watch.renew_if_quiet(task)
        if entry.stale:
            return self._serve(*self._task(arguments), arguments, 1)
        with tuner.claim(watch, task, wait=False) as claimed:
            if claimed and (candidates := watch.next_look(task)):
                stopwatch = Stopwatch(task.backend)
                if watch.live:
                    look, result = self._check(entry, node, arguments, watch.reference, candidates)
                    watch.conclude(task, look, stopwatch)
                    return result
                watch.conclude(task, look_aside(task, None, candidates), stopwatch)
        seconds, result = task.backend.time(lambda: self._run(entry, arguments), 1)
        entry.enter(Phase.WATCHED, watch.account(calls, seconds))
        return result

    def _check(
        self,
        entry: CacheEntry,
        node: Plan,
        arguments: Arguments,
        reference: Candidate,
        candidates: Sequence[Candidate],
    ) -> tuple[Look | Untunable, Any]:
        """Serve a call by the node's reference, and check candidates against it."""
        served, problem = self._entry_for(entry.plan.task, reference), node.task.problem
        # The node may be of an operator that has more parameters than this one.
        given = {**problem.values, **dict(zip(self._names, arguments, strict=True))}
        whole = [given[name] for name in problem.owner.signature.parameters]
        return check_call(
            node.task, whole, reference, lambda *_: self._run(served, arguments), candidates
        )


def _settle(entry: CacheEntry) -> tuple[Phase, int]:
    """Return the phase of an entry that has nothing left to measure, and its countdown."""
    node = node_to_measure(entry.plan)
    if len(constraints.matching(node.task)) < 2 or tuning_of(node.task).hopeless:
        return Phase.SETTLED, -1
    return Phase.WATCHED, watching.first_interval(node)


def _is_users_winner(plan: Plan) -> bool:
    """A measured winner may still raise on what no key shows, such as a read-only array."""
    users = plan.task.problem.owner.needs_arguments and not plan.candidate.algorithm.builtin
    return users and plan.origin in ("measured", "stored")


def _renews(task: Task) -> bool:
    return bool(tuning_of(task).renewing)


def _pays_its_family(task: Task) -> bool:
    """A user's operator pays through its route, and a GPU's calls are not timed."""
    on_cpu = task.backend.name == "cpu"
    return on_cpu and not (task.problem.owner.needs_arguments or tuner.in_trial())


def _is_busy(task: Task, arguments: Arguments) -> bool:
    return bool(task.backend.busy([value for value in arguments if _core.is_array(value)]))


def _back_off(waited: int) -> int:
    """Return the calls to wait before the next try: about twice as many as before the last."""
    return min(2 * max(waited, 0), _LONGEST_BACK_OFF) + 1
