"""Trials on copies of a real call's arguments. The caller's own are only ever read."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import arrays
from ...backends import for_device
from ...model.algorithm import Plan, Runner, Task, Trials, Untunable
from ...model.errors import PlanError
from ...model.interrupts import propagate
from ...tuning import verify
from ...tuning.verify import EXACT, Leaves, Tolerance
from .copies import arrays_in, copied, sentinels
from .nesting import with_children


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
    ) -> None:
        self._task, self._reference, self._tolerance = task, reference, tolerance
        self._mutates = mutates
        self.written = [name for name in written if values[name] is not None]
        self._kept = sentinels(values, defaults)
        # Other threads may change the caller's arrays while the trials go on.
        self._pristine = copied(values, self._kept)
        self._values: dict[str, Any] = {}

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

    def learn(self, values: Mapping[str, Any], result: Any, *, private: bool) -> None:
        """Take note of what a run of the reference returned, and of what it left in `values`."""
        # What the reference changes is an effect, declared or not: a random generator's state, say.
        before = {name: verify.leaves(value, name) for name, value in self._pristine.items()}
        changed = [n for n in values if EXACT.fault(verify.leaves(values[n], n), before[n])]
        self._effects = [n for n in values if n in (*self._mutates, *self.written, *changed)]
        self._untouched = {n: leaves for n, leaves in before.items() if n not in self._effects}
        self.stateful = any(name not in self.written for name in self._effects)
        # The result may be a buffer that the next run overwrites, or the caller's to change.
        self._wanted = [
            (where, copy.copy(value) if isinstance(value, np.ndarray | set | bytearray) else value)
            for where, value in self._observed(values, result)
        ]
        if self._tolerance.check is not None:
            expected = {"": result, **{name: values[name] for name in self._effects}}
            self._expected = expected if private else copied(expected, self._kept)
        if verify.proves_nothing(self._wanted):
            reason = "the expected result is all zeros, which proves nothing"
            raise Untunable(reason, retry=True, trials=self)
        if self._mutates and not set(self._mutates) & set(changed):
            reason = "the reference changed nothing, which proves nothing"
            raise Untunable(reason, retry=True, trials=self)

    def prepare(self, plan: Plan, *, tuning: bool = True) -> Callable[[], Any]:
        runner = with_children(plan.kernel, plan, in_trial=tuning)
        return lambda: runner(*self._values.values())

    def check(self, plan: Plan) -> tuple[float, str | None]:
        return self._check(plan, self.prepare(plan, tuning=False))

    def reset(self) -> None:
        self._values = {}  # Frees the last copy before making the next.
        self._values = copied(self._pristine, self._kept)

    def fault(self, result: Any) -> str | None:
        for name, before in self._untouched.items():
            if change := EXACT.fault(verify.leaves(self._values[name], name), before):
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
                found, wanted = verify.leaves(value, name), verify.leaves(expected, name)
                if name not in returned and (fault := self._tolerance.fault(found, wanted)):
                    return fault
            pairs = [("the result", result, right), *(p for p in pairs if p[0] in returned)]
        for name, value, expected in pairs:
            verdict = check(value, expected)  # One that asserts returns None when it passes.
            if verdict is not None and not np.all(verdict):  # type: ignore[call-overload]
                return f"check= does not accept {name}"
        return None

    def digest(self, result: Any) -> object:
        untouched = [leaf for n in self._untouched for leaf in verify.leaves(self._values[n], n)]
        return verify.digest(self._observed(self._values, result) + untouched)

    def _observed(self, values: Mapping[str, Any], result: Any) -> Leaves:
        effects = [leaf for name in self._effects for leaf in verify.leaves(values[name], name)]
        return verify.leaves(result, "result") + effects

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
            host = verify.on_host(output)
            if host.flags.writeable and not any(arrays.share(output, other) for other in inputs):
                wrong = ~verify.on_host(answer) if right else verify.poison(host)
                for_device(arrays.spec_of(output).device).assign(output, wrong)
