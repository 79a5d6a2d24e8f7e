"""The inputs of a filter's trials, and a check of some of their outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...model.specs import TensorSpec
from ...opkit.checking import Checker, epsilon, mismatch
from ...opkit.types import FLOAT32, Array, kind_of
from .windows import factors, kernel_for, patch

if TYPE_CHECKING:
    from .task import FilterTask

_SAMPLES = 12


class FilterChecker(Checker):
    samples = True
    _task: FilterTask
    _known: list[tuple[tuple[int, ...], Any, float]] | None = None

    def memory(self) -> int:
        return 64 * self._task.terms + self._task.out.size

    def values(self, name: str, spec: TensorSpec, count: int, random: np.random.Generator) -> Array:
        """A kernel of floats is a symmetric blur, which is the usual kind, and is not separable."""
        task = self._task
        if name == "cval":
            return np.ones(count)
        if name == "x":
            return super().values(name, spec, count, random)
        if kind_of(spec.dtype) not in "fc":
            return random.integers(1, 4, count)
        weights = random.uniform(0.1, 1, count)
        if not task.separable or count < spec.size:
            return (weights + weights[::-1]) / (2 * weights.mean() * task.terms)  # type: ignore[no-any-return]
        for factor in factors(weights[:: -1 if task.kernel.strides[0] < 0 else 1], task.windows):
            factor[...] = (factor + np.flip(factor)) / (2 * factor.sum())
        return weights

    def fault(self, out: Array, inputs: Mapping[str, Array], scales: Any) -> str | None:
        if kind_of(out.dtype) in "fc" and np.isnan(out).any():
            return "left outputs unwritten or not a number"
        self._known = self._known or self._sample(inputs)
        for index, exact, error in self._known:
            if self._distance(out[index], exact) > error:
                return mismatch(index, out[index], exact)
        return None

    def _sample(self, inputs: Mapping[str, Array]) -> list[tuple[tuple[int, ...], Any, float]]:
        """Return some indices, each with its exact sum and how far a result may be from that."""
        task, random, known = self._task, np.random.default_rng(0), []
        cval, kernel = inputs["cval"].item() if "cval" in inputs else 0, inputs["kernel"]
        spacing, shape = epsilon(task.types.accumulator), np.array(task.out.shape)
        relative = max(1e-4 / epsilon(FLOAT32), task.terms) * spacing + epsilon(task.out.dtype)
        for _ in range(_SAMPLES):
            # Most faults are at edges, so each index is at one end of its axis half of the time.
            drawn = random.integers(-(shape // 2), shape + shape // 2).clip(0, shape - 1)
            tile = tuple(slice(i, i + 1) for i in drawn)
            values, _ = patch(inputs["x"], task.windows, tile, cval, np.dtype(complex))
            if task.separable:
                weights = math.prod(f.astype(complex) for f in factors(kernel, task.windows))
            else:
                weights = kernel_for(kernel, task.windows, tile).astype(complex)
            error = max(relative, 1e-13) * np.abs(weights).sum() * (np.abs(values).max() + 1)
            rounding = float(kind_of(task.out.dtype) not in "fc")
            known.append((tuple(drawn), (values * weights).sum(), error + rounding))
        return known

    def _distance(self, found: Any, exact: Any) -> float:
        dtype = self._task.out.dtype
        if kind_of(dtype) in "fc":
            return float(abs(complex(found) - exact)) if np.isfinite(found) else 0.0
        if dtype.kind == "b":  # It tells only whether the sum is zero, or a multiple of 256.
            return 0.0 if found or self._task.truncates else float(exact.real)
        limits = np.iinfo(dtype)
        if not self._task.truncates:
            return float(abs(int(found) - min(max(exact.real, limits.min), limits.max)))
        half = 2 ** (limits.bits - 1)
        return float(abs((int(found) - int(exact.real) + half) % (2 * half) - half))
