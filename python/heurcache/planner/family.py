"""Problems that differ only in size: one account for their calls, and one map of what is known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _core
from ..model.lazy import lazy
from ..store import Record, Source, Store
from ..store.record import scale_of
from ..tuning.sizemap import SizeMap

# Past this many samples, the oldest spare ones are deleted, so that a store does not grow for ever.
_MOST_SAMPLES = 200
_DELETED_AT_ONCE = 40

# A family with more records than twice this is read only at its ends and around one problem.
_READ_FROM_EACH_END = 112
_READ_NEARBY = 24

_FAR = 1e9  # Beyond every scale.

# Each stored record stands for this many sizes met before.
_SIZES_FOR_A_RECORD = 20


class Family(_core.Account):
    """`name` is an identity, an operator and a family. `sizes` are those of its first problem."""

    # For a built-in operator: the problem being tuned, its state, and the chances passed over.
    pending: Any = None
    passed_over = 0

    # For a user's operator: the seconds of the reference in checks, and of copying and comparing.
    checked = handled = 0.0

    def __init__(
        self, name: tuple[str, str, str], sizes: Sequence[float], sources: Sequence[Source]
    ) -> None:
        self.name = name
        self._sizes, self._sources = sizes, sources
        self._early: list[Record] = []  # Measured before the map was read.
        self._samples = 0

    @lazy
    def map(self) -> SizeMap:
        found = [record for source in self._sources for record in self._read(source)]
        latest = {
            record.problem: record
            for record in (*found, *self._early)
            if len(record.sizes) == len(self._sizes)
        }
        for record in latest.values():
            self._count(record)
        self.experience += _SIZES_FOR_A_RECORD * sum(r.sampled for r in latest.values())
        return SizeMap(len(self._sizes), latest.values())

    def add(self, record: Record) -> bool:
        """Learn from a record. Return whether it widens some candidate's coverage."""
        if "map" not in vars(self) and not record.sampled:
            self._early = [*self._early[-2 * _READ_FROM_EACH_END :], record]
            return False
        self._count(record)
        wider = self.map.add(record)
        self.lessons += 1
        return wider

    def prune(self, store: Store | None) -> None:
        if self._samples <= _MOST_SAMPLES:
            return
        self._samples = _MOST_SAMPLES - _DELETED_AT_ONCE
        spare = self.map.spare_samples()[:_DELETED_AT_ONCE]
        for record in spare:
            self.map.records.pop(record.problem, None)
        if store:  # Another process may have ranked one of these problems since.
            store.delete([r for r in spare if (now := store.get(*r.name)) and now.sampled])

    def _count(self, record: Record) -> None:
        self._samples += record.sampled
        if not record.sampled:
            self.note_ranking(record.sizes)

    def _read(self, source: Source) -> list[Record]:
        found = source.near(*self.name, _FAR, _READ_FROM_EACH_END)
        if len(found) == _READ_FROM_EACH_END:
            found += source.near(*self.name, -_FAR, _READ_FROM_EACH_END)
            if len({record.problem for record in found}) == len(found):
                found += source.near(*self.name, scale_of(self._sizes), _READ_NEARBY)
        return found
