"""Rankings in one SQLite file, shared by the processes of one host.

It uses a rollback journal, not WAL: writes are rare, and a reader then creates no file and can use
a read-only folder.
"""

from __future__ import annotations

import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .base import MAX_RECORDS, Store, StoreError, Verdicts, verdicts_of
from .record import MALFORMED, Record

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"heur")
_BUSY_SECONDS = 5.0
_MAX_CONNECTIONS = 8

_SCHEMA = (
    "CREATE TABLE machines (id INTEGER PRIMARY KEY, identity TEXT NOT NULL UNIQUE)",
    """CREATE TABLE records (
        id INTEGER PRIMARY KEY, machine INTEGER NOT NULL, operator TEXT NOT NULL,
        problem TEXT NOT NULL, family TEXT NOT NULL, scale REAL NOT NULL, body TEXT NOT NULL,
        UNIQUE (machine, operator, problem))""",
    "CREATE INDEX neighbours ON records (machine, operator, family, scale)",
    """CREATE TABLE verdicts (
        machine INTEGER NOT NULL, operator TEXT NOT NULL, name TEXT NOT NULL,
        version TEXT NOT NULL, passed INTEGER NOT NULL,
        PRIMARY KEY (machine, operator, name, version)) WITHOUT ROWID""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_MINE = "machine = (SELECT id FROM machines WHERE identity = ?) AND operator = ?"
_GET = f"SELECT body FROM records WHERE {_MINE} AND problem = ?"

# One lock for all files, taken across a fork: SQLite's record of its file locks is per process, and
# a child must inherit neither a connection nor a transaction.
_lock = threading.RLock()
_connected: list[weakref.ref[SqliteStore]] = []


class SqliteStore(Store):
    """While `path` does not exist, `seed` is read in its place; the first write copies it."""

    def __init__(self, path: str, seed: str | None = None) -> None:
        self.path = os.path.abspath(path)
        self._seed = os.path.abspath(seed or path)
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._ready = False
        self._damaged: int | None = None  # The inode of a file that a read has found damaged.

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._ready = None, False

    def get(self, identity: str, operator: str, problem: str) -> Record | None:
        rows = self._read(_GET, identity, operator, problem)
        return _record(identity, operator, problem, rows[0][0]) if rows else None

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        select = f"SELECT problem, body FROM records WHERE {_MINE} AND family = ? AND scale"
        rows = []
        for side in ("<= ? ORDER BY scale DESC", "> ? ORDER BY scale"):
            rows += self._read(f"{select} {side} LIMIT ?", identity, operator, family, scale, count)
        return [record for row in rows if (record := _record(identity, operator, *row))]

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        query = f"SELECT name, version, passed FROM verdicts WHERE {_MINE}"
        rows = self._read(query, identity, operator)
        return {(name, version): bool(passed) for name, version, passed in rows}

    def records(self) -> Iterator[Record]:
        query = """SELECT records.id, identity, operator, problem, body FROM records
            JOIN machines ON machines.id = machine WHERE records.id > ? ORDER BY 1 LIMIT 1000"""
        last = 0
        while rows := self._read(query, last):  # In pages, so that writers are not kept waiting.
            last = rows[-1][0]
            yield from (record for row in rows if (record := _record(*row[1:])))

    def put(self, records: Iterable[Record]) -> None:
        listed = list(records)
        self._write(lambda connection: _insert(connection, listed))

    def delete(self, records: Iterable[Record]) -> None:
        keys = [record.name for record in records]
        statement = f"DELETE FROM records WHERE {_MINE} AND problem = ?"
        self._write(lambda connection: connection.executemany(statement, keys))

    def _read(self, query: str, *parameters: object) -> list[Any]:
        with _exclusively():
            connection = self._connect(create=False)
            try:
                if connection is None or not self._has_tables(connection):
                    return []
                return connection.execute(query, parameters).fetchall()
            except sqlite3.DatabaseError as error:
                if not _is_damage(error):
                    raise
                self._damaged = self._inode  # A write may well not touch the damaged page.
                raise StoreError(
                    f"it is damaged ({error}); the next write will move it to {self.path}.damaged-*"
                ) from error

    def _write(self, change: Callable[[sqlite3.Connection], object]) -> None:
        with _exclusively():
            if self._damaged is not None and self._damaged == self._inode:
                self._set_aside()
            try:
                self._transact(change)
            except sqlite3.DatabaseError as error:
                if not _is_damage(error):
                    raise
                aside = self._set_aside()
                self._transact(change)
                raise StoreError(f"it was damaged, and has been moved to {aside}") from error

    def _transact(self, change: Callable[[sqlite3.Connection], object]) -> None:
        connection = self._connect(create=True)
        assert connection is not None
        self._has_tables(connection)  # Refuses a foreign file before any lock or journal is made.
        try:
            connection.execute("BEGIN IMMEDIATE")
            if not self._has_tables(connection):
                for statement in _SCHEMA:
                    connection.execute(statement)
            change(connection)
            connection.execute("COMMIT")
        except BaseException:
            self.close()  # Rolls back.
            raise

    def _connect(self, *, create: bool) -> sqlite3.Connection | None:
        path = self.path
        if self._seed != path and not os.path.exists(path) and os.path.exists(self._seed):
            if create:
                _copy(self._seed, path)
            else:
                path = self._seed
        try:
            inode = os.stat(path).st_ino
        except FileNotFoundError:
            inode = None
        if self._connection is not None and inode == self._inode:
            return self._connection
        self.close()  # The file was removed or replaced.
        if inode is None:
            if not create:
                return None
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
        self._connection = sqlite3.connect(
            f"{Path(path).as_uri()}?mode={'rwc' if create else 'rw'}",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        self._inode = inode or os.stat(path).st_ino
        _connected[:] = [other for other in _connected if other() not in (None, self)]
        _connected.append(weakref.ref(self))
        _close_all(_connected[:-_MAX_CONNECTIONS])
        return self._connection

    def _has_tables(self, connection: sqlite3.Connection) -> bool:
        """Return False for an empty file; raise for one that is not a store of this format."""
        if not self._ready:
            application, version, tables = connection.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master)"
                " FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not (application or version or tables):
                return False
            if application != _APPLICATION_ID:
                raise StoreError("it is another program's database")
            if version != FORMAT:
                raise StoreError(f"it has format {version}, and this version reads format {FORMAT}")
            self._ready = True
        return True

    def _set_aside(self) -> str:
        self.close()
        self._damaged, self._seed = None, self.path
        aside = f"{self.path}.damaged-{time.time_ns()}"
        with suppress(FileNotFoundError):
            if os.stat(self.path).st_ino == self._inode:  # Else another process has done it.
                os.rename(self.path, aside)
                os.rename(f"{self.path}-journal", f"{aside}-journal")
        return aside


@contextmanager
def _exclusively() -> Iterator[None]:
    try:
        with _lock:
            yield
    except (sqlite3.Error, OSError) as error:
        raise StoreError(str(error)) from error


def _copy(source: str, target: str) -> None:
    """Of several processes that copy at once, the first wins, and none sees half a file."""
    partial = Path(f"{target}.{os.getpid()}.partial")
    try:
        partial.write_bytes(Path(source).read_bytes())
        with suppress(OSError):  # Where there are no links, the store starts empty.
            os.link(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _record(identity: str, operator: str, problem: str, body: str) -> Record | None:
    """A malformed row is a miss, and the next measurement replaces it."""
    try:
        return Record.from_body(identity, operator, problem, json.loads(body))
    except MALFORMED:
        return None


def _insert(connection: sqlite3.Connection, records: Sequence[Record]) -> None:
    execute = connection.execute
    for record in records:
        identity, operator, problem = key = record.name
        execute("INSERT OR IGNORE INTO machines (identity) VALUES (?)", [identity])
        (machine,) = execute("SELECT id FROM machines WHERE identity = ?", [identity]).fetchone()
        connection.executemany(
            """INSERT INTO verdicts VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (machine, operator, name, version)
            DO UPDATE SET passed = min(passed, excluded.passed)""",
            [(machine, operator, *who, passed) for who, passed in verdicts_of(record).items()],
        )
        if older := execute(_GET, key).fetchone():
            record = record.over(_record(*key, older[0]))
        body = json.dumps(record.body(), separators=(",", ":"))
        execute(
            "REPLACE INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (machine, operator, problem, record.family, record.scale, body),
        )
    # A write gives a record the highest id. Counting takes a scan, so the ids are tried first.
    (span,) = execute("SELECT max(id) - (SELECT min(id) FROM records) FROM records").fetchone()
    if span and span >= MAX_RECORDS:
        (count,) = execute("SELECT count(*) FROM records").fetchone()
        oldest = "SELECT id FROM records ORDER BY id LIMIT ?"
        execute(f"DELETE FROM records WHERE id IN ({oldest})", [max(count - MAX_RECORDS, 0)])


def _close_all(stores: Iterable[weakref.ref[SqliteStore]]) -> None:
    for reference in stores:
        if store := reference():
            store.close()


def _before_fork() -> None:
    _lock.acquire()
    _close_all(_connected)


os.register_at_fork(
    before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
)
