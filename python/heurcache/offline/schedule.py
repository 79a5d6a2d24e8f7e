"""The order in which a workload is tuned, and each problem's share of the time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..model.errors import Error, FileFormatError
from ..model.problem import Problem
from ..model.settings import current
from ..store.workload import Entry, merged
from .isolation import Job, Result, Worker
from .problems import pose

# Rough rates of one core, for entries with no recorded time. Only the order depends on them.
_CALL = 1e-6
_PRODUCTS_PER_SECOND = 2e10
_BYTES_PER_SECOND = 2e9

# With less, a search leaves out so many candidates that its ranking misleads.
_LEAST_SHARE = 1.0


def ranked(entries: Sequence[Entry]) -> list[tuple[Entry, float]]:
    """Return each distinct problem with the seconds of all its calls, costliest first.

    Raises, naming the line, for an entry that poses no problem.
    """
    costs, spelt = {}, []
    for entry in entries:
        try:
            problem = pose(entry)
            # Where trials need arguments, they are made from more of the entry than its problem.
            if not problem.owner.needs_arguments:
                entry = replace(entry, operator=problem.operator, arguments=problem.to_json())
            costs[entry.name] = _estimate(problem)
        except Error as error:
            raise FileFormatError(f"{entry.where}: {error}") from None
        spelt.append(entry)
    totals = [(e, e.calls * (e.seconds or costs[e.name])) for e in merged(spelt)]
    return sorted(totals, key=lambda pair: -pair[1])


def share(seconds: float, cost: float, total: float, count: int) -> float:
    """Return a problem's part of some seconds: half goes by cost, and half is divided evenly."""
    if seconds == math.inf:
        return current().budget
    part = seconds * (1 / count + (cost / total if total > 0 else 1 / count)) / 2
    return max(min(max(part, _LEAST_SHARE), seconds), 0.0)


def tune_here(work: Sequence[tuple[Entry, float]], job: Job, seconds: float) -> Iterator[Result]:
    """Yield a result for each entry. Time that one does not need goes to the rest."""
    total = sum(cost for _, cost in work)
    with Worker(job) as worker:
        for done, (entry, cost) in enumerate(work):
            result = worker.tune(entry, share(seconds, cost, total, len(work) - done))
            seconds, total = seconds - result.seconds, total - cost
            yield result


def _estimate(problem: Problem) -> float:
    moving = sum(spec.nbytes for spec in problem.tensors()) / _BYTES_PER_SECOND
    operations: float = problem.owner.count_operations(problem)
    return _CALL + min(moving, 1e9) + operations / _PRODUCTS_PER_SECOND
