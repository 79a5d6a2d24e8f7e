"""The copy of a call's arguments from which every trial starts, with its outputs poisoned."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import arrays
from ...backends import for_device
from ...model.algorithm import Untunable
from ...tuning.leaves import Leaves, leaves, on_host
from ...tuning.verify import EXACT, poison
from .copies import arrays_in, checksums, copied, holds_same_items


class Pristine:
    """Other threads may change the caller's arrays while the trials go on."""

    def __init__(self, values: Mapping[str, Any], kept: Mapping[int, Any]) -> None:
        self.values, self.kept = copied(values, kept), kept
        # While runs get this copy itself: its checksums, and the caller's values.
        self.loan: tuple[list[object], Mapping[str, Any]] | None = None
        self._intact = True
        self._leaves: dict[str, Leaves] = {}

    def poison(self, written: Sequence[str], right: Mapping[str, Any] | None = None) -> None:
        """Spare an output that shares memory with an input. Booleans get `right`'s opposite."""
        if not written:
            return
        inputs = arrays_in({n: v for n, v in self.values.items() if n not in written})
        outputs = arrays_in({name: self.values[name] for name in written})
        answers = arrays_in({name: right[name] for name in written}) if right else outputs
        for output, answer in zip(outputs, answers, strict=False):
            if right and arrays.spec_of(output).dtype != bool:
                continue
            host = on_host(output)
            if host.flags.writeable and not any(arrays.share(output, other) for other in inputs):
                wrong = ~on_host(answer) if right else poison(host)
                for_device(arrays.spec_of(output).device).assign(output, wrong)

    def lend_if_equal(self, callers: Mapping[str, Any]) -> None:
        if (sums := checksums(callers)) and sums == checksums(self.values):
            self.loan = sums, callers

    def for_run(self) -> dict[str, Any]:
        if not self._intact:
            self.inspect()
        self._intact = False
        return self.values if self.loan else copied(self.values, self.kept)

    def inspect(self) -> None:
        """If a run has written to the lent copy, make another and lend it no more."""
        self._intact = True
        if self.loan and checksums(self.values) != self.loan[0]:
            (sums, callers), self.loan = self.loan, None
            self.values, self._leaves = copied(callers, self.kept), {}
            if checksums(self.values) != sums:
                raise Untunable("the arguments changed during the trials", retry=True)

    def change(self, name: str, value: Any) -> str | None:
        """Return how a run has changed an argument, if it has."""
        before = self.values[name]
        if holds_same_items(value, before):
            return None
        if isinstance(value, np.ndarray) and value.flags.writeable != before.flags.writeable:
            return f"{name}.flags.writeable is {value.flags.writeable}"
        if name not in self._leaves:
            self._leaves[name] = leaves(before, name)
        return EXACT.fault(leaves(value, name), self._leaves[name])
