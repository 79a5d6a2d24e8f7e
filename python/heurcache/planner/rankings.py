"""What is known of one operator on one kind of machine: from this process, a plan file, a store."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from ..model.algorithm import Task
from ..model.settings import Settings
from ..store import Record, Source, Store, guarded_store
from ..store.base import Verdicts, add_verdicts, verdicts_of
from ..store.record import scale_of
from ..tuning.predict import Model
from .family import Family
from .restamp import RestampedPlan

_MAX_RECENT = 1024
_MAX_MODELS = 256
_MAX_FAMILIES = 256

# A prediction reads this many records on each side of a problem's scale, however large the store.
_NEIGHBOURS = 48
_SCALE_STEP = 2.0
_LARGEST_OPTION = 4

# Seconds after which what other processes have stored is read again.
_REFRESH = 30.0
_POLL = 1.0  # The same, for their failed checks.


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
        self._hints: Source | None = None
        if task.problem.owner.hints is not None and settings.mode in ("auto", "tune", "frozen"):
            from .hints import open_hints

            self._hints = open_hints(task, identity)
        sources = self._hints, self.store, self._plan
        self._sources: list[Source] = [source for source in sources if source]
        self._families: dict[tuple[str, int], Family] = {}
        self._failures: set[tuple[str, str]] | None = None
        self._polled_at = -math.inf
        self._recent: dict[str, Record] = {}
        self._verdicts: Verdicts | None = None
        self._models: dict[tuple[str, int, int, object], Model | None] = {}
        self._read_at = time.monotonic()

    def measured(self, problem: str) -> Record | None:
        """Return what this process has measured lately."""
        return self._recent.get(problem)

    def stored(self, problem: str) -> Record | None:
        """Return the stored ranking. A plan file's order comes first, and the hints' last."""
        name = self.identity, self.operator, problem
        stored = self.store.get(*name) if self.store else None
        stored = None if stored and stored.sampled else stored
        if self._hints and (hinted := self._hints.get(*name)) and not hinted.sampled:
            stored = stored.before(hinted) if stored else hinted
        if self._plan and (planned := self._plan.get(*name)) and not planned.sampled:
            return self._plan.refreshed(planned, stored).before(stored)
        return stored

    def save(self, news: Record, whole: Record) -> None:
        """Keep the outcomes of a search. `whole` has the earlier ones too."""
        self._recent.pop(whole.problem, None)
        self._recent[whole.problem] = whole
        for problem in list(self._recent)[:-_MAX_RECENT]:
            self._recent.pop(problem, None)
        self._models = {k: model for k, model in self._models.copy().items() if k[0] != news.family}
        self.family(news.family, news.sizes).add(news)
        self._keep(news)

    def save_sample(self, sample: Record, *, routine: bool) -> None:
        """Learn from a sample. A `routine` one is stored only if it changes what may serve."""
        family = self.family(sample.family, sample.sizes)
        if family.add(sample) or not routine or not all(o.passed for o in sample.outcomes):
            self._keep(sample)
        family.prune(self.store)

    def _keep(self, record: Record) -> None:
        if (verdicts := self._verdicts) is not None:
            add_verdicts(verdicts, verdicts_of(record))
        if self.store:
            urgent = not record.sampled or any(o.status == "failed" for o in record.outcomes)
            (self.store.put if urgent else self.store.defer)([record])

    def family(self, name: str, sizes: Sequence[float]) -> Family:
        if (family := self._families.get((name, len(sizes)))) is None:
            family = Family((self.identity, self.operator, name), sizes, self._sources)
            family = self._families.setdefault((name, len(sizes)), family)
            for oldest in list(self._families)[:-_MAX_FAMILIES]:
                self._families.pop(oldest, None)
        return family

    def records(self) -> list[Record]:
        """Return all that is known of the operator on this kind of machine."""
        found = [record for source in self._sources for record in source.records()]
        for family in list(self._families.values()):
            found += family.map.records.copy().values()
        own = self.identity, self.operator
        return list({r.problem: r for r in found if r.name[:2] == own}.values())

    def knows(self, operator: str) -> bool:
        """Return whether the sources have any result for an operator, be it this one or another."""
        return any(source.verdicts(self.identity, operator) for source in self._sources)

    def poll(self) -> bool:
        """Return whether the store has failed checks that it had not when it was last asked."""
        now = time.perf_counter()
        if not self.store or abs(now - self._polled_at) < _POLL:
            return False
        self._polled_at, known = now, self._failures or set()
        stored = self.store.verdicts(self.identity, self.operator)
        self._failures = failures = {who for who, passed in stored.items() if not passed}
        return not failures <= known

    def refresh(self) -> None:
        """Forget what was derived from the sources."""
        self._verdicts, self._models, self._read_at = None, {}, time.monotonic()

    def verdicts(self) -> Verdicts:
        """Return a copy, since other threads go on adding to them."""
        if time.monotonic() - self._read_at > _REFRESH:
            self.refresh()
        verdicts = self._verdicts
        if verdicts is None:
            verdicts = {}
            for source in self._sources:
                add_verdicts(verdicts, source.verdicts(self.identity, self.operator))
            for record in list(self._recent.values()):
                add_verdicts(verdicts, verdicts_of(record))
            if self._failures is None:
                self._failures = {who for who, passed in verdicts.items() if not passed}
            self._verdicts = verdicts
        return verdicts.copy()

    def model(
        self, family: str, sizes: Sequence[float], options: Sequence[int] = ()
    ) -> Model | None:
        """Return a model of the problems around this one. It does not depend on earlier queries.

        The sizes at `options` must be equal where they are small.
        """
        step = round(scale_of(sizes) / _SCALE_STEP)
        small = _small(sizes, options)
        key, models = (family, len(sizes), step, small), self._models
        if key in models:
            return models[key]
        scale = step * _SCALE_STEP
        found = [
            record
            for source in self._sources
            for record in source.near(self.identity, self.operator, family, scale, _NEIGHBOURS)
        ]
        found += [record for record in list(self._recent.values()) if record.family == family]
        distinct = {
            record.problem: record
            for record in found
            if len(record.sizes) == len(sizes) and _small(record.sizes, options) == small
        }
        records = sorted(distinct.values(), key=lambda r: (abs(r.scale - scale), r.problem))
        if len(models) >= _MAX_MODELS:
            models = self._models = {}
        model = models[key] = Model(records[: 2 * _NEIGHBOURS]) if records else None
        return model


def _small(sizes: Sequence[float], options: Sequence[int]) -> tuple[float | None, ...]:
    return tuple(
        sizes[place] if abs(sizes[place]) <= _LARGEST_OPTION else None for place in options
    )


def uses_store(settings: Settings) -> bool:
    """A frozen plan stands alone, or hosts with different stores would choose differently."""
    if settings.mode == "frozen":
        return settings.plan is None and not settings.deterministic
    return settings.mode in ("auto", "tune")
