"""Has problems measured in a worker process, so that no candidate can crash or hang the caller."""

from __future__ import annotations

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any, Literal, Self

from ..store.record import Name, Record
from ..store.workload import Entry

# For imports, generators and references, which get this many times the time of a candidate.
SETUP_FACTOR = 10


@dataclass(frozen=True)
class Job:
    """How to tune. What `store`, `plan` and `known` hold is measured again only under `force`.

    `budget` is the seconds for one problem; with 0, it is only looked up. `timeout` is the seconds
    for one run of one candidate. `environment` changes the worker's; None unsets.
    """

    imports: tuple[str, ...] = ()
    budget: float = 3.0
    timeout: float = 30.0
    store: str | None = field(default="none", repr=False)  # A URL may hold a password.
    plan: str | None = None
    force: bool = False
    environment: Mapping[str, str | None] = field(default_factory=dict)
    known: tuple[Record, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Result:
    """`records` has the entry's own first, then its sub-operators'. `seconds` went on measuring."""

    entry: Entry
    status: Literal["tuned", "known", "left", "failed"]
    records: tuple[Record, ...] = ()
    reason: str | None = None
    seconds: float = 0.0


def tune_entry(entry: Entry, job: Job) -> Result:
    """Tune one entry in a process of its own. It writes to no store."""
    with Worker(job) as worker:
        return worker.tune(entry, job.budget)


class Worker:
    """One process at a time, replaced whenever it dies."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._process: subprocess.Popen[bytes] | None = None
        # All that has been learnt, for the process that takes over.
        self._learnt: dict[Name, Record] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if process := self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # With any compiler that it has started.
            process.wait()
            self._connection.close()
            self._running.close()
        self._process = None

    def tune(self, entry: Entry, budget: float) -> Result:
        failures: dict[tuple[Name, str], Record] = {}
        while True:
            try:
                result = self._attempt(entry, budget)
            except (EOFError, ConnectionError):
                cause, failure = self._cause_of_exit()
            else:
                if result.status == "failed":  # A fault on a GPU can leave its context unusable.
                    self.close()
                return (
                    replace(result, status="tuned")
                    if failures and result.status == "known"
                    else result
                )
            if failure is None:
                return Result(entry, "failed", reason=f"the worker {cause} outside any candidate")
            name, (outcome,) = failure.name, failure.outcomes
            if failures.setdefault((name, outcome.name), failure) is not failure:
                return Result(entry, "failed", reason=f"{outcome.name} {cause}")
            explained = replace(failure, outcomes=(replace(outcome, reason=cause),))
            self._learnt[name] = explained.over(self._learnt.get(name))

    def _attempt(self, entry: Entry, budget: float) -> Result:
        process = self._process or self._start()
        self._connection.send((entry, budget))
        while True:
            # A child of the worker may keep the connection open after the worker's death.
            while not self._connection.poll(0.25):
                if process.poll() is not None and not self._connection.poll():
                    raise EOFError
            message = self._connection.recv()
            if isinstance(message, Result):
                return message
            self._learnt[message.name] = message

    def _start(self) -> subprocess.Popen[bytes]:
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        self._connection: Connection[Any, Any] = Connection(ours.detach())
        self._running = tempfile.TemporaryFile()  # noqa: SIM115
        descriptors = theirs.fileno(), self._running.fileno()
        paths = os.pathsep.join(path or os.getcwd() for path in sys.path)
        environment = {**os.environ, "PYTHONPATH": paths, **self._job.environment}
        with theirs:
            theirs.setblocking(True)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=descriptors,
                env={name: value for name, value in environment.items() if value is not None},
                start_new_session=True,
            )
        self._connection.send((self._job, self._learnt))
        return self._process

    def _cause_of_exit(self) -> tuple[str, Record | None]:
        """Return how the process ended, and the failure of the candidate that it was running."""
        assert self._process
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode
        self._running.seek(0)
        try:
            failure, limit = pickle.load(self._running)
        except (EOFError, pickle.UnpicklingError):
            failure, limit = None, 0.0
        self.close()
        if code == -signal.SIGALRM:
            return f"hung: no result after {limit:.3g} s", failure
        if code is not None and code < 0:
            return f"crashed: {signal.strsignal(-code)} (signal {-code})", failure
        return f"crashed: exit code {code}", failure
