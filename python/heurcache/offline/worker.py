"""The process that runs trials, for one entry after another that its parent sends."""

from __future__ import annotations

import logging
import os
import resource
import signal
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from .. import store
from ..dispatch.operator import cache_clear
from ..model.algorithm import Untunable
from ..model.errors import Error, HeurcacheWarning
from ..model.settings import configure, current, settings
from ..planner import constraints, tuner
from ..planner.choose import Chooser, ranking_of
from ..planner.due import is_due, task_to_measure
from ..planner.state import rankings_of, tuning_of, walk
from ..store.record import GENERATED, REAL
from ..store.workload import Entry
from . import audit
from .inputs import ADVICE, arguments_for
from .isolation import Result
from .modules import import_modules
from .real_inputs import RealInputs
from .relay import Relay
from .watch import Watch, untimed_record


def _tune(entry: Entry, budget: float, relay: Relay, watch: Watch) -> Result:
    task = audit.ranked_task(entry)
    if task.empty:
        return Result(entry, "known", reason="it has nothing to compute")
    tuning, start = tuning_of(task), time.monotonic()
    if not budget and is_due(task):
        return Result(entry, "left", reason="the budget ran out")
    needs_arguments = task.problem.owner.needs_arguments
    # A ranking that is known is checked too, since the samples may be newer.
    relay.generated = False
    changes, arguments = RealInputs(entry, task, watch).check()
    if changes:
        relay.put([changes])
    relay.generated = arguments is None or not needs_arguments
    watch.inputs = GENERATED if relay.generated else REAL
    arguments, due = arguments if needs_arguments else None, is_due(task)
    if due:
        if needs_arguments and arguments is None:
            arguments = arguments_for(entry, task.problem)
        tuner.measure(task, arguments)
    if tuning.obstacle:
        raise Untunable(f"{tuning.obstacle}; {ADVICE}" if needs_arguments else tuning.obstacle)
    # Generated values would be declined again, so these count as settled.
    for candidate in Chooser().eligible(task):
        if reason := (tuning.declined or {}).get(
            (candidate.name, constraints.stamp(task, candidate))
        ):
            relay.put([untimed_record(task, candidate, "skipped", reason)])

    plan = Chooser().choose(task)
    if needs_arguments and budget and arguments is None:
        with suppress(Untunable):  # It was measured on the arguments of a real call.
            arguments = arguments_for(entry, task.problem)
    if arguments is not None and budget:
        # Running the winner finds the operators that it calls, whether it declares them or not.
        # Generated values may not suit a winner that was measured on real ones.
        with watch.running(task, plan.candidate), suppress(Exception):
            plan.runner(*arguments)
    for node in walk(plan):
        child = task_to_measure(node.task)
        if budget and node is not plan and not child.problem.owner.needs_arguments:
            due |= tuner.measure(child, None)

    own = relay.used.get((rankings_of(task).identity, task.problem.operator, task.problem.text))
    if own is None or ranking_of(task)[0] is None:
        raise Untunable("no candidate could be measured")
    records = [own, *(record for record in relay.used.values() if record is not own)]
    current_records = tuple(map(audit.without_stale, records))
    if not any(outcome.status == "timed" for outcome in current_records[0].outcomes):
        return Result(entry, "failed", current_records, "every candidate was rejected")
    seconds = time.monotonic() - start if due else 0.0
    return Result(entry, "tuned" if due else "known", current_records, seconds=seconds)


def _serve(parent: Connection[Any, Any], descriptor: int) -> None:
    job, learnt = parent.recv()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    watch = Watch(descriptor, job.timeout)
    idle = dict.fromkeys(("plan", "record", "record_samples", "on_miss", "max_searches"))
    fault = None
    try:
        configure(**idle, mode=None, store="none")
        import_modules(job.imports)
        relay = Relay(job, learnt, parent)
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
        parent.send(replace(result, entry=replace(entry, samples=())))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    except (EOFError, ConnectionError):
        os._exit(0)
