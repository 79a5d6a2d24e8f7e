"""Which algorithm wins at which size, as SVG."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...offline.problems import built_in
from .gains import Gain
from .markup import Content, Html, tag

# Each winner has its own shape as well as its own colour. The last is for all the rest.
_SHAPES = (
    "m-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0z",
    "m-4.5-4.5h9v9h-9z",
    "m0-6 6 10.5h-12z",
    "m0-6.5 6.5 6.5-6.5 6.5-6.5-6.5z",
    "m0 6 6-10.5h-12z",
    "m-2-6h4v4h4v4h-4v4h-4v-4h-4v-4h4z",
    "m6 0-10.5 6v-12z",
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0z",
)
_MAX_POINTS = 2000
MAX_PLANES = 6
_MAX_TICKS = 7
_MAX_LOG = 400.0

# x, y, width and height.
Box = tuple[float, float, float, float]


class Winners:
    """Sorts an operator's problems by winner, into no more classes than there are shapes."""

    def __init__(self, gains: Sequence[Gain]) -> None:
        self.gains = [gain for gain in gains if gain.winner]
        self._whole_names = True
        if len(set(map(self._name, self.gains))) > len(_SHAPES):
            self._whole_names = False
        counts = Counter(map(self._name, self.gains))
        kept = counts.most_common(len(_SHAPES) - (len(counts) > len(_SHAPES)))
        self._places = {name: place for place, (name, _) in enumerate(kept)}
        others = len(self.gains) - sum(count for _, count in kept)
        self.classes = kept + [("others", others)] * (others > 0)

    def place(self, gain: Gain) -> int:
        return self._places.get(self._name(gain), len(_SHAPES) - 1)

    def _name(self, gain: Gain) -> str:
        name = gain.timed[0].name
        return name if self._whole_names else name.partition("[")[0]


def lanes(winners: Winners) -> Content:
    """One lane for each winner, with a mark at the size of each problem that it wins."""
    gains = _sample(winners.gains)
    if not gains:
        return tag("p", "No algorithm has passed its check.")
    sizes = [_log_size(gain) for gain in gains]
    axis = _Axis(sizes, 0, 100)
    marks = defaultdict(list)
    for gain, size in zip(gains, sizes, strict=True):
        mark = _mark(winners.place(gain), 0, 14, gain)
        marks[winners.place(gain)].append(tag("svg", mark, x=f"{axis(size):.2f}%"))
    ticks = [(f"{axis(at):.2f}%", text) for at, text in axis.ticks()]
    grid = [tag("line", x1=x, x2=x, y2=28) for x, _ in ticks]
    rows: list[Content] = [
        (tag("div", name, " ", tag("small", f"({count:,})")), tag("svg", grid, marks[place]))
        for place, (name, count) in enumerate(winners.classes)
    ]
    unit = _work_unit(gains[0]) or "elements in the arguments"
    labels = [tag("text", text, x=x, y=14) for x, text in ticks]
    rows.append((tag("div"), tag("svg", labels, tag("text", unit, x="50%", y=32), class_="axis")))
    return tag("div", rows, class_="lanes", role="img", aria_label=f"Winners by {unit}")


def planes(winners: Winners) -> Content:
    """For each of the largest families of like problems, the winners over two of their sizes."""
    families = defaultdict(list)
    for gain in winners.gains:
        families[gain.record.family].append(gain)
    figures = []
    for gains in sorted(families.values(), key=len, reverse=True)[:MAX_PLANES]:
        sample = _sample(gains)
        if len(sample) >= 4 and len(columns := varying(sample)) >= 2:
            figures.append(_plane(winners, sample, columns))
    return tag("div", figures, class_="planes") if figures else None


def _plane(winners: Winners, gains: Sequence[Gain], columns: Mapping[str, Sequence[int]]) -> Html:
    names, logs = list(columns), [list(map(log2, column)) for column in columns.values()]
    frame = Frame(names[:2], logs[:2])
    # Problems that differ only in other sizes share a spot, so its winners stand side by side.
    spots: dict[tuple[float, float], dict[int, Gain]] = defaultdict(dict)
    for gain, spot in zip(gains, zip(*logs[:2], strict=True), strict=True):
        spots[frame.place(spot)].setdefault(winners.place(gain), gain)
    marks = [
        _mark(place, x + 9 * (turn - (len(found) - 1) / 2), y, gain)
        for (x, y), found in spots.items()
        for turn, (place, gain) in enumerate(sorted(found.items()))
    ]
    legend = [(place, winners.classes[place][0]) for place in sorted({*map(winners.place, gains)})]
    caption = f"{len(gains):,} problems like {gains[0].title}"
    caption += f". Also varying: {', '.join(names[2:])}" if names[2:] else ""
    return frame.figure(marks, legend, caption)


