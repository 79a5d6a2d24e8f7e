"""The map from sizes to algorithms that real calls have taught an operator, as SVG."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ...tuning import thresholds
from ...tuning.sizemap import SizeMap, Who
from . import maps
from .gains import Gain
from .markup import Content, Html, tag

_COLUMNS, _ROWS = 61, 40
_MAX_DOTS = 500


def figures(gains: Sequence[Gain]) -> list[Html]:
    """Draw the largest families whose sizes vary and that have been sampled."""
    families = defaultdict(list)
    for gain in gains:
        families[gain.record.family, len(gain.record.sizes)].append(gain)
    sampled = [each for each in families.values() if any(gain.record.sampled for gain in each)]
    largest = sorted(sampled, key=len, reverse=True)[: maps.MAX_PLANES]
    return [figure for family in largest if (figure := _figure(family))]


def _figure(gains: Sequence[Gain]) -> Html | None:
    records = [gain.record for gain in gains]
    sizes = SizeMap(len(records[0].sizes), records)
    candidates = _candidates(sizes)
    columns = list(zip(*(record.sizes for record in records), strict=True))
    axes = sorted(thresholds.varying_axes(sizes), key=lambda axis: -len(set(columns[axis])))
    if not (candidates and axes):
        return None
    named: dict[tuple[float, ...], str] = {v: k for k, v in maps.varying(gains).items()}
    names = [named.get(column, f"size {place}") for place, column in enumerate(columns, 1)]
    logs = [[maps.log2(size) for size in columns[axis]] for axis in axes[:2]]
    frame = maps.Frame([names[axis] for axis in axes[:2]], logs)
    fixed = {axis: statistics.median_low(columns[axis]) for axis in axes[2:]}
    cells = list(frame.cells(_COLUMNS, _ROWS))
    points = [
        thresholds.whole_sizes(sizes, fixed | dict(zip(axes, at, strict=False))) for _, at in cells
    ]
    times = thresholds.log_times(sizes, candidates, np.array(points), {"reference"})
    winners = np.where(np.isfinite(times.min(axis=1)), times.argmin(axis=1), -1).tolist()
    spots = itertools.islice(zip(*logs, strict=True), _MAX_DOTS)
    dots = (tag("circle", r=1.2, cx=f"{x:.1f}", cy=f"{y:.1f}") for x, y in map(frame.place, spots))
    legend = [(place, candidates[place][0]) for place in sorted(set(winners) - {-1})]
    tree = thresholds.thresholds(sizes, candidates, names, {"reference"})
    caption = f"Problems like {gains[0].title}. Each dot is one of {len(gains):,} measurements."
    caption += "".join(f" {names[axis]} is {size:,.0f} here." for axis, size in fixed.items())
    regions = _regions([box for box, _ in cells], winners, candidates)
    rules = tag("pre", "\n".join(thresholds.lines_of(tree)))
    return frame.figure((regions, dots), legend, (caption, rules))


def _candidates(sizes: SizeMap) -> list[Who]:
    """Return the latest version of each algorithm that has not failed, the most measured first."""
    outcomes = [outcome for record in sizes.records.values() for outcome in record.outcomes]
    failed = {outcome.who for outcome in outcomes if outcome.status == "failed"}
    latest = {outcome.name: outcome.who for outcome in outcomes}
    timed = [who for who in latest.values() if who not in failed and who in sizes.evidence]
    return sorted(timed, key=lambda who: -sizes.evidence[who].curve.count)


def _regions(
    boxes: Sequence[maps.Box], winners: Sequence[int], candidates: Sequence[Who]
) -> Iterator[Content]:
    """Yield one path for each winner, of the cells that it wins."""
    paths: dict[int, str] = defaultdict(str)
    cells = zip(boxes, winners, strict=True)
    for (y, winner), run in itertools.groupby(cells, lambda cell: (cell[0][1], cell[1])):
        (x, _, width, height), *rest = (box for box, _ in run)
        paths[winner] += f"M{x:.2f} {y:.2f}h{width * (1 + len(rest)):.2f}v{height:.2f}H{x:.2f}z"
    for winner in sorted(paths.keys() - {-1}):
        title = tag("title", candidates[winner][0])
        yield tag("path", title, d=paths[winner], class_=f"region {maps.colour(winner)}")
