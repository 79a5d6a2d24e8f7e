"""Spreads `heurcache tune` over a Dask cluster.

Dask only carries the tasks. Each is pinned to the worker that `offline.placement` picks, since
Dask does not know which workers share a device or are of one kind.
"""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..model.codec import unordered
from ..model.errors import Error, warn
from ..store import Record, guarded_store
from ..store.plan_file import read_plan
from ..store.transfer import combined
from ..store.workload import SETTINGS, Entry
from .isolation import Job, Result
from .placement import Need, Placement
from .problems import on_gpu, pose, stored_name
from .remote import Order, Session

_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 15
_CLOSE_SECONDS = 2
_POLL_SECONDS = 0.25
_MAX_OTHERS = 5000

# With no workers it waits as long as the budget, but within these bounds.
_LEAST_PATIENCE, _MOST_PATIENCE = 10.0, 600.0

# Dask sets the first four in its workers, which would make every trial single-threaded. Trials get
# the command's values instead, as they would on one machine.
_INHERITED = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"),
    *(f"HEURCACHE_{name.upper()}" for name in SETTINGS),
)


def tune(address: str, work: Sequence[tuple[Entry, Job]], seconds: float) -> Iterator[Result]:
    """Yield one result for each entry, with the records of every kind of machine in the cluster.

    The jobs differ only in their budgets. If the cluster fails, the entries left over fail.
    """
    try:
        import distributed
    except ImportError:
        raise Error("--scheduler needs Dask, from heurcache's 'cluster' extra") from None
    needs = [_need(entry) for entry, _ in work]
    order = _order(work[0][1], _known(work), any(need.gpu is not None for need in needs))
    try:
        connect = partial(distributed.Client, timeout=_CONNECT_SECONDS, set_as_default=False)
        client = _within(_CONNECT_SECONDS + _ANSWER_SECONDS, connect, address)
    except (OSError, ValueError, TypeError, _Stopped) as error:
        raise Error(f"cannot reach a Dask scheduler at {address}: {error}") from None
    # The client logs a traceback for what is told here in one line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        yield from _Run(client, order, work, Placement(needs), seconds).results()
    finally:
        with suppress(Exception):
            _within(_CLOSE_SECONDS, client.close)


