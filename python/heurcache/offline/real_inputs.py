"""Uses a workload's samples: as the arguments of trials, and to check their whole family."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..dispatch.functions import cases
from ..model.algorithm import Candidate, Task, Untunable
from ..model.errors import Decline, DeviceError, Error, FileFormatError
from ..model.settings import current, settings
from ..planner import constraints
from ..planner.choose import Chooser, ranking_of, working_node
from ..store import Outcome, Record, samples
from ..store.record import REAL, WRONG_RESULT
from ..store.workload import Entry
from .inputs import arguments_for
from .problems import pose
from .watch import Watch, untimed_record

# By a sample's path and a candidate: its fault. Each entry of a family would ask again.
_faults: dict[tuple[str, Candidate], str | None] = {}


def attach(entries: Sequence[Entry], workloads: Sequence[str], *, whole: bool) -> list[Entry]:
    """Give each entry its family's sample files, with their contents if `whole`.

    Raises `FileFormatError` for any that is damaged.
    """
    paths = [path for workload in workloads for path in samples.files_beside(workload)]
    if not paths:
        return list(entries)
    files = {path: samples.content_of(path) if whole else None for path in paths}
    places = {path: _place(samples.read_sample(path, files[path]).entry) for path in paths}
    attached = []
    for entry in entries:
        place = _place(entry)
        own = tuple(file for file in files.items() if places[file[0]] == place)
        attached.append(replace(entry, samples=own))
    return attached


def _place(entry: Entry) -> tuple[str, str | None]:
    """Return an entry's operator and family. Only a machine with its device can tell the latter."""
    try:
        with settings(**entry.settings, mode="off"):
            return entry.operator, _family(entry)
    except (DeviceError, ImportError):
        return entry.operator, None
    except Error:  # It is of an operator or a signature that has gone.
        return entry.where, None


def _family(entry: Entry) -> str:
    problem = pose(entry)
    return problem.owner.features(problem.owner.analyse(problem, current()))[0]  # type: ignore[no-any-return]


class RealInputs:
    """The samples of one entry's family. `task` is the one that is ranked for the entry."""

    def __init__(self, entry: Entry, task: Task, watch: Watch) -> None:
        self._entry, self._task, self._watch = entry, task, watch

    def check(self) -> tuple[Record | None, tuple[Any, ...] | None]:
        """Run the users' algorithms on each sample. Return what that changes in the entry's record,
        and the arguments of a sample of this very problem, if one proves anything."""
        entry, task = self._entry, self._task
        algorithms = constraints.matching(task)
        known = constraints.current_outcomes(task, ranking_of(task)[0], algorithms)
        rivals = [
            candidate
            for candidate in (Chooser().eligible(task) if entry.samples else ())
            if not candidate.algorithm.builtin
            and not (candidate in known and known[candidate].failed_on_real_inputs)
        ]
        if not (rivals or task.problem.owner.needs_arguments):
            return None, None
        changes: dict[Candidate, Outcome] = {}
        own, problem = None, pose(entry)
        for path, case, arguments in self._cases():
            exact = case.conclusive and case.task.problem.text == problem.text
            own = arguments if exact and own is None else own
            for candidate in rivals:
                earlier = changes.get(candidate) or known.get(candidate)
                if earlier and earlier.failed_on_real_inputs:
                    continue
                try:
                    fault = self._fault(path, case, candidate)
                except Decline:
                    continue
                if fault:
                    reason = f"{WRONG_RESULT} on the sample {os.path.basename(path)}: {fault}"
                    (changes[candidate],) = untimed_record(
                        task, candidate, "failed", reason, REAL
                    ).outcomes
                elif exact and earlier and earlier.passed and earlier.inputs != REAL:
                    changes[candidate] = replace(earlier, inputs=REAL)
        if not changes:
            return None, own
        record = untimed_record(task, rivals[0], "failed")
        # The ranking keeps its order.
        outcomes = sorted((known | changes).values(), key=lambda outcome: outcome.seconds is None)
        return replace(record, outcomes=tuple(outcomes)), own

    def _cases(self) -> Iterator[tuple[str, cases.Case, tuple[Any, ...]]]:
        family = _family(self._entry)
        for path, content in self._entry.samples:
            sample = samples.read_sample(path, content)
            if _family(sample.entry) != family:
                continue
            problem = pose(sample.entry)
            try:
                arguments = arguments_for(sample.entry, problem, sample.values)
                case = cases.case_of(path, problem.owner, arguments)
            except Untunable as reason:
                raise FileFormatError(f"{path}: the sample cannot be used: {reason}") from None
            if case.error is None:  # The recorded call may have raised too.
                yield path, case, arguments

    def _fault(self, path: str, case: cases.Case, candidate: Candidate) -> str | None:
        """Raises `Decline` if the candidate does not take the sample."""
        if (path, candidate) not in _faults:
            forwards = case.task.problem.owner is not self._task.problem.owner
            outer = constraints.matching(case.task)[0].candidates[0] if forwards else candidate
            with self._watch.running(self._task, candidate, REAL), cases.unplanned():
                plans = [p for p in case.plans(outer) if working_node(p).candidate is candidate]
                if not plans:
                    raise Decline
                _faults[path, candidate] = case.fault(plans[0])
        return _faults[path, candidate]
