"""The plan file that a library ships with an operator. Whatever is wrong with it, calls go on."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterator
from dataclasses import replace

from ..model.algorithm import Task
from ..model.interrupts import propagate
from ..store import Record, Source, machines
from ..store.base import Verdicts
from ..store.plan_file import cached_plan
from .restamp import RestampedPlan

_log = logging.getLogger("heurcache")


def open_hints(task: Task, identity: str) -> Source | None:
    """Return the hints for this kind of machine, else the most alike one's as doubtful samples."""
    definition, cpu = task.problem.owner, task.backend.name == "cpu"
    try:
        plan = cached_plan(os.fspath(definition.hints))
    except Exception as error:
        propagate(error)
        _log.info("%s: its hints are ignored: %s", definition.name, error)
        return None
    source = RestampedPlan(plan, definition, cpu=cpu, frozen=False)
    if identity in plan.identities:
        return source
    facts = json.loads(identity).items()
    others = sorted(other for other in plan.identities if machines.is_cpu(other) == cpu)
    nearest = max(others, key=lambda other: len(json.loads(other).items() & facts), default=None)
    return None if nearest is None else _Borrowed(source, nearest)


class _Borrowed(Source):
    def __init__(self, source: Source, identity: str) -> None:
        self._source, self._identity = source, identity

    def get(self, identity: str, operator: str, problem: str) -> None:
        return None

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        found = self._source.near(self._identity, operator, family, scale, count)
        return [replace(record, sampled=True, contended=True, updated=0.0) for record in found]

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        return self._source.verdicts(self._identity, operator)

    def records(self) -> Iterator[Record]:
        return iter(())
