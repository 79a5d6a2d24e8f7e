"""Stored outcomes of algorithms that have since changed or gone."""

from __future__ import annotations

from collections.abc import Iterable

from ..model.algorithm import Definition, Plan, Task
from ..model.errors import warn
from ..store.base import candidate_name
from ..store.record import are_siblings
from .choose import ranking_of
from .constraints import stamp_of
from .state import rankings_of, walk

_warned: set[str] = set()


def stale(definition: Definition, stored: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Return what has become of each stored name and version that is no longer a candidate's."""
    versions: dict[str, set[str]] = {}
    for algorithm in list(definition.kernels.keys):
        stamp = stamp_of(definition, algorithm)
        for candidate in algorithm.candidates:
            known = versions.setdefault(candidate.name, set())
            known.update((stamp, algorithm.format_1_stamp or stamp))
    stored = list(stored)
    current = {name: version for name, version in stored if version in versions.get(name, ())}
    return {
        (name, version): "has changed" if name in versions else "no longer exists"
        for name, version in stored
        if version not in versions.get(name, ())
        and not (name in current and are_siblings(version, current[name]))
    }


def warn_if_stale(plan: Plan, path: str) -> None:
    """Say, once for each plan file, that a frozen choice was made without some of its results."""
    if path in _warned:
        return
    for node in walk(plan):
        if node.origin == "pinned" or node.task.empty:
            continue
        for (name, _), fate in _ignored(node.task).items():
            _warned.add(path)
            warn(
                f"the plan {path} is stale: {name!r} of {node.task.problem.operator} {fate}, so its"
                " results are ignored. Run `heurcache tune` again, with the minor version of"
                " Python that is deployed; `heurcache check` lists all that is stale"
            )
            return


def _ignored(task: Task) -> dict[tuple[str, str], str]:
    definition = task.problem.owner
    if record := ranking_of(task)[0]:
        return stale(definition, ((o.name, o.version) for o in record.outcomes))
    # A prediction misses only the candidates of which the plan has no current result at all.
    judged = {(candidate_name(name), version) for name, version in rankings_of(task).verdicts()}
    found = stale(definition, judged)
    current = {name for name, _ in judged - found.keys()}
    return {key: fate for key, fate in found.items() if key[0] not in current}
