"""Counts a program's calls into a workload file, which many processes may share.

A problem is appended at its first call, and again whenever its count has grown by a quarter, so a
process that is killed loses little. Lines of one problem are folded into one when a process ends,
and whenever it has appended much. Each change is made under a lock on the file.
"""

from __future__ import annotations

import atexit
import fcntl
import math
import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Number
from typing import Any

from .. import _core
from ..model.algorithm import Definition, Runner, Task
from ..model.codec import encode
from ..model.errors import warn
from ..model.forks import hold_during_forks
from ..model.interrupts import propagate, suppress
from ..model.settings import chosen_settings
from ..model.text import write_atomically
from ..planner.tuner import in_trial
from ..store.workload import MAX_BYTES, MAX_LINE, SETTINGS, Entry, is_cut_short
from .sampler import Sampler

_PATIENCE = 5.0
_FOLD_AFTER = 1 << 20
_MAX_ITEMS = 16
_RECORDED = re.compile(
    rb'(?P<problem>\{"format": 1, .*, "calls": )(?P<calls>\d+)'
    rb'(?:, "seconds": (?P<seconds>\d[\d.e+-]*))?(?P<end>(?:, "examples": \{.*\})?\})'
)

_files: dict[str, _File] = {}
_lock = threading.RLock()


def recorded(runner: Runner, task: Task) -> Runner:
    """Return a runner that counts its calls, except those that trials make."""
    path, problem = task.settings.record, task.problem
    if path is None or task.empty:
        return runner
    settings = chosen_settings(task.settings, SETTINGS)
    tally = _Tally(Entry(problem.operator, problem.to_json(), settings=settings), problem.owner)
    timed = task.backend.name == "cpu"  # A GPU's work goes on after the call.
    sampler = Sampler(path, task, tally.entry) if task.settings.record_samples else None

    def run(*arguments: Any) -> Any:
        if in_trial():
            return runner(*arguments)
        if sampler:
            sampler.offer(arguments)
        start = time.perf_counter()
        try:
            return runner(*arguments)
        finally:
            if timed:
                tally.seconds = min(tally.seconds, time.perf_counter() - start)
            (_files.get(path) or _files.setdefault(path, _File(path))).count(tally, arguments)

    return run


def flush() -> None:
    """Write every count that is still in memory, and fold the files."""
    for file in list(_files.values()):
        file.write(list(file.pending), fold=True)


class _Tally:
    def __init__(self, entry: Entry, definition: Definition) -> None:
        self.entry = entry
        self._definition = definition
        self.calls = self.written = 0
        self.seconds = math.inf

    def sample(self, arguments: tuple[Any, ...]) -> None:
        """Note what `key=` hides of a call, without which trials could not be given arguments."""
        if hidden := self._definition.examples(arguments):
            found = {name: _example(value) for name, value in hidden.items()}
            examples = {name: value for name, value in found.items() if value is not None}
            self.entry = replace(self.entry, examples=examples)

    def take(self) -> str:
        """Return a line for the calls that have not been written, if there are any."""
        calls = self.calls - self.written
        self.written += calls
        seconds = self.seconds if self.seconds < math.inf else None
        line = replace(self.entry, calls=calls, seconds=seconds).line()
        return line if calls and len(line) <= MAX_LINE else ""


def _example(value: Any) -> Any:
    """Return a number, or the layout of arrays. Strings and objects may be private: None."""
    if isinstance(value, float):
        return encode(float(value))
    short = type(value) in (tuple, list) and len(value) <= _MAX_ITEMS
    with suppress(Exception):  # The key never reads it, so it may be an array that has no spec.
        items = value if short else [value]
        if all(isinstance(item, Number) or _core.is_array(item) for item in items):
            return encode(_core.key_of((value,), {}).values()[0])
    return None


class _File:
    def __init__(self, path: str) -> None:
        self.path = path
        self.pending: set[_Tally] = set()
        self._broken = False
        self._until_fold = _FOLD_AFTER
        if util := sys.modules.get("multiprocessing.util"):  # Its children skip `atexit`.
            util.Finalize(None, flush, exitpriority=0)

    def count(self, tally: _Tally, arguments: tuple[Any, ...]) -> None:
        tally.calls += 1
        if 4 * tally.calls > 5 * tally.written:
            tally.sample(arguments)
            self.write([tally])
        elif not self._broken:
            self.pending.add(tally)

    def write(self, tallies: Iterable[_Tally], *, fold: bool = False) -> None:
        with _lock:
            self.pending.difference_update(tallies)
            data = "".join(tally.take() for tally in tallies).encode()
            if self._broken or not (data or os.path.exists(self.path)):
                return
            try:
                with _locked(self.path) as descriptor:
                    _append(descriptor, data)
                    self._until_fold -= len(data)
                    if fold or self._until_fold < 0:
                        self._until_fold = max(_fold(self.path, descriptor), _FOLD_AFTER)
                return
            except OSError as error:
                propagate(error)
                self._broken, cause = True, error.strerror or error
        warn(f"cannot record to {self.path}: {cause}. Calls go on, but are not recorded")


@contextmanager
def _locked(path: str) -> Iterator[int]:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.002)
                continue
            # Whoever held the lock may have replaced the file.
            if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(descriptor)):
                yield descriptor
                return
        finally:
            os.close(descriptor)
    raise TimeoutError("another process keeps it locked")


def _append(descriptor: int, data: bytes) -> None:
    if size := os.fstat(descriptor).st_size:
        head = os.pread(descriptor, 256, 0).removeprefix(b"\xef\xbb\xbf").lstrip()
        if b"\0" in head[:4] or head[:1] not in b"{" or re.match(rb"\{\s*\n", head):
            raise OSError("it is not a workload in UTF-8")
        if os.pread(descriptor, 1, size - 1) != b"\n":
            last = os.pread(descriptor, MAX_LINE, max(size - MAX_LINE, 0)).rpartition(b"\n")[2]
            if is_cut_short(last.decode(errors="replace").rstrip("\0")) or not last.strip(b"\0"):
                os.ftruncate(descriptor, size - len(last))  # Its writer died.
            else:
                data = b"\n" + data
    while data:
        data = data[os.write(descriptor, data) :]


def _fold(path: str, descriptor: int) -> int:
    """Add up the recorded lines of each problem, leave typed ones be, and return the new size."""
    size = os.fstat(descriptor).st_size
    if not 0 < size <= MAX_BYTES:
        return size
    lines = os.pread(descriptor, size, 0).splitlines()
    kept: dict[bytes | int, bytes] = {}
    for number, line in enumerate(lines):
        match = _RECORDED.fullmatch(line)
        if match and (earlier := _RECORDED.fullmatch(kept.get(match["problem"], b""))):
            line = b"%s%d" % (match["problem"], int(match["calls"]) + int(earlier["calls"]))
            if times := [each["seconds"] for each in (match, earlier) if each["seconds"]]:
                line += b', "seconds": %s' % min(times, key=float)
            line += match["end"]
        kept[match["problem"] if match else number] = line
    data = b"".join(line + b"\n" for line in kept.values())
    if len(kept) < len(lines):
        with suppress(OSError):  # As in a read-only folder. The longer file says the same.
            write_atomically(path, data)
    return len(data)


def _after_fork() -> None:
    """The parent will write the calls that were counted before the fork."""
    for file in _files.values():
        for tally in file.pending:
            tally.calls = tally.written = 0
    _files.clear()


atexit.register(flush)
hold_during_forks(_lock)
os.register_at_fork(after_in_child=_after_fork)
