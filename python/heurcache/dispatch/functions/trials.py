"""Trials on copies of a real call's arguments. The caller's own are only ever read."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from ... import arrays
from ...model.algorithm import Candidate, Plan, Runner, Task, Trials, Untunable
from ...model.errors import Decline, PlanError
from ...model.interrupts import propagate, suppress
from ...model.lazy import lazy
from ...tuning import verify
from ...tuning.leaves import is_flat, leaves
from . import aliases, gradients, hidden, holdings
from .copies import copied, holds_same_items, require_memory, require_results, sentinels
from .expected import Expected
from .nesting import with_children
from .pristine import Pristine
from .rechecks import doubts_of_placement, placements

# Candidates whose results something holds on to, and that were seen not to use them again.
_cleared: WeakSet[Candidate] = WeakSet()
_probed: WeakSet[Candidate] = WeakSet()  # Likewise, of results that hide their memory.

# Asking the system for its free memory costs more than copying this many bytes.
SURELY_FREE = 1 << 20


class _Run(NamedTuple):
    """What a trial returns. `fault` takes the result out, to see whether anything else holds it."""

    holder: list[Any]
    runner: Runner
    candidate: Candidate


class CopiedTrials(Trials):
    """Made before the reference runs. `run_reference` or `learn` then says what is right."""

    def __init__(self, task: Task, values: Mapping[str, Any]) -> None:
        owner = task.problem.owner
        self._task, self._mutates, self._cases = task, owner.mutates, owner.cases
        self._written = [name for name in owner.written if values[name] is not None]
        body = owner.kernels.named("reference")[0]
        self._reference = partial(body.bind, task, body.candidates[0].config, ())
        self._placed_unusually = bool(placements(task))
        self._held = holdings.held_by(task, tuple(values.values()))
        self._pristine = Pristine(values, sentinels(values, owner.signature))
        self._values: dict[str, Any] = {}
        self._callers: Any = None

    def __copy__(self) -> CopiedTrials:
        twin = object.__new__(CopiedTrials)
        vars(twin).update(vars(self), _pristine=copy.copy(self._pristine))
        return twin

    def run_reference(self) -> None:
        """Learn from a run of the reference on copies, whose outputs are poisoned."""
        self._pristine.poison(self._written)
        values, reference = self._pristine.for_run(), self._reference()
        try:
            seconds, result = self._task.backend.time(lambda: reference(*values.values()), 1)
        except PlanError:
            raise
        except Exception as error:
            propagate(error)
            reason = f"the reference raised {type(error).__name__}: {error}"
            raise Untunable(reason, retry=True) from error
        self.reference_seconds = seconds
        self._pristine.poison(self._written, values)
        self.learn(values, result, private=True)

    def learn_from_call(self, values: Mapping[str, Any], result: Any) -> None:
        """Learn from the real call, unless only a run on copies can say what is right.

        The caller's outputs were not poisoned, and a check must not run the caller's graph.
        """
        if self._written or gradients.recorded(result, {n: values[n] for n in self._mutates}):
            self.run_reference()
        else:
            self.learn(values, result, private=False)

    def learn(self, values: Mapping[str, Any], result: Any, *, private: bool) -> None:
        """Take note of what a run of the reference returned, and of what it left in `values`."""
        owner, pristine = self._task.problem.owner, self._pristine
        kept = 1 + (owner.tolerance.check is not None)
        require_results(values, result, private=private, kept=kept)
        if not private and not self._mutates:
            pristine.lend_if_equal(values)
        # What the reference changes is an effect, declared or not: a random generator's state, say.
        changed = [] if pristine.loan else [n for n in values if pristine.change(n, values[n])]
        effects = [n for n in values if n in (*self._mutates, *self._written, *changed)]
        self.stateful = any(name not in self._written for name in effects)
        if self.stateful:
            owner.changes_inputs = True
        self._expected = Expected(owner, values, result, effects, private)
        if not private and type(result) is np.ndarray and result.flags.writeable:
            self._callers = result
        reason = None
        if verify.proves_nothing(self._expected.leaves):
            reason = "the expected result is all zeros, which proves nothing"
        elif self._mutates and not set(self._mutates) & set(changed):
            reason = "the reference changed nothing, which proves nothing"
        self.conclusive = reason is None
        self._by_cases = self._cases.give_evidence()
        if reason and not self._by_cases:
            raise Untunable(reason, retry=True, trials=self)

    def prepare(self, plan: Plan, *, tuning: bool = True) -> Callable[[], Any]:
        runner, candidate = with_children(plan.kernel, plan, in_trial=tuning), plan.candidate
        new = tuple.__new__  # Skips Python code, which would be timed.
        return lambda: new(_Run, ([runner(*self._values.values())], runner, candidate))

    def check(self, plan: Plan) -> tuple[float, str | None]:
        return self._check(plan, self.prepare(plan, tuning=False))

    def reset(self) -> None:
        self._values = {}  # Frees the last copy before making the next.
        self._values = self._pristine.for_run()

    def fault(self, result: _Run) -> str | None:
        self._restore_callers(result.holder[0])
        self._pristine.inspect()
        expected, values = self._expected, self._values
        for name in expected.untouched:
            if change := self._pristine.change(name, values[name]):
                return f"it wrote to {name!r}, which is not in mutates: {change}"
        if fault := expected.wrong_values(values, result.holder[0]):
            return fault
        if not result.candidate.algorithm.builtin and (
            fault := expected.wrong_gradients(values, result.holder[0])
            or expected.wrong_sharing(values, result.holder[0])
            or self._hidden_memory(result)
            or self._reused_memory(result)
            or self._wrong_placement(result)
        ):
            return fault
        rests_on_cases = self._by_cases and not self.conclusive
        if rests_on_cases and not self._cases.give_evidence(result.candidate):
            raise Decline("the expected result proves nothing, and nor does any case that it takes")
        if self._held and (self.conclusive or self._by_cases):
            holdings.note_pass(self._task, result.candidate, self._held, self.reference_seconds)
        return None

    def _restore_callers(self, result: Any) -> None:
        """Undo a run's write to a buffer that the reference has returned to the caller."""
        callers = self._callers
        if callers is not None and type(result) is np.ndarray and arrays.share(result, callers):
            callers[...] = self._expected.leaves[1][1]

    def _wrong_placement(self, run: _Run) -> str | None:
        """A pass on inputs that share memory goes on to vouch for separate ones, so try those."""
        if not self._placed_unusually:
            return None
        algorithm: Any = run.candidate.algorithm
        sharing = doubts_of_placement(self._task, run.candidate, exact=True)
        if not sharing <= algorithm.passed_here and (apart := self._apart):
            apart.reset()
            with suppress(Decline):
                again = _Run([run.runner(*apart._values.values())], run.runner, run.candidate)
                if fault := apart.fault(again):
                    return f"on separate copies of inputs that shared memory, {fault}"
        algorithm.passed_here |= doubts_of_placement(self._task, run.candidate)
        return None

    @lazy
    def _apart(self) -> CopiedTrials | None:
        if self._task.problem.overlaps:  # They are part of the problem.
            return None
        require_memory(self._pristine.values, above=SURELY_FREE)
        values = {n: _separate(v, self._pristine.kept) for n, v in self._pristine.values.items()}
        require_memory(values, above=SURELY_FREE)
        apart = CopiedTrials(self._task, values)
        apart._placed_unusually = False
        try:
            apart.run_reference()
        except Untunable as reason:
            return apart if reason.trials else None
        return apart

    def _fresh(self) -> dict[str, Any]:
        self._pristine.loan = None  # Results must not meet in their arguments' memory.
        self.reset()
        return self._values

    def _hidden_memory(self, run: _Run) -> str | None:
        if not hidden.hides_memory(run.holder[0]) or run.candidate in _probed:
            return None
        fresh = partial(copied, self._pristine.values, self._pristine.kept)
        shares = partial(hidden.views_argument, fresh=fresh)
        if shares(run.runner) and not shares(self._reference()):
            return "the result shares memory with an argument, and the reference's does not"
        _probed.add(run.candidate)
        return None

    def _reused_memory(self, run: _Run) -> str | None:
        if run.candidate in _cleared or aliases.is_released(run.holder, self._values):
            return None
        reused = aliases.reused_parts(run.runner, self._fresh)
        allowed = reused and aliases.reused_parts(self._reference(), self._fresh)
        for where in sorted(reused - allowed):
            return f"{where} is in memory that a later call returns again"
        _cleared.add(run.candidate)
        return None

    def digest(self, result: _Run) -> object:
        values, before, expected = self._values, self._pristine.values, self._expected
        doubted = (n for n in expected.untouched if not holds_same_items(values[n], before[n]))
        untouched = [leaf for name in doubted for leaf in leaves(values[name], name)]
        return verify.digest(expected.observed(values, result.holder[0]) + untouched)


def _separate(value: Any, kept: Mapping[int, Any]) -> Any:
    """Return a copy that shares nothing with another, and whose items share nothing either."""
    if type(value) in (tuple, list) and not is_flat(value):
        return type(value)(copied({"item": item}, kept)["item"] for item in value)
    return copied({"value": value}, kept)["value"]
