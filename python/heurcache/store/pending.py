"""Results that wait beside a SQLite store, because it was locked or a commit was too costly.

Each put is one small file in the folder `<store>-pending`, which needs no lock and survives the
process. Reads include these files, and the next commit of any process moves them into the store.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..model.interrupts import suppress
from .base import Verdicts, add_verdicts, nearest, verdicts_of
from .record import MALFORMED, Name, Record
from .sqlite import Locked, SqliteStore

_SUFFIX = ".put"
_MAX_FILES = 64


class StoreWithPending(SqliteStore):
    def __init__(self, path: str, seed: str | None = None, *, patient: bool = True) -> None:
        super().__init__(path, seed, patient=patient)
        self._folder = f"{self.path}-pending"
        self._files: dict[str, list[Record]] = {}
        self._commit_works = False
        self._deferred = 0

    def get(self, identity: str, operator: str, problem: str) -> Record | None:
        pending = self._pending(identity, operator)
        record = super().get(identity, operator, problem)
        for news in pending:
            if news.problem == problem:
                record = news.over(record)
        return record

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        pending = [news for news in self._pending(identity, operator) if news.family == family]
        found = super().near(identity, operator, family, scale, count)
        return nearest(_merged(found, pending), scale, count) if pending else found

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        pending = self._pending(identity, operator)
        verdicts = super().verdicts(identity, operator)
        for news in pending:
            add_verdicts(verdicts, verdicts_of(news))
        return verdicts

    def records(self) -> Iterator[Record]:
        pending = _flat(self._read_files())
        return iter(_merged(super().records(), pending)) if pending else super().records()

    def put(self, records: Iterable[Record]) -> None:
        listed = list(records)
        try:
            self._commit(listed)
        except Locked:
            if self.patient:
                raise
            self._write_file(listed)

    def defer(self, records: Iterable[Record]) -> None:
        if self._commit_works and self._deferred < _MAX_FILES:
            self._write_file(list(records))
        else:
            self.put(records)

    def flush(self) -> None:
        if self._deferred and os.path.isdir(self._folder):
            with suppress(Locked):
                self._commit([])

    def delete(self, records: Iterable[Record]) -> None:
        if self._read_files():
            self._commit([])
        super().delete(records)

    def _commit(self, records: list[Record]) -> None:
        """Another process may commit the same files, which is harmless: a merge is idempotent."""
        files, self._commit_works = self._read_files(), False
        super().put([*_flat(files), *records])
        self._commit_works, self._deferred = True, 0
        for name in files:
            with suppress(OSError):
                os.unlink(os.path.join(self._folder, name))
        if files:
            with suppress(OSError):
                os.rmdir(self._folder)

    def _write_file(self, records: list[Record]) -> None:
        name = f"{time.time_ns():020}-{os.urandom(4).hex()}{_SUFFIX}"
        data = json.dumps([[*record.name, record.body()] for record in records]).encode()
        self._deferred += 1
        while True:  # A commit may remove the empty folder at any moment.
            with suppress(FileNotFoundError):
                Path(self._folder, name).write_bytes(data)
                self._files = {**self._files, name: records}
                return
            os.makedirs(self._folder, exist_ok=True)

    def _pending(self, identity: str, operator: str) -> list[Record]:
        """Read these before the store, so that a commit in between hides nothing."""
        found = _flat(self._read_files())
        return [news for news in found if news.operator == operator and news.identity == identity]

    def _read_files(self) -> dict[str, list[Record]]:
        files, known = {}, self._files
        with suppress(OSError):
            for name in sorted(os.listdir(self._folder)):
                if name in known:
                    files[name] = known[name]
                elif name.endswith(_SUFFIX):
                    with suppress(OSError, *MALFORMED):  # Gone, or not yet whole.
                        rows = json.loads(Path(self._folder, name).read_bytes())
                        files[name] = [Record.from_body(*row) for row in rows]
        self._files = files
        return files


def _flat(files: dict[str, list[Record]]) -> list[Record]:
    return [record for records in files.values() for record in records]


def _merged(stored: Iterable[Record], pending: Iterable[Record]) -> list[Record]:
    records: dict[Name, Record] = {record.name: record for record in stored}
    for news in pending:
        records[news.name] = news.over(records.pop(news.name, None))
    return list(records.values())
