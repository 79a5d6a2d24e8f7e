"""Sums up a map of sizes as a small tree of thresholds, for people to read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from .sizemap import SizeMap, Who

_Array = npt.NDArray[np.float64]

_POINTS = 3000
_DEEPEST = 4
_MOST_PAIRED_AXES = 4

# A threshold is shown only if it saves this share of a call's time, on average over all sizes.
_WORTH_SHOWING = 0.004

# In log time, the loss that stands for "may not serve here", and the most that one point counts.
_MOST_LOSS = 2.0


@dataclass(frozen=True)
class Split:
    """Sizes go to `below` if their `measure`, an expression in their names, is under `bound`."""

    measure: str
    bound: float
    below: Split | str
    above: Split | str


def varying_axes(sizes: SizeMap) -> dict[int, tuple[float, float]]:
    """Return the span of each axis that varies, but for those that always equal an earlier one."""
    columns = list(zip(*(record.sizes for record in sizes.records.values()), strict=True))
    return {
        axis: (min(column), max(column))
        for axis, column in enumerate(columns)
        if len(set(column)) > 1 and columns.index(column) == axis
    }


def whole_sizes(sizes: SizeMap, values: dict[int, float]) -> list[float]:
    """Return all the sizes of a problem, given those on `varying_axes`."""
    columns = list(zip(*(record.sizes for record in sizes.records.values()), strict=True))
    return [values.get(columns.index(column), column[0]) for column in columns]


def log_times(
    sizes: SizeMap, candidates: Sequence[Who], points: _Array, trusted: set[str]
) -> _Array:
    """Return each candidate's log time at each point: infinite outside the span of its checks."""
    found = np.full((len(points), len(candidates)), np.inf)
    for column, who in enumerate(candidates):
        evidence = sizes.of(who)
        spans = np.array(evidence.coverage.spans_of()).reshape(-1, 2)
        inside = np.full(len(points), who[0] in trusted)
        if len(spans) or (not sizes.dimensions and evidence.coverage.covers(())):
            inside |= ((spans[:, 0] <= points) & (points <= spans[:, 1])).all(axis=1)
        if evidence.curve.count:
            found[inside, column] = np.log([evidence.curve.seconds(p) or 1 for p in points[inside]])
    return found


def thresholds(
    sizes: SizeMap, candidates: Sequence[Who], names: Sequence[str], trusted: set[str]
) -> Split | str:
    """Return a tree whose leaves name the fastest of the candidates."""
    axes, random = varying_axes(sizes), np.random.default_rng(0)
    drawn = {
        axis: np.exp(random.uniform(math.log(span[0]), math.log(span[1]), _POINTS))
        if span[0] > 0
        else random.uniform(*span, _POINTS)
        for axis, span in axes.items()
    }
    columns = whole_sizes(sizes, drawn)  # type: ignore[arg-type]
    points = np.array([np.broadcast_to(column, _POINTS) for column in columns]).T
    times = log_times(sizes, candidates, points.reshape(_POINTS, -1), trusted)
    with np.errstate(invalid="ignore"):
        losses = np.fmin(times - times.min(axis=1, keepdims=True), _MOST_LOSS)
    measures = {names[axis]: values for axis, values in drawn.items()}
    positive = [axis for axis in axes if axes[axis][0] > 0][:_MOST_PAIRED_AXES]
    for a, b in itertools.combinations(positive, 2):
        measures[f"{names[a]} / {names[b]}"] = drawn[a] / drawn[b]
        measures[f"{names[a]} * {names[b]}"] = drawn[a] * drawn[b]
    return _grow(losses, measures, [name for name, _ in candidates], _DEEPEST)


def _grow(losses: _Array, measures: dict[str, _Array], names: list[str], depth: int) -> Split | str:
    total = losses.sum(axis=0)
    least, best = total.min() - _WORTH_SHOWING * _POINTS, None
    for measure, values in measures.items() if depth and len(losses) > 1 else ():
        order = np.argsort(values)
        below = np.cumsum(losses[order], axis=0)[:-1]
        loss = below.min(axis=1) + (total - below).min(axis=1)
        if loss.min() < least:
            # A product or a ratio must do clearly better than a plain size before it.
            least, best = 0.9 * loss.min(), (measure, values[order[loss.argmin() + 1]])
    if best is None:
        return names[int(total.argmin())]
    side = measures[best[0]] < best[1]
    sides = (
        _grow(losses[part], {m: values[part] for m, values in measures.items()}, names, depth - 1)
        for part in (side, ~side)
    )
    return Split(*best, *sides)


def lines_of(tree: Split | str, keyword: str = "if") -> Iterator[str]:
    if isinstance(tree, str):
        yield tree if keyword == "if" else f"else: {tree}"
        return
    condition = f"{keyword} {tree.measure} < {number(float(f'{tree.bound:.2g}'))}:"
    if isinstance(tree.below, str):
        yield f"{condition} {tree.below}"
    else:
        yield from (condition, *(f"    {line}" for line in lines_of(tree.below)))
    yield from lines_of(tree.above, "elif")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
