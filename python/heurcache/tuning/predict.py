"""Guesses each candidate's time on an unmeasured problem from measured ones of its family.

Log time is modelled over log sizes by a Gaussian process: a linear part for the power law that
carries over long distances, and a local part for caches and thresholds. Where an algorithm has a
cost model, the process learns only the model's error.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from ..model import machine
from ..store import Record

_Array = npt.NDArray[np.float64]

# Variances in (natural log of time)², and a distance in doublings.
_LEVEL, _SLOPE, _LOCAL, _NOISE = 100.0, 0.5, 0.5, 0.01
_REACH = 3.0
NEARNESS_SCALE = _REACH / 3**0.5

# A cost model's error varies far less than a time does.
_MODELLED_SLOPE, _MODELLED_LOCAL = 0.005, 0.1


def position(sizes: Sequence[float]) -> _Array:
    values = np.asarray(sizes, np.float64)
    doublings: _Array = np.log2(2 * np.maximum(np.abs(values), 0.5))
    return np.where(values < 0, -doublings, doublings)


class Model:
    """Fitted on demand for each candidate. `records` all have the same number of sizes."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = sorted(records, key=lambda record: record.problem)
        self.points = np.array([position(record.sizes) for record in self._records])
        self._centre = self.points.mean(axis=0)
        self._seen: dict[tuple[str, str], dict[int, tuple[float, float | None]]] = {}
        for row, record in enumerate(self._records):
            for outcome in record.outcomes:
                if outcome.seconds is not None:
                    rows = self._seen.setdefault((outcome.name, outcome.version), {})
                    rows[row] = max(outcome.seconds, 1e-9), outcome.estimate
        self._fits: dict[tuple[str, str, bool], Any] = {}

    def nearest(self, sizes: Sequence[float]) -> list[Record]:
        """Return the records, the nearest first."""
        distances = ((self.points - position(sizes)) ** 2).sum(axis=1)
        return [self._records[row] for row in np.argsort(distances, kind="stable")]

    def predictor(self, sizes: Sequence[float]) -> Callable[[str, str, float | None], float | None]:
        """Return a function from a candidate's name, version and estimate to seconds, or None."""
        point = position(sizes)[None]
        covariances = [self._covariance(point, self.points, m)[0] for m in (False, True)]

        def predict(name: str, version: str, estimate: float | None) -> float | None:
            seen = self._seen.get((name, version))
            if not seen:
                return None
            modelled = bool(estimate) and all(modelled for _, modelled in seen.values())
            if (fitted := self._fitted(name, version, modelled)) is None:
                return None
            rows, mean, weights = fitted
            scale = estimate if estimate and modelled else 1.0
            return scale * float(np.exp(min(mean + covariances[modelled][rows] @ weights, 50)))

        return predict

    def surface(self, name: str, version: str, *, estimated: bool) -> _core.Surface | None:
        """Return what `predictor` computes for one candidate, as a route evaluates it."""
        if not (seen := self._seen.get((name, version))):
            return None
        modelled = estimated and all(estimate for _, estimate in seen.values())
        slope, local = (_MODELLED_SLOPE, _MODELLED_LOCAL) if modelled else (_SLOPE, _LOCAL)
        if (found := self._fitted(name, version, modelled)) is None:
            return None
        rows, mean, fitted = found
        weights = np.zeros(len(self.points))
        weights[rows] = fitted
        slopes = slope * (weights[:, None] * (self.points - self._centre)).sum(axis=0)
        level = mean + _LEVEL * weights.sum() - (slopes * self._centre).sum()
        return _core.Surface(level, slopes, local * weights, modelled)

    def _fitted(self, name: str, version: str, modelled: bool) -> Any:
        if (key := (name, version, modelled)) not in self._fits:
            if machine.is_cramped():  # The BLAS ends the process if it cannot have its buffer.
                return None
            self._fits[key] = self._fit(self._seen[name, version], modelled)
        return self._fits[key]

    def _fit(self, seen: Mapping[int, tuple[float, float | None]], modelled: bool) -> Any:
        rows = np.array(list(seen))
        logs = np.log(
            [time / (guess if modelled and guess else 1) for time, guess in seen.values()]
        )
        points = self.points[rows]
        covariance = self._covariance(points, points, modelled) + _NOISE * np.eye(len(rows))
        return rows, logs.mean(), np.linalg.solve(covariance, logs - logs.mean())

    def _covariance(self, a: _Array, b: _Array, modelled: bool) -> _Array:
        slope, local = (_MODELLED_SLOPE, _MODELLED_LOCAL) if modelled else (_SLOPE, _LOCAL)
        a, b = a - self._centre, b - self._centre
        distance = np.sqrt(((a[:, None] - b[None]) ** 2).sum(axis=2)) / NEARNESS_SCALE
        matern = (1 + distance) * np.exp(-distance)
        covariance: _Array = _LEVEL + slope * (a[:, None] * b[None]).sum(axis=2) + local * matern
        return covariance
