"""Trials on copies of a real call's arguments. The caller's own are only ever read."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import _core, arrays
from ...backends import for_device
from ...model.algorithm import Plan, Runner, Task, Trials, Untunable
from ...model.errors import PlanError
from ...model.report import format_bytes
from ...tuning import verify
from ...tuning.verify import EXACT, Leaves, Tolerance
from .nesting import with_children

# A pristine copy, the reference's, a candidate's, and room for two results of about their size.
_COPIES = 5


class CopiedTrials(Trials):
    def __init__(
        self,
        task: Task,
        values: Mapping[str, Any],
        defaults: Sequence[Any],
        reference: Runner,
        mutates: Sequence[str],
        written: Sequence[str],
        tolerance: Tolerance,
    ) -> None:
        self._written = [name for name in written if values[name] is not None]
        self._tolerance = tolerance
        # A sentinel means something only as itself.
        parts = [part for name, value in values.items() for _, part in verify.parts(value, name)]
        sentinels = [part for part in parts if type(part) is object]
        sentinels += [value for value in defaults if getattr(value, "__dict__", None) == {}]
        self._kept = {id(sentinel): sentinel for sentinel in sentinels}
        _require_memory(values)
        # Other threads may change the caller's arrays while the trials go on.
        self._pristine = _copy(values, self._kept)
        self._poison(self._pristine)
        self._values = self._after_reference = _copy(self._pristine, self._kept)
        try:
            seconds, self._expected = task.backend.time(
                lambda: reference(*self._values.values()), 1
            )
        except PlanError:
            raise
        except Exception as error:
            reason = f"the reference raised {type(error).__name__}: {error}"
            raise Untunable(reason, retry=True) from error
        self.reference_seconds = seconds

        self._poison(self._pristine, self._values)

        # What the reference changes is an effect, declared or not: a random generator's state, say.
        before = {name: verify.leaves(value, name) for name, value in self._pristine.items()}
        after = {name: verify.leaves(value, name) for name, value in self._values.items()}
        changed = [name for name in values if EXACT.fault(after[name], before[name])]
        self._effects = [n for n in values if n in (*mutates, *self._written, *changed)]
        self._untouched = {n: leaves for n, leaves in before.items() if n not in self._effects}
        self.stateful = any(name not in self._written for name in self._effects)
        self._wanted = [
            # The reference may return a buffer of its own, which its next run overwrites.
            (where, value.copy() if isinstance(value, np.ndarray) else value)
            for where, value in self._observed(self._expected)
        ]
        if verify.proves_nothing(self._wanted):
            raise Untunable("the expected result is all zeros, which proves nothing", retry=True)
        if mutates and not set(mutates) & set(changed):
            raise Untunable("the reference changed nothing, which proves nothing", retry=True)

    def prepare(self, plan: Plan) -> Callable[[], Any]:
        runner = with_children(plan.kernel, plan, in_trial=True)
        return lambda: runner(*self._values.values())

    def reset(self) -> None:
        self._values = {}  # Frees the last copy before making the next.
        self._values = _copy(self._pristine, self._kept)

    def fault(self, result: Any) -> str | None:
        for name, before in self._untouched.items():
            if change := EXACT.fault(verify.leaves(self._values[name], name), before):
                return f"it wrote to {name!r}, which is not in mutates: {change}"
        check = self._tolerance.check
        if check is None:
            return self._tolerance.fault(self._observed(result), self._wanted)
        pairs = [(name, self._values[name], self._after_reference[name]) for name in self._effects]
        if self._expected is not None or not pairs:
            # `check` is written for the result. It judges an argument only if that is all there is.
            returned = [name for name, _, expected in pairs if expected is self._expected]
            for name, value, expected in pairs:
                found, wanted = verify.leaves(value, name), verify.leaves(expected, name)
                if name not in returned and (fault := self._tolerance.fault(found, wanted)):
                    return fault
            pairs = [
                ("the result", result, self._expected),
                *(p for p in pairs if p[0] in returned),
            ]
        for name, value, expected in pairs:
            verdict = check(value, expected)  # One that asserts returns None when it passes.
            if verdict is not None and not np.all(verdict):  # type: ignore[call-overload]
                return f"check= does not accept {name}"
        return None

    def digest(self, result: Any) -> object:
        untouched = [leaf for n in self._untouched for leaf in verify.leaves(self._values[n], n)]
        return verify.digest(self._observed(result) + untouched)

    def _observed(self, result: Any) -> Leaves:
        effects = [
            leaf for name in self._effects for leaf in verify.leaves(self._values[name], name)
        ]
        return verify.leaves(result, "result") + effects

    def _poison(self, values: Mapping[str, Any], right: Mapping[str, Any] | None = None) -> None:
        """Poison the outputs, but not one that shares memory with an input.

        Once the `right` outputs are known, booleans get the opposite of what belongs there.
        """
        inputs = _arrays_in({n: v for n, v in values.items() if n not in self._written})
        outputs = _arrays_in({name: values[name] for name in self._written})
        answers = _arrays_in({name: right[name] for name in self._written}) if right else outputs
        for output, answer in zip(outputs, answers, strict=False):
            if right and arrays.spec_of(output).dtype != bool:
                continue
            device = arrays.spec_of(output).device
            rivals = [output, *(a for a in inputs if arrays.spec_of(a).device == device)]
            group = next(members for *_, members in arrays.overlapping(rivals) if 0 in members)
            host = verify.on_host(output)
            if device == "cpu":
                shared = any(np.shares_memory(host, verify.on_host(rivals[i])) for i in group if i)
            else:
                shared = len(group) > 1
            if host.flags.writeable and not shared:
                wrong = ~verify.on_host(answer) if right else verify.poison(host)
                for_device(device).assign(output, wrong)


def _arrays_in(values: Mapping[str, Any]) -> list[Any]:
    parts = (part for name, value in values.items() for _, part in verify.parts(value, name))
    return list({id(part): part for part in parts if _core.is_array(part)}.values())


def _by_device(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for array in _arrays_in(values):
        if not (isinstance(array, np.ndarray) and array.dtype.hasobject):  # Those are deep-copied.
            found.setdefault(arrays.spec_of(array).device, []).append(array)
    return found


def _require_memory(values: Mapping[str, Any]) -> None:
    for device, members in _by_device(values).items():
        spans = sum(stop - start for start, stop, _ in arrays.overlapping(members))
        largest = max(arrays.spec_of(array).nbytes for array in members)
        needed, free = _COPIES * max(spans, largest), for_device(device).free_memory()
        if needed > free:
            raise Untunable(
                f"copies of the arguments need {format_bytes(needed)} of memory,"
                f" and {format_bytes(free)} is free"
            )


def _copy(values: Mapping[str, Any], kept: Mapping[int, Any]) -> dict[str, Any]:
    """Deep-copy the arguments, keeping the strides of their arrays and what those share."""
    memo = dict(kept)
    copies = {}
    name = "an array"
    try:
        groups = _by_device(values)  # Holds the arrays, so that no id in the memo is reused.
        for device, members in groups.items():
            memo.update(zip(map(id, members), for_device(device).clone(members), strict=True))
            for array in members:
                if (gradient := verify.gradient_of(array)) is not None:
                    memo[id(array)].grad = memo[id(gradient)]
        for parameter, value in values.items():
            name = f"the argument {parameter!r}"
            copies[parameter] = copy.deepcopy(value, memo)
    except Exception as error:
        raise Untunable(f"{name} cannot be copied: {type(error).__name__}: {error}") from error
    return copies
