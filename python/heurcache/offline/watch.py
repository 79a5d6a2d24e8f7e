"""Ends a worker that hangs, and records the candidate that it was running.

Before each run it notes the candidate in a file and sets an alarm whose signal is fatal. So a hang
in any code ends the process, and the parent learns the candidate without waking in a timing.
"""

from __future__ import annotations

import os
import pickle
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..model.algorithm import Candidate, Task
from ..planner import constraints
from ..planner.state import rankings_of
from ..store import Outcome, Record
from ..store.record import GENERATED
from .isolation import SETUP_FACTOR

_LONGEST_ALARM = 1e8


class Watch:
    def __init__(self, descriptor: int, timeout: float) -> None:
        self._descriptor, self._timeout = descriptor, timeout
        self._parent = os.getppid()
        self._running: list[Record] = []
        self.inputs = GENERATED  # Of the arguments that users' operators are being run on.
        self.begin()

    def begin(self) -> None:
        self._since, self._longest = time.monotonic(), 0.0
        self._arm()

    @contextmanager
    def running(
        self, task: Task, candidate: Candidate, inputs: str | None = None
    ) -> Iterator[None]:
        inputs = inputs or (self.inputs if task.problem.owner.needs_arguments else GENERATED)
        self._running.append(untimed_record(task, candidate, "failed", None, inputs))
        self._arm()
        try:
            yield
        finally:
            self._running.pop()
            self._arm()

    def _arm(self) -> None:
        if os.getppid() != self._parent:
            os._exit(1)
        now = time.monotonic()
        self._since, self._longest = now, max(self._longest, now - self._since)
        # Where the reference or another candidate takes long, a long run is no sign of a hang.
        limit = self._timeout * (1 if self._running else SETUP_FACTOR) + 5 * self._longest
        failure = self._running[-1] if self._running else None
        os.pwrite(self._descriptor, pickle.dumps((failure, limit)), 0)
        signal.setitimer(signal.ITIMER_REAL, min(limit, _LONGEST_ALARM))


def untimed_record(
    task: Task,
    candidate: Candidate,
    status: Any,
    reason: str | None = None,
    inputs: str | None = None,
) -> Record:
    """Return a record with one outcome, which has no time."""
    family, sizes = task.problem.owner.features(task)
    outcome = Outcome(
        candidate.name, constraints.stamp(task, candidate), status, reason=reason, inputs=inputs
    )
    name = rankings_of(task).identity, task.problem.operator, task.problem.text
    return Record(*name, family, tuple(map(float, sizes)), (outcome,), updated=time.time())
