"""A linear filter as its algorithms see it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ...model.specs import TensorSpec
from ...opkit.checking import Checker
from ...opkit.task import Role, TensorTask
from ...opkit.types import Array
from .checking import FilterChecker
from .windows import BORDERS, Window, to_result


@dataclass(eq=False)
class FilterTask(TensorTask):
    """out = the correlation of `x` with `kernel`. A flip shows as negative strides.

    kernel  If `separable`, a vector that holds each axis's factor. Otherwise it has the rank of
            `x`, and the size of `out` along each axis that is not filtered.
    cval    One number, or None for 0.

    The accumulator is a real type, even for complex operands.
    """

    roles: ClassVar[Mapping[str, Role]] = {
        "x": Role.INPUT,
        "kernel": Role.INPUT,
        "cval": Role.INPUT,
        "out": Role.RESULT,
    }
    native_operator: ClassVar[str] = "linear_filter"

    x: TensorSpec
    kernel: TensorSpec
    cval: TensorSpec | None
    # One for each axis of `x`. It has no taps if the axis is not filtered.
    windows: tuple[Window, ...]
    separable: bool
    # Whether NaNs are left out, and the other weights scaled up.
    interpolates: bool
    # Whether an integer result is truncated and wraps, and is not rounded and saturated.
    truncates: bool
    # Whether a weight of zero makes no term, even with a NaN; and whether a border of zeros does.
    skips_zeros: bool
    skips_border: bool
    # Whether the caller wants direct sums in floats.
    direct: bool

    @property
    def terms(self) -> int:
        """The elements in one window."""
        return math.prod(window.taps or 1 for window in self.windows)

    def native_attributes(self) -> Mapping[str, Any]:
        flags = ("separable", "interpolates", "truncates", "skips_zeros", "skips_border")
        return {
            "taps": [window.taps for window in self.windows],
            "before": [window.before for window in self.windows],
            "start": [window.start for window in self.windows],
            "border": [BORDERS.index(window.border) for window in self.windows],
            "wide": self.types.accumulator.itemsize > 4,
            **{name: getattr(self, name) for name in flags},
        }

    def checker(self) -> Checker:
        return FilterChecker(self)

    def finish(self, partial: Array, addends: Sequence[Any], out: Array, scales: Any) -> None:
        out[...] = to_result(partial, out.dtype, self.truncates)

    def finish_cost(self) -> tuple[int, float]:
        return 32 * self.out.size, 2e-5 + 8e-9 * self.out.size
