"""Makes generated arguments share memory as those of the recorded call did."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import _core, arrays
from ..arrays import host
from ..model.problem import Problem
from ..model.specs import TensorSpec
from ..tuning.leaves import leaves
from ..tuning.verify import digest


def overlaid(problem: Problem, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments with the problem's overlaps, as far as they can be given those."""
    named = {
        name if array is value else f"{name}[{place}]": array
        for name, value in arguments.items()
        for place, array in enumerate(_core.arrays_within(value))
    }
    replacements: dict[int, Any] = {}
    for offsets in _groups(problem):
        if not offsets.keys() <= named.keys():
            continue
        # Where arrays meet, the last one's values stay, and those of an output mean nothing.
        names = sorted(offsets, key=lambda n: n.partition("[")[0] not in problem.owner.written)
        members, starts = [named[name] for name in names], [offsets[name] for name in names]
        specs = set(map(arrays.spec_of, members))
        if len(specs) == len(set(starts)) == 1:
            replacements.update({id(member): members[-1] for member in members})
        elif all(spec.device == "cpu" and not spec.dtype.hasobject for spec in specs):
            replacements.update(zip(map(id, members), host.overlay(members, starts), strict=True))
    return {name: _replaced(value, replacements) for name, value in arguments.items()}


def reunited(problem: Problem, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Make one array of a sample's inputs that are equal, as those of `f(a, a)` come back."""
    first: dict[object, Any] = {}
    found = dict(arguments)
    for name, value in arguments.items():
        spec = problem.values[name]
        if type(spec) is TensorSpec and name not in problem.owner.outputs:
            found[name] = first.setdefault((spec, digest(leaves(value, ""))), value)
    return found


def _groups(problem: Problem) -> list[dict[str, int]]:
    """Return, for each block of memory, where its arrays start."""
    groups: dict[str, dict[str, int]] = {}
    for first, side, second, *distance in problem.overlaps:
        own, other = (groups.setdefault(name, {name: 0}) for name in (first, second))
        shift = own[first] + (-1 if side == "after" else 1) * sum(distance) - other[second]
        if other is not own:
            own.update({name: offset + shift for name, offset in other.items()})
            groups.update(dict.fromkeys(other, own))
    return list({id(group): group for group in groups.values()}.values())


def _replaced(value: Any, replacements: Mapping[int, Any]) -> Any:
    if type(value) is dict:
        return {key: _replaced(item, replacements) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_replaced(item, replacements) for item in value)
    return replacements.get(id(value), value)
