"""Trials on copies of a real call's arguments. The caller's own are only ever read."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from ... import arrays
from ...backends import for_device
from ...model.algorithm import Candidate, Plan, Runner, Task, Trials, Untunable
from ...model.errors import Decline, PlanError
from ...model.interrupts import propagate, suppress
from ...model.lazy import lazy
from ...tuning import verify
from ...tuning.leaves import Leaves, is_flat, leaves, on_host
from ...tuning.verify import EXACT, Tolerance
from . import aliases, gradients, holdings
from .cases import Cases
from .copies import (
    arrays_in,
    checksums,
    copied,
    holds_same_items,
    require_memory,
    require_results,
    sentinels,
)
from .nesting import with_children
from .rechecks import doubts_of_placement, placements

# Candidates whose results something holds on to, and that were seen not to use them again.
_cleared: WeakSet[Candidate] = WeakSet()

# Asking the system for its free memory costs more than copying this many bytes.
SURELY_FREE = 1 << 20

_MUTABLE = np.ndarray, np.void, set, bytearray


class _Run(NamedTuple):
    """What a trial returns. `fault` takes the result out, to see whether anything else holds it."""

    holder: list[Any]
    runner: Runner
    candidate: Candidate


class CopiedTrials(Trials):
    """Made before the reference runs. `run_reference` or `learn` then says what is right."""

    def __init__(
        self,
        task: Task,
        values: Mapping[str, Any],
        defaults: Sequence[Any],
        reference: Callable[[], Runner],
        mutates: Sequence[str],
        written: Sequence[str],
        tolerance: Tolerance,
        cases: Cases,
    ) -> None:
        self._task, self._reference, self._tolerance = task, reference, tolerance
        self._mutates, self._cases = mutates, cases
        self.written = [name for name in written if values[name] is not None]
        self._kept, self._defaults = sentinels(values, defaults), defaults
        self._placed_unusually = bool(placements(task))
        self._held = holdings.held_by(task, tuple(values.values()))
        # Other threads may change the caller's arrays while the trials go on.
        self._pristine = copied(values, self._kept)
        self._values: dict[str, Any] = {}
        self._callers: Any = None
        # While runs get the pristine copy itself: its checksums, and the caller's values.
        self._loan: tuple[list[object], Mapping[str, Any]] | None = None
        self._intact = True

    def run_reference(self) -> None:
        """Learn from a run of the reference on copies, whose outputs are poisoned."""
        self._poison(self._pristine)
        values, reference = copied(self._pristine, self._kept), self._reference()
        try:
            seconds, result = self._task.backend.time(lambda: reference(*values.values()), 1)
        except PlanError:
            raise
        except Exception as error:
            propagate(error)
            reason = f"the reference raised {type(error).__name__}: {error}"
            raise Untunable(reason, retry=True) from error
        self.reference_seconds = seconds
        self._poison(self._pristine, values)
        self.learn(values, result, private=True)

    def learn_from_call(self, values: Mapping[str, Any], result: Any) -> None:
        """Learn from the real call, unless only a run on copies can say what is right.

        The caller's outputs were not poisoned, and a check must not run the caller's graph.
        """
        if self.written or gradients.recorded(result, {n: values[n] for n in self._mutates}):
            self.run_reference()
        else:
            self.learn(values, result, private=False)

    def learn(self, values: Mapping[str, Any], result: Any, *, private: bool) -> None:
        """Take note of what a run of the reference returned, and of what it left in `values`."""
        kept = 1 + (self._tolerance.check is not None)
        require_results(values, result, private=private, kept=kept)
        # What the reference changes is an effect, declared or not: a random generator's state, say.
        self._before: dict[str, Leaves] = {}
        sums = None if private or self._mutates else checksums(values)
        self._loan = (sums, values) if sums and sums == checksums(self._pristine) else None
        compared = () if self._loan else values
        changed = [n for n in compared if self._change(n, values[n])]
        self._effects = [n for n in values if n in (*self._mutates, *self.written, *changed)]
        self._untouched = [name for name in values if name not in self._effects]
        self.stateful = any(name not in self.written for name in self._effects)
        # The result may be a buffer that the next run overwrites, or the caller's to change.
        self._wanted = [
            (where, copy.copy(value) if isinstance(value, _MUTABLE) else value)
            for where, value in self._observed(values, result)
        ]
        self._sharing = aliases.sharing_of(result, values)
        outputs = private and self._recorded(values, result)
        self._gradients = gradients.Gradients(outputs, values) if outputs else None
        if self._tolerance.check is not None:
            expected = {"": result, **{name: values[name] for name in self._effects}}
            try:
                self._expected = copied(expected, self._kept)
            except Untunable:
                if not private:
                    raise
                self._expected = expected
        if not private and type(result) is np.ndarray and result.flags.writeable:
            self._callers = result
        reason = None
        if verify.proves_nothing(self._wanted):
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
        if not self._intact:
            self._inspect_loan()
        self._intact = False
        self._values = self._pristine if self._loan else copied(self._pristine, self._kept)

    def _inspect_loan(self) -> None:
        """If a run has written to the pristine copy, make another and lend it no more."""
        self._intact = True
        if self._loan and checksums(self._pristine) != self._loan[0]:
            (sums, callers), self._loan = self._loan, None
            self._pristine = copied(callers, self._kept)
            if checksums(self._pristine) != sums:
                raise Untunable("the arguments changed during the trials", retry=True)
            self._before = {}

    def _change(self, name: str, value: Any) -> str | None:
        """Return how a run has changed an argument, if it has."""
        before = self._pristine[name]
        if holds_same_items(value, before):
            return None
        if isinstance(value, np.ndarray) and value.flags.writeable != before.flags.writeable:
            return f"{name}.flags.writeable is {value.flags.writeable}"
        if name not in self._before:
            self._before[name] = leaves(before, name)
        return EXACT.fault(leaves(value, name), self._before[name])

    def fault(self, result: _Run) -> str | None:
        self._restore_callers(result.holder[0])
        self._inspect_loan()
        if fault := self._wrong_values(result.holder[0]):
            return fault
        if not result.candidate.algorithm.builtin and (
            fault := self._wrong_gradients(result.holder[0])
            or self._wrong_memory(result)
            or self._wrong_placement(result)
        ):
            return fault
        if (
            not self.conclusive
            and self._by_cases
            and not self._cases.give_evidence(result.candidate)
        ):
            raise Decline("the expected result proves nothing, and nor does any case that it takes")
        if self._held and (self.conclusive or self._by_cases):
            holdings.note_pass(
                self._task, result.candidate, self._held, self.reference_seconds or 0
            )
        return None

    def _restore_callers(self, result: Any) -> None:
        """Undo a run's write to a buffer that the reference has returned to the caller."""
        callers = self._callers
        if callers is not None and type(result) is np.ndarray and arrays.share(result, callers):
            callers[...] = self._wanted[1][1]

    def _recorded(self, values: Mapping[str, Any], result: Any) -> gradients.Tensors:
        return gradients.recorded(result, {name: values[name] for name in self._effects})

    def _wrong_gradients(self, result: Any) -> str | None:
        if self._gradients is None:
            return None
        outputs = self._recorded(self._values, result)
        return self._gradients.fault(outputs, self._values, self._tolerance)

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
        require_memory(self._pristine, above=SURELY_FREE)
        values = {name: _separate(value, self._kept) for name, value in self._pristine.items()}
        require_memory(values, above=SURELY_FREE)
        rest = self._reference, self._mutates, self.written, self._tolerance, self._cases
        apart = CopiedTrials(self._task, values, self._defaults, *rest)
        apart._placed_unusually = False
        try:
            apart.run_reference()
        except Untunable as reason:
            return apart if reason.trials else None
        return apart

    def _wrong_memory(self, run: _Run) -> str | None:
        # An author who lets results differ from the reference's lets them be other arrays.
        copyable = self._untouched if self._tolerance != Tolerance() else []
        sharing = aliases.sharing_of(run.holder[0], self._values)
        if fault := sharing.fault(self._sharing, copyable):
            return fault
        if run.candidate in _cleared or aliases.is_released(run.holder, self._values):
            return None

        def again(runner: Runner) -> Any:
            self._loan = None  # Results must not meet in their arguments' memory.
            self.reset()
            return runner(*self._values.values())

        reused = aliases.reused_parts(partial(again, run.runner))
        allowed = reused and aliases.reused_parts(partial(again, self._reference()))
        for where in sorted(reused - allowed):
            return f"{where} is in memory that a later call returns again"
        _cleared.add(run.candidate)
        return None

    def _wrong_values(self, result: Any) -> str | None:
        for name in self._untouched:
            if change := self._change(name, self._values[name]):
                return f"it wrote to {name!r}, which is not in mutates: {change}"
        check = self._tolerance.check
        if check is None:
            return self._tolerance.fault(self._observed(self._values, result), self._wanted)
        right = self._expected[""]
        pairs = [(name, self._values[name], self._expected[name]) for name in self._effects]
        if right is not None or not pairs:
            # `check` is written for the result. It judges an argument only if that is all there is.
            returned = [name for name, _, expected in pairs if expected is right]
            for name, value, expected in pairs:
                found, wanted = leaves(value, name), leaves(expected, name)
                if name not in returned and (fault := self._tolerance.fault(found, wanted)):
                    return fault
            pairs = [("the result", result, right), *(p for p in pairs if p[0] in returned)]
        for name, value, expected in pairs:
            verdict = check(value, expected)  # One that asserts returns None when it passes.
            if verdict is not None and not np.all(verdict):  # type: ignore[call-overload]
                return f"check= does not accept {name}"
        return None

    def digest(self, result: _Run) -> object:
        values, before = self._values, self._pristine
        doubted = (n for n in self._untouched if not holds_same_items(values[n], before[n]))
        untouched = [leaf for name in doubted for leaf in leaves(values[name], name)]
        return verify.digest(self._observed(self._values, result.holder[0]) + untouched)

    def _observed(self, values: Mapping[str, Any], result: Any) -> Leaves:
        effects = [leaf for name in self._effects for leaf in leaves(values[name], name)]
        return leaves(result, "result") + effects

    def _poison(self, values: Mapping[str, Any], right: Mapping[str, Any] | None = None) -> None:
        """Poison the outputs, but not one that shares memory with an input.

        Once the `right` outputs are known, booleans get the opposite of what belongs there.
        """
        if not self.written:
            return
        inputs = arrays_in({n: v for n, v in values.items() if n not in self.written})
        outputs = arrays_in({name: values[name] for name in self.written})
        answers = arrays_in({name: right[name] for name in self.written}) if right else outputs
        for output, answer in zip(outputs, answers, strict=False):
            if right and arrays.spec_of(output).dtype != bool:
                continue
            host = on_host(output)
            if host.flags.writeable and not any(arrays.share(output, other) for other in inputs):
                wrong = ~on_host(answer) if right else verify.poison(host)
                for_device(arrays.spec_of(output).device).assign(output, wrong)


def _separate(value: Any, kept: Mapping[int, Any]) -> Any:
    """Return a copy that shares nothing with another, and whose items share nothing either."""
    if type(value) in (tuple, list) and not is_flat(value):
        return type(value)(copied({"item": item}, kept)["item"] for item in value)
    return copied({"value": value}, kept)["value"]