class Frame:
    """The axes of a chart over two sizes, or of a strip over one, given their logarithms."""

    def __init__(self, names: Sequence[str], logs: Sequence[Sequence[float]]) -> None:
        self._names = names
        self._bottom = 250 if len(logs) > 1 else 48
        self._across = _Axis(logs[0], 64, 430)
        self._up = _Axis(logs[1], self._bottom, 8) if len(logs) > 1 else None

    def place(self, logs: Sequence[float]) -> tuple[float, float]:
        return self._across(logs[0]), self._up(logs[1]) if self._up else 28

    def cells(self, columns: int, rows: int) -> Iterator[tuple[Box, list[float]]]:
        """Divide the span of the sizes, row by row. Yield each cell and its middle sizes."""
        bands = [(8.0, 40.0, list[float]())]
        if self._up:
            bands = [(y, height, [size]) for y, height, size in self._up.divide(rows)]
        for y, height, sizes in bands:
            for x, width, size in self._across.divide(columns):
                yield (x, y, width, height), [size, *sizes]

    def figure(self, marks: Content, legend: Sequence[tuple[int, str]], caption: Content) -> Html:
        parts: list[Content] = []
        bottom = self._bottom
        for at, text in self._across.ticks():
            x = f"{self._across(at):.1f}"
            parts += tag("line", x1=x, x2=x, y1=8, y2=bottom), tag("text", text, x=x, y=bottom + 16)
        parts.append(tag("text", _short(self._names[0]), x=247, y=bottom + 36))
        if self._up:
            for at, text in self._up.ticks():
                y = f"{self._up(at):.1f}"
                parts.append(tag("line", x1=64, x2=430, y1=y, y2=y))
                parts.append(tag("text", text, x=58, y=y, class_="end"))
            upright = "translate(10 129) rotate(-90)"
            parts.append(tag("text", _short(self._names[1]), transform=upright))
        keys = [tag("span", tag("svg", _mark(at, 7, 7), class_="key"), name) for at, name in legend]
        label, box = " by ".join(reversed(self._names)), f"0 0 440 {bottom + 46}"
        chart = tag("svg", parts, marks, viewBox=box, role="img", aria_label=label)
        return tag("figure", chart, tag("div", keys, class_="legend"), tag("figcaption", caption))


class _Axis:
    """Places base-2 logarithms between two coordinates."""

    def __init__(self, logs: Sequence[float], start: float, end: float) -> None:
        self._logs = sorted(set(logs))
        margin = max(0.06 * (self._logs[-1] - self._logs[0]), 0.05)
        self._low, self._high = self._logs[0] - margin, self._logs[-1] + margin
        self._start, self._length = start, end - start

    def __call__(self, log: float) -> float:
        return self._start + self._length * (log - self._low) / (self._high - self._low)

    def divide(self, count: int) -> Iterator[tuple[float, float, float]]:
        """Yield equal parts of the sizes' span: each one's start, length and middle size."""
        step = (self._logs[-1] - self._logs[0]) / count
        for start in (self._logs[0] + part * step for part in range(count)):
            yield self(start), self(start + step) - self(start), 2 ** (start + step / 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Take powers of ten or of two, or over a narrow range the sizes themselves."""
        logs = self._logs
        for unit in (math.log2(10), 1.0):
            powers = range(math.ceil(self._low / unit), math.floor(self._high / unit) + 1)
            if len(powers) >= 3:
                logs = [power * unit for power in powers]
                break
        kept = logs[:1]
        for log in logs:
            if log - kept[-1] >= (self._high - self._low) / (_MAX_TICKS + 1):
                kept.append(log)
        return [(log, _compact(2**log)) for log in kept]


def _mark(place: int, x: float, y: float, gain: Gain | None = None) -> Html:
    tip = tag("title", f"{gain.timed[0].name} wins {gain.title}") if gain else None
    shape = _SHAPES[min(place, len(_SHAPES) - 1)]
    return tag("path", tip, d=f"M{x:.1f} {y:.1f}{shape}", class_=f"mark {colour(place)}")


def colour(place: int) -> str:
    return f"c{min(place, len(_SHAPES) - 1)}"


def _sample(gains: Sequence[Gain]) -> Sequence[Gain]:
    return gains[:: math.ceil(len(gains) / _MAX_POINTS) or 1]


def varying(gains: Sequence[Gain]) -> dict[str, tuple[int, ...]]:
    """Return the sizes that vary, most varied first. Those that are always equal count as one."""
    rows = [dict(_sizes(_arguments(gain), "")) for gain in gains]
    names = defaultdict(list)
    for name in rows[0]:
        column = tuple(row.get(name, 0) for row in rows)
        if len(set(column)) > 1:
            names[column].append(name)
    ranked = sorted(names, key=lambda column: -len(set(column)))
    return {" = ".join(names[column][:2]): column for column in ranked}


def _sizes(value: Any, name: str) -> Iterator[tuple[str, int]]:
    if type(value) is int:
        yield name, value
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from _sizes(item, f"{name}[{place}]")
    elif isinstance(value, dict):
        for key in ["shape"] if name and "shape" in value and "dtype" in value else value:
            yield from _sizes(value[key], f"{name}.{key}" if name else key)


def _arguments(gain: Gain) -> Any:
    try:
        return json.loads(gain.record.problem)
    except ValueError:
        return {}


def _work_unit(gain: Gain) -> str | None:
    """Return what the product of a record's sizes counts, if that is known."""
    definition = built_in(gain.record.operator)
    return definition.work_unit if definition else None


def _log_size(gain: Gain) -> float:
    arrays: dict[str, int] = {}
    for name, size in _sizes(_arguments(gain), ""):
        array, is_shape, _ = name.rpartition(".shape[")
        if is_shape:
            arrays[array] = arrays.get(array, 1) * size
    if arrays and not _work_unit(gain):
        return log2(sum(arrays.values()))
    return min(max(gain.record.scale, 0.0), _MAX_LOG)


def log2(size: float) -> float:
    return min(math.log2(max(abs(size), 1)), _MAX_LOG)


def _compact(number: float) -> str:
    number = round(number)
    for suffix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if max(size, 1e4) <= number < 1000 * size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.4g}"


def _short(text: str) -> str:
    return text if len(text) <= 38 else text[:37] + "…"
