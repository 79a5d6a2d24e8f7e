"""A table of the steps of a model's call."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..model.errors import bad_argument
from ..model.report import format_seconds
from ._program import Step, report

_WARMING_CALLS = 2
_TIMED_CALLS = 5
_HEADER = "step", "operation", "result", "algorithm", "time", "remark"


@dataclass(frozen=True, repr=False)
class Explanation:
    steps: list[Step]

    def __repr__(self) -> str:
        rows = [_HEADER, *map(_cells, self.steps)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        for name, ours in (("heurcache", True), ("PyTorch", False)):
            times = [step.seconds or 0 for step in self.steps if bool(step.algorithm) == ours]
            lines.append(f"{name}: {len(times)} steps, {format_seconds(sum(times))}")
        return "\n".join(lines)


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Call a model from `accelerate` or `torch.compile` seven times, and return the steps of a warm
    call: each one's algorithm and median time, and what stayed PyTorch's and why."""
    if not callable(model):
        raise bad_argument("explain", "model", model, "a model to call", wrong_type=True)
    calls: list[list[Step]] = [[] for _ in range(_WARMING_CALLS + _TIMED_CALLS)]
    for steps in calls:
        token = report.set(steps)
        try:
            model(*args, **kwargs)
        finally:
            report.reset(token)
    if not calls[-1]:
        allowed = "the result of accelerate(model), or of torch.compile(model, backend='heurcache')"
        raise bad_argument("explain", "model", type(model).__name__, allowed)
    names = [step[:3] for step in calls[-1]]
    alike = [steps for steps in calls[_WARMING_CALLS:] if [step[:3] for step in steps] == names]
    return Explanation([_typical(*runs) for runs in zip(*alike, strict=True)])


def _typical(*runs: Step) -> Step:
    times = [step.seconds for step in runs if step.seconds is not None]
    return runs[-1]._replace(seconds=statistics.median(times) if times else None)


def _cells(step: Step) -> tuple[str, ...]:
    shape, algorithm = "×".join(map(str, step.shape or ())), step.algorithm or "PyTorch"
    cells = step.name, step.operation, shape, algorithm, format_seconds(step.seconds), step.remark
    return tuple("".join(c if c.isprintable() else ascii(c)[1:-1] for c in cell) for cell in cells)
