"""The operator behind `hc.linear_filter` and the drop-ins for SciPy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...model.errors import bad_argument
from ...model.problem import Problem
from ...model.settings import Settings
from ...opkit.definition import BuiltinDefinition
from ...opkit.task import memory_order
from . import analysis
from .reference import FilterReference
from .task import FilterTask


class FilterDefinition(BuiltinDefinition[FilterTask]):
    operands = FilterTask.operands
    obeys_device_setting = False

    def describe(self, operator: str, problem: Problem, settings: Settings) -> FilterTask:
        return analysis.analyse(operator, problem, settings)

    def coerce(self, parameter: str, value: Any) -> Any:
        refuse_dask(self.name, parameter, value)
        return super().coerce(parameter, value)

    def shape_attributes(self, task: FilterTask) -> Mapping[str, Any] | None:
        return analysis.shape_attributes(self.name, task)

    def features(self, task: FilterTask) -> tuple[str, Sequence[float]]:
        axes = [axis for axis, window in enumerate(task.windows) if window.taps]
        along_rows = memory_order(task.x)[-1] in axes
        traits = task.x.ndim, axes, along_rows, task.separable, task.interpolates, task.direct
        lengths, taps = [task.out.shape[a] for a in axes], [task.windows[a].taps for a in axes]
        batch = task.out.size // max(math.prod(lengths), 1)
        return self.family(task, *traits), (batch, *lengths, *taps)


def refuse_dask(function: str, parameter: str, value: Any) -> None:
    """Converting it would compute all of an array that may not fit in memory."""
    if hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None:
        allowed = (
            "an array in memory or memory-mapped. Filter a Dask array block by block, with"
            " dask.array.map_overlap and a depth of half the kernel"
        )
        raise bad_argument(function, parameter, type(value), allowed, wrong_type=True)


def _linear_filter(
    x: Any,
    kernel: Any,
    axes: Any = None,
    border: Any = "reflect",
    cval: Any = None,
    origin: Any = 0,
    flip: bool = False,
    out_dtype: Any = None,
    out: Any = None,
    taps: Any = None,
    truncate: bool = False,
    direct: bool = False,
    mode: str | None = None,
    nan: str = "propagate",
) -> Any:
    """`hc.linear_filter`, with every value that may change from call to call in an array.

    cval: An array of one number, or None for 0.
    taps: The lengths of a separable kernel's factors, which `kernel` then holds end to end.
    truncate: Whether an integer result is truncated and wraps, as in SciPy.
    direct: Whether to keep to direct sums in floats.
    mode: The size of the result, as in `scipy.signal`. `kernel` then has the rank of `x`, and may
        differ along the axes that are not filtered.
    """


_definition = FilterDefinition("linear_filter", _linear_filter, FilterReference(), __package__)
operator = _definition.publish(_linear_filter)
operator.__module__, operator.__qualname__ = __name__, "operator"  # Where pickles find it.
