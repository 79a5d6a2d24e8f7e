"""The process that runs trials. It reads stores, and sends what it learns to its parent.

Before each run it notes the candidate in a file and sets an alarm whose signal is fatal. So a hang
in any code ends the process, and the parent can tell whom to blame without being woken in a timing.
"""

from __future__ import annotations

import logging
import os
import pickle
import resource
import signal
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from .. import store
from ..algorithm import Candidate, Task, Untunable
from ..errors import Error, HeurcacheWarning
from ..operator import cache_clear
from ..planner import constraints, tuner
from ..planner.choose import Chooser, ranking_of
from ..planner.due import is_due, subject_of
from ..planner.memory import case_of, knowledge_of, walk
from ..settings import configure, current, settings
from ..store import Outcome, Record, Source, Store
from ..store.base import Verdicts, add_verdicts, verdicts_of
from ..store.plan import PlanFile, read_plan
from ..store.record import Name
from ..store.workload import Entry
from . import audit
from .inputs import ADVICE, arguments_for
from .isolation import SETUP_FACTOR, Job, Result
from .modules import import_modules

_LONGEST_ALARM = 1e8


class _Relay(Store):
    """Stands for the store. It notes which records a tuning uses, as its plan will need them."""

    def __init__(self, job: Job, news: dict[Name, Record], parent: Connection[Any, Any]) -> None:
        self.used: dict[Name, Record] = {}
        self._news, self._parent = news, parent
        self._sources: list[Source] = []
        if not job.force:
            self._sources.append(PlanFile([*(read_plan(job.plan) if job.plan else ()), *job.known]))
            self._sources += filter(None, [store.guarded_store(job.store)])

    def get(self, identity: str, operator: str, problem: str) -> Record | None:
        name = identity, operator, problem
        found = [self._news.get(name), *(source.get(*name) for source in self._sources)]
        record = None
        for each in sorted(filter(None, found), key=lambda record: record.updated):
            record = replace(each.before(record), problem=problem)
        if record:
            self.used[name] = record
        return record

    def put(self, records: Iterable[Record]) -> None:
        for record in records:
            name = record.name
            self.used[name] = self._news[name] = record.over(self.get(*name))
            self._parent.send(self._news[name])

    def verdicts(self, identity: str, operator: str) -> Verdicts:
        verdicts: Verdicts = {}
        for name, record in self._news.items():
            if name[:2] == (identity, operator):
                add_verdicts(verdicts, verdicts_of(record))
        return verdicts

    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        return []  # Whatever is needed gets measured.

    def records(self) -> Iterator[Record]:
        return iter(self._news.values())

    def delete(self, records: Iterable[Record]) -> None:
        for record in records:
            self._news.pop(record.name, None)


class _Watch:
    def __init__(self, descriptor: int, timeout: float) -> None:
        self._descriptor, self._timeout = descriptor, timeout
        self._parent = os.getppid()
        self._running: list[Record] = []
        self.begin()

    def begin(self) -> None:
        self._since, self._longest = time.monotonic(), 0.0
        self._arm()

    @contextmanager
    def running(self, task: Task, candidate: Candidate) -> Iterator[None]:
        self._running.append(_verdict(task, candidate, "failed"))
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
        # Where the reference or a rival takes long, a long run is no sign of a hang.
        limit = self._timeout * (1 if self._running else SETUP_FACTOR) + 5 * self._longest
        culprit = self._running[-1] if self._running else None
        os.pwrite(self._descriptor, pickle.dumps((culprit, limit)), 0)
        signal.setitimer(signal.ITIMER_REAL, min(limit, _LONGEST_ALARM))


def _verdict(task: Task, candidate: Candidate, status: Any, reason: str | None = None) -> Record:
    """Return a record with one outcome, which has no time."""
    family, sizes = task.problem.owner.features(task)
    outcome = Outcome(candidate.name, constraints.stamp(task, candidate), status, reason=reason)
    name = knowledge_of(task).identity, task.problem.operator, task.problem.text
    return Record(*name, family, tuple(map(float, sizes)), (outcome,), updated=time.time())


def _tune(entry: Entry, budget: float, relay: _Relay, watch: _Watch) -> Result:
    task = audit.subject(entry)
    if task.empty:
        return Result(entry, "known", reason="it has nothing to compute")
    case, due = case_of(task), is_due(task)
    if due and not budget:
        return Result(entry, "left", reason="the budget ran out")
    custom = task.problem.owner.needs_arguments
    start = time.monotonic()
    arguments = arguments_for(entry, task.problem) if custom and due else None
    if due:
        tuner.measure(task, arguments)
    if case.obstacle:
        raise Untunable(f"{case.obstacle}; {ADVICE}" if custom else case.obstacle)
    # Generated values would be declined again, so these count as settled.
    for candidate in Chooser().eligible(task):
        if reason := (case.declined or {}).get(
            (candidate.name, constraints.stamp(task, candidate))
        ):
            relay.put([_verdict(task, candidate, "skipped", reason)])

    choice = Chooser().choose(task)
    if custom and budget and not due:
        with suppress(Untunable):  # It was measured on the arguments of a real call.
            arguments = arguments_for(entry, task.problem)
    if arguments is not None:
        # Running the winner finds the operators that it calls, whether it declares them or not.
        # Generated values may not suit a winner that was measured on real ones.
        with watch.running(task, choice.candidate), suppress(Exception):
            choice.runner(*arguments)
    for node in walk(choice):
        child = subject_of(node.task)
        if budget and node is not choice and not child.problem.owner.needs_arguments:
            due |= tuner.measure(child, None)

    own = relay.used.get((knowledge_of(task).identity, task.problem.operator, task.problem.text))
    if own is None or ranking_of(task)[0] is None:
        raise Untunable("no candidate could be measured")
    records = [own, *(record for record in relay.used.values() if record is not own)]
    current_records = tuple(map(audit.without_stale, records))
    if not any(outcome.status == "timed" for outcome in current_records[0].outcomes):
        return Result(entry, "failed", current_records, "every candidate was rejected")
    seconds = time.monotonic() - start if due else 0.0
    return Result(entry, "tuned" if due else "known", current_records, seconds=seconds)


def _serve(parent: Connection[Any, Any], descriptor: int) -> None:
    job, news = parent.recv()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    watch = _Watch(descriptor, job.timeout)
    idle = dict.fromkeys(("plan", "record", "on_miss", "max_searches"))
    fault = None
    try:
        configure(**idle, mode=None, store="none")
        import_modules(job.imports)
        relay = _Relay(job, news, parent)
        store.substitute(relay)
        configure(**idle, mode="tune", store=None)
    except (Error, OSError) as error:
        fault = str(error)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    # The results say what was rejected, and why a problem was not tuned.
    warnings.simplefilter("ignore", HeurcacheWarning)
    logging.getLogger("heurcache").addHandler(logging.NullHandler())
    tuner.watch = watch.running

    while True:
        signal.setitimer(signal.ITIMER_REAL, 0)
        entry, budget = parent.recv()
        watch.begin()
        try:
            if fault:
                raise Untunable(fault)
            cache_clear()
            relay.used.clear()
            with settings(**{**entry.settings, "budget": budget or current().budget}):
                result = _tune(entry, budget, relay, watch)
        except Exception as error:
            plain = isinstance(error, Error | Untunable)
            reason = str(error) if plain else f"{type(error).__name__}: {error}"
            result = Result(entry, "failed", reason=reason)
        parent.send(result)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    except (EOFError, ConnectionError):
        os._exit(0)
