"""The numerical contract, as a check of a trial's result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..problem import TensorSpec
from . import epilogue
from .quantised import STORAGES
from .scales import Scales
from .task import TensorTask
from .types import FLOAT32, Array, DType, kind_of

# For sums in float32: the error of a direct sum relative to its terms' magnitudes, and what each
# precision allows relative to the bound on all outputs.
_DIRECT = 1e-5
_TRANSFORMED = {"strict": 0.0, "default": 1e-4, "fast": 2e-3}

# Outputs are sampled until their terms come to this many, within these counts.
_SAMPLED_TERMS = 1 << 15
_FEWEST, _MOST = 6, 256


def epsilon(dtype: DType) -> float:
    """Return the spacing of a type's values near 1; 0 for integers."""
    if dtype.kind == "V":
        return 2.0**-7
    return float(np.finfo(dtype).eps) if dtype.kind in "fc" else 0.0


def memory(task: TensorTask) -> int:
    """Return roughly the bytes that a `Check` needs: it holds each sampled term several times."""
    return 48 * _samples(task) * task.terms + task.out.size


def _samples(task: TensorTask) -> int:
    return min(max(_SAMPLED_TERMS // task.terms, _FEWEST), _MOST, task.out.size)


def poison(spec: TensorSpec) -> Array:
    """Return a value that right results seldom have."""
    kind = kind_of(spec.dtype)
    if kind in "fc":
        return np.array(np.nan).astype(spec.dtype)
    if spec.quant:
        return np.array(STORAGES[spec.quant.storage][2], spec.dtype)
    return np.array(True if kind == "b" else np.iinfo(spec.dtype).max, spec.dtype)


def difference(task: TensorTask, out: Array, expected: Array) -> str | None:
    """Compare every element with the reference's, as for a user's operator."""
    if task.types.quantised and task.activation not in (None, "relu"):
        tolerance = 1.0 if task.out.quant else 0.0
    elif kind_of(task.types.accumulator) in "fc" and kind_of(out.dtype) not in "fc":
        tolerance = 1.0
    else:
        tolerance = 0.0
    if spacing := max(epsilon(out.dtype), epsilon(task.types.accumulator)):
        fast = task.settings.precision == "fast"
        relative = 2e-2 if spacing > 1e-4 or fast else 1e-4 if spacing > 1e-10 else 1e-9
        tolerance += relative * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    wrong = _wrong(out, expected, tolerance)
    if not wrong.any():
        return None
    index = np.unravel_index(wrong.argmax(), wrong.shape)
    return _mismatch(index, out[index], expected[index])


class Check:
    """Knows some outputs exactly. `inputs` has the task's view of each input."""

    def __init__(
        self, task: TensorTask, inputs: Mapping[str, Array], scales: Scales | None
    ) -> None:
        self._task, self._inputs, self._scales = task, inputs, scales
        self._count = _samples(task)
        random = np.random.default_rng(0)
        # Faults gather at edges, so each index is at one end of its axis half of the time.
        self._index = tuple(
            random.integers(-(size // 2), size + size // 2, self._count).clip(0, size - 1)
            for size in task.out.shape
        )
        for axis, size in zip(self._index, task.out.shape, strict=True):
            axis[0], axis[-1] = 0, size - 1
        self._sampled = self._exact(self._index)

    def fault(self, out: Array) -> str | None:
        """Return what is wrong with the task's view of a result that was poisoned beforehand."""
        floating = kind_of(out.dtype) in "fc"
        left = np.isnan(out) if floating else out == poison(self._task.result)
        if left.any():
            # An integer may be right although it equals the poison.
            places = np.flatnonzero(left)
            places = places[np.linspace(0, len(places) - 1, self._count).astype(np.intp)]
            index = np.unravel_index(places, out.shape)
            if floating or _wrong(out[index], *self._exact(index)).any():
                first = tuple(int(axis[0]) for axis in index)
                return f"left outputs unwritten or not a number, as at {first}"
        found = out[self._index]
        wrong = _wrong(found, *self._sampled)
        if not wrong.any():
            return None
        at = wrong.argmax()
        return _mismatch([axis[at] for axis in self._index], found[at], self._sampled[0][at])

    @np.errstate(all="ignore")
    def _exact(self, index: tuple[Array, ...]) -> tuple[Array, Any]:
        """Return the outputs at `index`, and how far each may be off."""
        task, scales, types = self._task, self._scales, self._task.types
        factors = [self._inputs[name] for name in task.operands[:2]]
        channels = index[task.channel_axis]
        bias, z = (
            None if array is None else array[channels if array.ndim == 1 else index]
            for array in map(self._inputs.get, ("bias", "z"))
        )
        floating = kind_of(types.accumulator) in "fc"
        wide = np.promote_types(types.accumulator, np.float64) if floating else types.accumulator
        terms = task.terms_at(factors[0], factors[1], index, scales.x_zero if scales else 0)
        first, second = (factor.astype(wide) for factor in terms)
        if scales:
            first -= scales.x_zero
            second -= scales.w_zero[channels, None]
        products = first * second
        values = epilogue.apply(task, products.sum(1, dtype=wide), bias, z, scales, channels)
        if floating:
            # Of the activations, hswish is the steepest, with a slope of 1.5.
            error = self._error(products, second, bias, z) * (1.5 if task.activation else 1)
        elif task.activation in (None, "relu"):
            return values.astype(types.result), 0
        else:
            error = np.abs(values) * _DIRECT
        if task.activation == "sigmoid":
            error += (
                _DIRECT * epsilon(types.accumulator if floating else FLOAT32) / epsilon(FLOAT32)
            )
        if kind_of(types.result) in "fc":
            tiny = 2.0**-24 if types.result.char == "e" else 0
            return values, error + tiny + np.abs(values) * epsilon(types.result)
        return values.astype(types.result), error + 1

    def _error(self, products: Array, weights: Array, *addends: Array | None) -> Array:
        """Return the contract's bound for each row of products."""
        task = self._task
        spacing = epsilon(task.types.accumulator)
        scale = spacing / epsilon(FLOAT32)
        sizes = [np.abs(addend.astype(products.dtype)) for addend in addends if addend is not None]
        own = np.abs(products).sum(1) + sum(sizes)
        # Taken over the samples, this is at most the contract's M.
        largest = float(np.abs(self._inputs[task.operands[0]].flat[:4096]).max())
        overall = largest * np.abs(weights).sum(1).max() + sum(size.max() for size in sizes)
        direct = max(_DIRECT * scale, task.terms * spacing) * own
        return np.maximum(direct, _TRANSFORMED[task.settings.precision] * scale * overall)  # type: ignore[no-any-return]


def _wrong(found: Array, expected: Array, tolerance: Any) -> Array:
    unequal = np.asarray(found != expected)
    if not np.any(tolerance):
        return unequal
    wide = np.result_type(
        *(np.float64 if a.dtype.kind == "V" else a for a in (found, expected)), 1.0
    )
    wide = np.promote_types(wide, FLOAT32)
    return unequal & ~(np.abs(found.astype(wide) - expected.astype(wide)) <= tolerance)  # type: ignore[no-any-return]


def _mismatch(index: Any, found: Any, expected: Any) -> str:
    return f"gave {found} at {tuple(map(int, index))}, where {expected} is right"
