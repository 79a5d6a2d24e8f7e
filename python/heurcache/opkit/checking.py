"""What a built-in operator's trials run on, and how their results are judged."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..model.specs import TensorSpec
from ..tuning.closeness import outside
from .quantised import STORAGES, QuantType
from .types import FLOAT32, Array, DType, kind_of

if TYPE_CHECKING:
    from .scales import Scales
    from .task import TensorTask


class Checker:
    """Compares every element of a result with the reference's.

    An operator whose reference is too slow for that sets `samples`, and checks in `fault`.
    """

    # Whether `fault` is check enough for a built-in algorithm.
    samples = False

    def __init__(self, task: TensorTask) -> None:
        self._task = task

    def memory(self) -> int:
        """Return roughly the bytes that checking needs."""
        return 3 * self._task.out.nbytes

    def values(self, name: str, spec: TensorSpec, count: int, random: np.random.Generator) -> Array:
        """Return `count` values for an input, to be cast to its type."""
        kind = kind_of(spec.dtype)
        if kind in "fc":
            parts = random.uniform(-1, 1, (2 if kind == "c" else 1, count))
            return parts[0] + 1j * parts[1] if kind == "c" else parts[0]  # type: ignore[no-any-return]
        if kind == "b":
            return random.random(count) < 0.2
        return random.integers(0 if kind == "u" else -9, 9, count, endpoint=True)

    def quantisation(
        self, inputs: Mapping[str, Array]
    ) -> tuple[dict[str, QuantType | None], Scales | None]:
        """Return the types of a quantised task's operands and `"out_dtype"`, and their scales."""
        return {}, None

    def fault(self, out: Array, inputs: Mapping[str, Array], scales: Scales | None) -> str | None:
        """Return what is wrong with a result that was poisoned beforehand, without the reference.
        All arrays are the task's views."""
        return None

    def samples_pass(
        self,
        read: Callable[[tuple[Array, ...]], Array],
        inputs: Mapping[str, Array],
        scales: Scales | None,
    ) -> bool:
        """Return whether `fault` would pass a result that holds no poison. `read` gives the
        elements at some indices. False proves nothing."""
        return False

    def rounding(self, out: Array) -> float:
        """Return how far an integer result may be from the reference's."""
        rounded = kind_of(self._task.types.accumulator) in "fc" and kind_of(out.dtype) not in "fc"
        return float(rounded)

    def far(self, out: Array, expected: Array) -> Iterator[Array]:
        """Yield, in pieces, the flat indices of the elements too far from the reference's."""
        task, relative = self._task, 0.0
        if spacing := max(epsilon(out.dtype), epsilon(task.types.accumulator)):
            fast = task.settings.precision == "fast"
            relative = 2e-2 if spacing > 1e-4 or fast else 1e-4 if spacing > 1e-10 else 1e-9
        return (places for places, _ in outside(out, expected, relative, self.rounding(out)))

    def difference(self, out: Array, expected: Array) -> str | None:
        """Return the first element that is too far from the reference's, else None."""
        for places in self.far(out, expected):
            index = np.unravel_index(places[0], out.shape)
            return mismatch(index, out[index], expected[index])
        return None

    def excuses(
        self, out: Array, inputs: Mapping[str, Array], places: Array, *, shipped: bool
    ) -> bool:
        """Return whether these elements are right after all, as where real values cancel."""
        return False


def epsilon(dtype: DType) -> float:
    """Return the spacing of a type's values near 1; 0 for integers."""
    if dtype.kind == "V":
        return 2.0**-7
    return float(np.finfo(dtype).eps) if dtype.kind in "fc" else 0.0


def poison(spec: TensorSpec) -> Array:
    """Return a value that right results seldom have."""
    kind = kind_of(spec.dtype)
    if kind in "fc":
        return np.array(np.nan).astype(spec.dtype)
    if spec.quant:
        return np.array(STORAGES[spec.quant.storage][2], spec.dtype)
    return np.array(True if kind == "b" else np.iinfo(spec.dtype).max, spec.dtype)


def beyond(found: Array, expected: Array, tolerance: Any) -> Array:
    """Return where two arrays differ by more than the tolerance."""
    unequal = np.asarray(found != expected)
    if not np.any(tolerance):
        return unequal
    wide = np.result_type(
        *(np.float64 if a.dtype.kind == "V" else a for a in (found, expected)), 1.0
    )
    wide = np.promote_types(wide, FLOAT32)
    return unequal & ~(np.abs(found.astype(wide) - expected.astype(wide)) <= tolerance)  # type: ignore[no-any-return]


def mismatch(index: Any, found: Any, expected: Any) -> str:
    return f"gave {found} at {tuple(map(int, index))}, where {expected} is right"
