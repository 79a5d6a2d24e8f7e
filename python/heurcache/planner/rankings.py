"""What is known of one operator on one kind of machine: from this process, a plan file, a store."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ..model.algorithm import Task
from ..model.settings import Settings
from ..store import Record, Source, Store, guarded_store
from ..store.base import Verdicts, add_verdicts, verdicts_of
from ..store.record import scale_of
from ..tuning.predict import Model
from .restamp import RestampedPlan

_MAX_RECENT = 1024
_MAX_MODELS = 256

# A prediction reads this many records on each side of a problem's scale, however large the store.
_NEIGHBOURS = 48
_SCALE_STEP = 2.0

# Seconds after which what other processes have stored is read again.
_REFRESH = 30.0


class RankingIndex:
    def __init__(self, task: Task, identity: str) -> None:
        settings = task.settings
        self.operator = task.problem.operator
        self.identity = identity
        self.store: Store | None = guarded_store(settings.store) if uses_store(settings) else None
        self._plan: RestampedPlan | None = None
        if settings.plan is not None:
            from ..store.plan_file import open_plan

            plan, definition = open_plan(settings.plan, identity), task.problem.owner
            cpu, frozen = task.backend.name == "cpu", settings.mode == "frozen"
            self._plan = RestampedPlan(plan, definition, cpu=cpu, frozen=frozen)
        self._sources: list[Source] = [source for source in (self.store, self._plan) if source]
        self._recent: dict[str, Record] = {}
        self._verdicts: Verdicts | None = None
        self._models: dict[tuple[str, int, int], Model | None] = {}
        self._read_at = time.monotonic()

    def measured(self, problem: str) -> Record | None:
        """Return what this process has measured lately."""
        return self._recent.get(problem)

    def stored(self, problem: str) -> Record | None:
        """Return the stored ranking. A plan file's order holds over the store's."""
        name = self.identity, self.operator, problem
        stored = self.store.get(*name) if self.store else None
        if self._plan and (planned := self._plan.get(*name)):
            return self._plan.refreshed(planned, stored).before(stored)
        return stored

    def save(self, news: Record, whole: Record) -> None:
        """Keep the outcomes of a search. `whole` has the earlier ones too."""
        self._recent.pop(whole.problem, None)
        self._recent[whole.problem] = whole
        for problem in list(self._recent)[:-_MAX_RECENT]:
            self._recent.pop(problem, None)
        self._models = {k: model for k, model in self._models.copy().items() if k[0] != news.family}
        if self._verdicts is not None:
            add_verdicts(self._verdicts, verdicts_of(news))
        if self.store:
            self.store.put([news])

    def refresh(self) -> None:
        """Forget what was derived from the sources."""
        self._verdicts, self._models, self._read_at = None, {}, time.monotonic()

    def verdicts(self) -> Verdicts:
        if time.monotonic() - self._read_at > _REFRESH:
            self.refresh()
        verdicts = self._verdicts
        if verdicts is None:
            verdicts = {}
            for source in self._sources:
                add_verdicts(verdicts, source.verdicts(self.identity, self.operator))
            for record in list(self._recent.values()):
                add_verdicts(verdicts, verdicts_of(record))
            self._verdicts = verdicts
        return verdicts

    def model(self, family: str, sizes: Sequence[float]) -> Model | None:
        """Return a model of the problems around this one. It does not depend on earlier queries."""
        step = round(scale_of(sizes) / _SCALE_STEP)
        key, models = (family, len(sizes), step), self._models
        if key in models:
            return models[key]
        scale = step * _SCALE_STEP
        found = [
            record
            for source in self._sources
            for record in source.near(self.identity, self.operator, family, scale, _NEIGHBOURS)
        ]
        found += [record for record in list(self._recent.values()) if record.family == family]
        distinct = {record.problem: record for record in found if len(record.sizes) == len(sizes)}
        records = sorted(distinct.values(), key=lambda r: (abs(r.scale - scale), r.problem))
        if len(models) >= _MAX_MODELS:
            models = self._models = {}
        model = models[key] = Model(records[: 2 * _NEIGHBOURS]) if records else None
        return model


def uses_store(settings: Settings) -> bool:
    """A frozen plan stands alone, or hosts with different stores would choose differently."""
    if settings.mode == "frozen":
        return settings.plan is None and not settings.deterministic
    return settings.mode in ("auto", "tune")
