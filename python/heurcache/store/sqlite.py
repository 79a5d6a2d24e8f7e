"""Rankings in one SQLite file, shared by the processes of one host.

It uses a rollback journal, not WAL: writes are rare, and a reader then creates no file and can use
a read-only folder.
"""

from __future__ import annotations

import json
import os
import sqlite3
import stat
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ..model.forks import hold_during_forks
from ..model.interrupts import propagate, suppress
from .base import MAX_RECORDS, Store, StoreError, Verdicts, verdicts_of
from .record import MALFORMED, Record

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"heur")
_MAGIC = b"SQLite format 3\0"
_APPLICATION_ID_AT = 68

# How long to wait for another process's lock: in a command, in a call, and in a call while the last
# wait was in vain.
_LONG_WAIT, _SHORT_WAIT, _REPEATED_WAIT = 5.0, 0.05, 0.001
_MAX_CONNECTIONS = 8

_NOT_A_STORE = "it is not a store, or is too damaged to tell; it is left as it is"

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


class Locked(StoreError):
    """Another transaction has the file."""


class SqliteStore(Store):
    """While `path` does not exist, `seed` is read in its place; the first write copies it.

    One that is not `patient` hardly waits for a lock: it reads around it, and refuses to write.
    """

    def __init__(self, path: str, seed: str | None = None, *, patient: bool = True) -> None:
        self.patient = patient
        self._wait = _LONG_WAIT if patient else _SHORT_WAIT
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
        with _as_store_errors(), _lock:
            connection = self._connect(create=False)
            try:
                if connection is None or not self._has_tables(connection):
                    return []
                return connection.execute(query, parameters).fetchall()
            except sqlite3.DatabaseError as error:
                if _is_busy(error) and not self.patient:
                    self._set_wait(_REPEATED_WAIT)
                    return self._read_unlocked(query, parameters)
                if not _is_damage(error):
                    raise
                self._require_a_store()
                self._damaged = self._inode  # A write may well not touch the damaged page.
                raise StoreError(
                    f"it is damaged ({error}); the next write will move it to {self.path}.damaged-*"
                ) from error

    def _read_unlocked(self, query: str, parameters: Sequence[object]) -> list[Any]:
        """Read a file that another process has locked, unless that one is changing it."""
        uri = f"{Path(self.path).as_uri()}?immutable=1"
        with suppress(sqlite3.DatabaseError, OSError):
            if (before := _last_commit(self.path)) is not None:
                with closing(sqlite3.connect(uri, uri=True)) as connection:
                    ours = self._has_tables(connection)
                    rows = connection.execute(query, parameters).fetchall() if ours else []
                if _last_commit(self.path) == before:
                    return rows
        return []

    def _set_wait(self, seconds: float) -> None:
        if seconds != self._wait and not self.patient:
            self._wait = seconds
            self.close()

    def _require_a_store(self) -> None:
        """SQLite calls any other file damaged. Only one that was a store may be moved aside."""
        with open(self.path if os.path.exists(self.path) else self._seed, "rb") as file:
            header = file.read(_APPLICATION_ID_AT + 4)
        mark = header[_APPLICATION_ID_AT:]
        if not header.startswith(_MAGIC) or not _APPLICATION_ID.to_bytes(4).startswith(mark):
            self.close()
            raise StoreError(_NOT_A_STORE)

    def _write(self, change: Callable[[sqlite3.Connection], object]) -> None:
        with _as_store_errors(), _lock:
            if self._connection is not None and self._connection.in_transaction:
                raise Locked("a signal handler has interrupted a write")
            if self._damaged is not None and self._damaged == self._inode:
                self._set_aside()
            try:
                self._transact(change)
                self._set_wait(_SHORT_WAIT)
            except sqlite3.DatabaseError as error:
                if _is_busy(error):
                    self._set_wait(_REPEATED_WAIT)
                    self._read_unlocked("SELECT 1", ())  # Refuses another program's database.
                    raise Locked(str(error)) from error
                if not _is_damage(error):
                    raise
                self._require_a_store()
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
            status = os.stat(path)
            inode = status.st_ino
            if not stat.S_ISREG(status.st_mode) or status.st_size == 1:  # SQLite takes 1 for 0.
                raise StoreError(_NOT_A_STORE)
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
            timeout=self._wait,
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
            application, version, pages, tables = connection.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master)"
                " FROM pragma_application_id, pragma_user_version, pragma_page_count"
            ).fetchone()
            if not (application or version or tables) and (connection.in_transaction or not pages):
                return False
            if application != _APPLICATION_ID:
                self.close()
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
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        propagate(error)
        raise StoreError(str(error)) from error


def _last_commit(path: str) -> tuple[int, int] | None:
    """Return what a commit changes, or None during one: the journal then has its header."""
    status = os.stat(path)
    with suppress(FileNotFoundError), open(f"{os.path.realpath(path)}-journal", "rb") as journal:
        if any(journal.read(8)):
            return None
    return status.st_mtime_ns, status.st_size


def _copy(source: str, target: str) -> None:
    """Of several processes that copy at once, the first wins, and none sees half a file."""
    partial = Path(f"{target}.{os.getpid()}.partial")
    try:
        partial.write_bytes(Path(source).read_bytes())
        with suppress(OSError):  # Where there are no links, the store starts empty.
            os.link(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _is_busy(error: sqlite3.DatabaseError) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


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


hold_during_forks(_lock, lambda: _close_all(_connected))
