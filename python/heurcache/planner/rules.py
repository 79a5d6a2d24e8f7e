"""Sets out what an operator has learnt on this kind of machine as thresholds on sizes."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ..backends import for_device
from ..model.algorithm import Definition, Task
from ..model.codec import decode, describe
from ..model.errors import Error, printable
from ..model.problem import OVERLAPS, Problem
from ..model.report import Rules
from ..model.settings import current
from ..store import Record
from ..tuning import thresholds
from ..tuning.sizemap import SizeMap
from . import constraints
from .state import rankings_of


def rules_of(definition: Definition) -> Rules:
    settings = current()
    backend = for_device((definition.obeys_device_setting and settings.device) or "cpu")
    definition.load(backend.name)
    anything = Task(Problem(definition.name, {}, definition), settings, backend, None, False)
    families: dict[tuple[str, int], list[Record]] = {}
    for record in rankings_of(anything).records():
        families.setdefault((record.family, len(record.sizes)), []).append(record)
    blocks = ["\n".join(_lines(definition, records)) for records in families.values()]
    if text := "\n\n".join(filter(None, blocks)):
        return Rules(printable(text))
    return Rules(f"{printable(definition.name)}: nothing has been measured on this kind of machine")


def _lines(definition: Definition, records: list[Record]) -> Iterator[str]:
    sizes = SizeMap(len(records[0].sizes), records)
    failed = {o.who for record in records for o in record.outcomes if o.status == "failed"}
    known = {
        who: algorithm
        for algorithm in definition.kernels.keys
        for candidate in algorithm.candidates
        if (who := (candidate.name, constraints.stamp_of(definition, algorithm))) in sizes.evidence
        if who not in failed
    }
    if not known:
        return
    names = _size_names(definition, records[0])
    trusted = {definition.reference}
    yield f"Problems like {describe(definition.name, records[0].problem)}"
    spans = (
        f"{names[axis]} from {thresholds.number(low)} to {thresholds.number(high)}"
        for axis, (low, high) in thresholds.varying_axes(sizes).items()
    )
    yield "; ".join([f"{len(sizes.records)} measured", *spans])
    tree = thresholds.thresholds(sizes, list(known), names, trusted)
    yield from (f"    {line}" for line in thresholds.lines_of(tree))


def _size_names(definition: Definition, record: Record) -> list[str]:
    generic = [f"size {place}" for place, _ in enumerate(record.sizes, 1)]
    try:
        stored = {**definition.implied, **json.loads(record.problem)}
        values = {name: decode(value, lambda name: None) for name, value in stored.items()}
        overlaps = values.pop(OVERLAPS, ())
        problem = Problem(definition.name, values, definition, overlaps=overlaps)
        task = definition.analyse(problem, current())
        names = list(definition.size_names(task))
    except Error:
        return generic
    return names if len(names) == len(generic) else generic