def _within(seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """Dask waits for a frozen scheduler for ever, so it is asked from a thread that can be left."""
    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            answer.set_result(function(*arguments))
        except BaseException as error:
            answer.set_exception(error)

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(seconds)
    if not answer.done():
        raise _Stopped(f"the scheduler did not answer for {seconds:.0f} s")
    return answer.result()


class _Run:
    def __init__(
        self,
        client: Any,
        order: Order,
        work: Sequence[tuple[Entry, Job]],
        placement: Placement,
        seconds: float,
    ) -> None:
        self._client, self._order, self._work, self._placement = client, order, work, placement
        self._left = seconds
        self._patience = min(max(seconds, _LEAST_PATIENCE), _MOST_PATIENCE)
        # By worker: its session, and the survey or tuning that it is busy with.
        self._sessions: dict[str, Any] = {}
        self._tasks: dict[str, Any] = {}
        self._unfit: dict[str, str] = {}
        self._any_result = False

    def results(self) -> Iterator[Result]:
        try:
            yield from self._follow()
            stopped = None
        except _Stopped as error:
            if not self._any_result:
                raise
            stopped = str(error)
        for place, results in self._placement.remaining().items():
            reason = stopped or "no worker can use its GPU; `heurcache info` on one says why"
            yield _merged(results or [Result(self._work[place][0], "failed", reason=reason)])

    def _follow(self) -> Iterator[Result]:
        alone_since: float | None = None
        while True:
            present = self._take_roll()
            self._collect()
            placement = self._placement
            # A worker that is still being surveyed may be of a new kind.
            if self._tasks.keys() <= placement.running.keys():
                yield from map(_merged, placement.completed())
            for worker, place in placement.assign():
                entry, job = self._work[place]
                budget = max(min(job.budget, self._left), 0.0)
                session = self._sessions[worker]
                self._tasks[worker] = self._submit(worker, Session.tune, session, entry, budget)
            if self._tasks:
                alone_since = None
                self._wait()
            elif placement.nodes or not placement.remaining():
                return
            elif present:
                raise _Stopped(f"no worker can tune: {self._unfit[min(present)]}")
            else:
                if alone_since is None:
                    alone_since = time.monotonic()
                    warn(f"the cluster has no workers; waiting up to {self._patience:.0f} s")
                if time.monotonic() - alone_since > self._patience:
                    raise _Stopped(f"the cluster had no workers for {self._patience:.0f} s")
                time.sleep(_POLL_SECONDS)

    def _take_roll(self) -> set[str]:
        """Drop lost workers, start sessions on new ones, and return all that are present."""
        try:
            present = set(_within(_ANSWER_SECONDS, self._client.nthreads))
        except _Stopped:
            raise
        except Exception as error:  # Its type depends on how far the client has got in closing.
            raise _Stopped(f"the scheduler was lost ({type(error).__name__})") from None
        for worker in self._sessions.keys() - present:
            task = self._tasks.get(worker)
            if task is not None:
                warn(f"the worker {worker} was lost; others take over its work")
            self._drop(worker)
        self._unfit = {worker: why for worker, why in self._unfit.items() if worker in present}
        for worker in sorted(present - self._sessions.keys() - self._unfit.keys()):
            session = self._sessions[worker] = self._submit(worker, Session, self._order)
            self._tasks[worker] = self._submit(worker, Session.survey, session)
        return present

    def _collect(self) -> None:
        placement = self._placement
        width = len(placement.running)
        for worker, task in list(self._tasks.items()):
            if not task.done():
                continue
            try:
                # If the worker dies just now, Dask waits for it to compute the result again.
                outcome = _within(_ANSWER_SECONDS, task.result, _CONNECT_SECONDS)
            except _Stopped:
                raise
            except Exception as error:
                self._unfit[worker] = f"{type(error).__name__}: {error}"
                warn(f"the worker {worker} is left out: {self._unfit[worker]}")
                self._drop(worker)
                continue
            del self._tasks[worker]
            if worker in placement.running:
                placement.finish(worker, outcome)
                self._left -= outcome.seconds / width
                self._any_result = True
            else:
                placement.nodes[worker] = outcome

    def _drop(self, worker: str) -> None:
        futures = [each.pop(worker) for each in (self._tasks, self._sessions) if worker in each]
        with suppress(Exception):
            _within(_CLOSE_SECONDS, self._client.cancel, futures)
        if (place := self._placement.lose(worker)) is not None:
            reason = "each worker that took it was lost"
            self._placement.fail(place, Result(self._work[place][0], "failed", reason=reason))

    def _submit(self, worker: str, function: Any, *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, workers=[worker], pure=False)

    def _wait(self) -> None:
        deadline = time.monotonic() + _POLL_SECONDS
        while time.monotonic() < deadline and not any(t.done() for t in self._tasks.values()):
            time.sleep(0.02)


class _Stopped(Error):
    """The cluster can do no more."""


def _need(entry: Entry) -> Need:
    if not on_gpu(entry):
        return Need(threads=entry.settings.get("threads"))
    devices = [spec.device for spec in pose(entry).tensors()] + [entry.settings.get("device", "")]
    device = next(device for device in devices if device != "cpu")
    return Need(gpu=int(device.partition(":")[2] or 0))


def _known(work: Sequence[tuple[Entry, Job]]) -> tuple[Record, ...]:
    """Return the entries' records, and the latest others, among which are their sub-operators'."""
    job = work[0][1]
    if job.force:
        return ()
    store = guarded_store(job.store, patient=True)
    found = [*(read_plan(job.plan) if job.plan else ()), *(store.records() if store else ())]
    names = (stored_name(entry) for entry, _ in work)
    wanted = {(operator, unordered(problem)) for operator, problem in names}
    ranked = sorted(combined(found), key=lambda record: -record.updated)
    return tuple(
        record
        for place, record in enumerate(ranked)
        if place < _MAX_OTHERS or (record.operator, unordered(record.problem)) in wanted
    )


def _order(job: Job, known: tuple[Record, ...], wants_gpu: bool) -> Order:
    """Workers get what is known as data: they need no shared disk, and never see a password."""
    paths = {name: _own_file(name) for name in job.imports}
    job = replace(
        job,
        imports=tuple(path or name for name, path in paths.items()),
        store="none",
        plan=None,
        environment={**{name: os.environ.get(name) for name in _INHERITED}, **job.environment},
        known=known,
    )
    sources = {path: Path(path).read_bytes() for path in paths.values() if path}
    return Order(job, os.getcwd(), sources, wants_gpu)


def _own_file(name: str) -> str | None:
    """Return the path of a module that is one file, given by its path or in the current folder."""
    if name.endswith(".py"):
        return os.path.abspath(name)
    path = os.path.abspath(f"{name}.py")
    return path if getattr(sys.modules.get(name), "__file__", None) == path else None


def _merged(results: Sequence[Result]) -> Result:
    """An entry is only as done as it is on the kind of machine where it went worst."""
    worst = min(results, key=lambda r: ("failed", "left", "tuned", "known").index(r.status))
    records = tuple(record for result in results for record in result.records)
    return replace(worst, records=records, seconds=sum(result.seconds for result in results))
