"""Trials of a built-in operator on copies of real arguments, for the algorithms that users add."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import arrays
from ..backends import for_device
from ..dispatch.functions.copies import copied, require_memory
from ..model.algorithm import Plan, Trials, Untunable
from ..planner.choose import working_node
from ..tuning import verify
from ..tuning.leaves import on_host
from .checking import mismatch, poison
from .memory import operand_viewer
from .quantised import Quantized, values_of
from .task import TensorTask
from .types import Array

if TYPE_CHECKING:
    from .definition import BuiltinDefinition


class RealTrials(Trials):
    """Made before the reference runs. `learn` then says what is right."""

    def __init__(
        self, definition: BuiltinDefinition[Any], task: TensorTask, arguments: Sequence[Any]
    ) -> None:
        self._task, self._home = task, for_device(task.result.device)
        self._given = dict(zip(definition.positions, arguments, strict=True))
        operands = {n: values_of(self._given[n]) for n in task.operands if getattr(task, n)}
        operands = {name: array for name, array in operands.items() if array is not None}
        require_memory(operands, above=1 << 20)
        self._pristine = copied(operands, {})
        self._arrays: dict[str, Any] = {}
        out = operands.get("out")
        # These inputs are rightly overwritten.
        self._under_out = [
            name
            for name, array in operands.items()
            if out is not None and name != "out" and arrays.share(array, out)
        ]
        self.stateful = bool(self._under_out)

    def learn(self, result: Any) -> None:
        values, right = values_of(result), self._on_host(result)
        self._expected = np.array(self._view("out", right))
        if "out" not in self._pristine and self._task.result.shape:
            # Fresh memory may still hold an earlier, right result.
            self._pristine["out"], self._given["out"] = copied({"out": values}, {})["out"], result
        if "out" in self._pristine and not self._under_out:
            spec = self._task.result
            wrong = np.broadcast_to(poison(spec), spec.shape)
            self._home.assign(self._pristine["out"], np.where(right == wrong, right == 0, wrong))
        if verify.proves_nothing([("out", self._expected)]):
            self.conclusive = False
            reason = "the expected result is all zeros, which proves nothing"
            raise Untunable(reason, retry=True, trials=self)

    def prepare(self, plan: Plan) -> Callable[[], Any]:
        runner, given = plan.runner, self._given
        allocates = getattr(plan.candidate.algorithm, "allocates", False)
        fresh = {"out": None} if allocates and self._task.problem.values["out"] is None else {}
        shipped = working_node(plan).candidate.algorithm.builtin

        def trial() -> Any:
            self._shipped = shipped
            return runner(*{**given, **self._arguments, **fresh}.values())

        return trial

    def reset(self) -> None:
        self._arrays = self._arguments = {}  # Frees the last copy before making the next.
        self._arrays = copied(self._pristine, {})
        self._arguments = {
            name: Quantized._unchecked(array, given.qtype, given._axis)
            if isinstance(given := self._given[name], Quantized)
            else array
            for name, array in self._arrays.items()
        }

    def fault(self, result: Any) -> str | None:
        inputs = {n: on_host(a) for n, a in self._pristine.items() if n != "out"}
        for name, before in inputs.items():
            after = on_host(self._arrays[name])
            if name not in self._under_out and verify.EXACT.fault([("", after)], [("", before)]):
                return f"wrote to its input {name}"
        out, expected = self._view("out", self._on_host(result)), self._expected
        checker = self._task.checker()
        for places in checker.far(out, expected):
            finite = np.isfinite(out.flat[places]) & np.isfinite(expected.flat[places])
            if finite.all() and self._task.backend.name == "cpu":
                views = {name: self._view(name, array) for name, array in inputs.items()}
                if checker.excuses(out, views, places, shipped=self._shipped):
                    continue
            index = np.unravel_index(places[finite.argmin()], out.shape)
            return mismatch(index, out[index], expected[index])
        return None

    def digest(self, result: Any) -> object:
        return verify.digest([("out", self._on_host(result))])

    def _view(self, name: str, array: Array) -> Array:
        on_cpu = self._task.backend.name == "cpu"
        return operand_viewer(self._task, name)(array) if on_cpu else array

    def _on_host(self, result: Any) -> Array:
        values = values_of(result)
        return np.asarray(values) if isinstance(values, np.generic) else on_host(values)
