"""Runs candidates on one set of trial arguments: checked first, then timed."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ..model import interrupts
from ..model.algorithm import Candidate, Plan, Trials, Untunable
from ..model.backend import Backend
from ..model.errors import Decline, DeviceLost, PlanError

# A timing shorter than this is mostly the timer and cold caches, so it is taken over several runs.
SHORT = 200e-6
_MAX_REPEATS = 50

# This many runs of each candidate start from restored arguments and have their bits compared.
_COMPARED_RUNS = 3

# Operands of some megabytes settle in the shared cache only after about ten runs in a row.
_WARM_UP, _FIRST_WARM_RUNS, _RUNS_AFTER_ANOTHER = 0.003, 10, 4
_BURST, _MAX_BURST_RUNS = 0.0005, 50
STEADY = _WARM_UP + _BURST
# In a longer wait, other programs take over the caches, and idle threads fall asleep.
_COOLING = 0.005


class WrongResult(Exception):
    """A candidate gave a wrong result."""


class Interrupted(Exception):
    """The host program's exception, such as a signal handler's, landed in a trial.

    It is no fault of the candidate. Raise `original` again, as `interrupts.propagate(this)` does.
    """

    def __init__(self, original: BaseException) -> None:
        super().__init__(original)
        self.original = original


class Bench:
    """`check` and `sample` run a candidate again if it raises, and raise only what repeats.

    Apart from `Interrupted`, `Untunable` and `PlanError`, what they raise is the candidate's doing.
    """

    def __init__(
        self,
        trials: Trials,
        backend: Backend,
        choose: Callable[[Candidate], Plan],
        watch: Callable[[Candidate], AbstractContextManager[object]] = nullcontext,
        *,
        quick: bool = False,
    ) -> None:
        """`watch` is entered around all that is done for a candidate, outside the timing. A `quick`
        one does not compare the bits of runs, or wait for threads that were left running."""
        self._quick = quick
        self.trials = trials
        self.watch = watch
        self.irreproducible: set[str] = set()
        self._backend = backend
        self._choose = choose
        self._runs: dict[str, Callable[[], Any]] = {}
        self._real_runs: dict[str, Callable[[], Any]] = {}
        self._digests: dict[str, list[object]] = {}
        self._latest: dict[str, float] = {}
        self._previous: Candidate | None = None
        self._raised: set[str] = set()
        self._warmed: set[str] | None = None  # The algorithms warmed up since a long wait.

    def check(self, candidate: Candidate) -> float:
        """Run a candidate on restored arguments and return its seconds, or raise `WrongResult`."""
        return self._attempt(self._check, candidate)

    def sample(self, candidate: Candidate) -> float:
        """Return the seconds of one call. The first few samples are checked runs too."""
        return self._attempt(self._sample, candidate)

    def steady_sample(self, candidate: Candidate) -> float:
        """Return the seconds of one of many real calls in a row, for a candidate that has passed.

        A plain sample follows a check or another candidate, which costs most to the candidate with
        the most code, and it leaves out what is done for the caller's kind of array.
        """
        return self._attempt(self._sample if self.trials.stateful else self._steady, candidate)

    def require_device(self, suspect: Candidate | None = None, culprit: object = None) -> None:
        """Raise if a fault has made the device useless: what ran next would be blamed for it."""
        if cause := self._backend.lost():
            when = f"in a trial of {suspect.name}" if suspect else "before a trial"
            error = DeviceLost(f"the device failed {when}; only a new process can use it: {cause}")
            error.culprit = culprit
            raise error

    def _attempt(self, step: Callable[[Candidate], float], candidate: Candidate) -> float:
        try:
            return step(candidate)
        except Exception as error:
            if (original := interrupts.find(error)) is not None:
                raise Interrupted(original) from original
            final = WrongResult | Decline | MemoryError | DeviceLost | PlanError | Untunable
            if isinstance(error, final) or candidate.name in self._raised:
                raise
            self._raised.add(candidate.name)
            suspect = error if interrupts.may_be_injected(error) else None
        try:
            seconds = self._attempt(self._check, candidate)
            if suspect is not None:
                raise Interrupted(interrupts.mark(suspect)) from suspect
            return seconds
        finally:
            del suspect  # Its traceback holds this frame, and so the caller's arguments.

    def _check(self, candidate: Candidate) -> float:
        run = self._ready(candidate)
        self.trials.reset()
        seconds, result = self._backend.time(run, 1)
        digests = self._digests.setdefault(candidate.name, [])
        digest = None if self._quick else self.trials.digest(result)
        if self._quick or digest not in digests:
            if fault := self.trials.fault(result):
                raise WrongResult(fault)
            if digests and not self._quick:
                self.irreproducible.add(candidate.name)
        digests.append(digest)
        self._latest[candidate.name] = seconds
        return seconds

    def _sample(self, candidate: Candidate) -> float:
        run = self._ready(candidate)
        if self._is_cold(candidate):
            self._warm_up(candidate, run)
        elif self._needs_check(candidate) and (seconds := self._check(candidate)) >= SHORT:
            return seconds
        repeats = min(math.ceil(SHORT / max(self._latest[candidate.name], 1e-9)), _MAX_REPEATS)
        if self.trials.stateful:
            seconds = min(self._time_restored(run) for _ in range(min(repeats, 3)))
        else:
            seconds = self._backend.time(run, repeats)[0] / repeats
        self._latest[candidate.name] = seconds
        return seconds

    def _needs_check(self, candidate: Candidate) -> bool:
        return len(self._digests.get(candidate.name, ())) < _COMPARED_RUNS

    def _is_cold(self, candidate: Candidate) -> bool:
        """Return whether a long wait would still count against a candidate."""
        if self._warmed is None or candidate.algorithm.name in self._warmed or self.trials.stateful:
            return False
        return 0 < self._latest.get(candidate.name, 0) < _WARM_UP

    def _warm_up(self, candidate: Candidate, run: Callable[[], Any]) -> None:
        runs = min(round(_WARM_UP / self._latest[candidate.name]), _FIRST_WARM_RUNS)
        while self._needs_check(candidate):  # The checked runs stay the first ones.
            self._check(candidate)
        self._latest[candidate.name] = self._backend.time(run, runs)[0] / runs
        self._warmed = {*(self._warmed or ()), candidate.algorithm.name}

    def _steady(self, candidate: Candidate) -> float:
        name, timed = candidate.name, self._backend.time
        warm_runs = 0 if self._previous is candidate else _RUNS_AFTER_ANOTHER
        self._take_turn(candidate)
        if name not in self._real_runs:
            warm_runs = _FIRST_WARM_RUNS
            self.release(candidate)
            self._real_runs[name] = self.trials.prepare_as_called(self._choose(candidate))
            self._latest[name] = timed(self._real_runs[name], 1)[0]
        run, seconds = self._real_runs[name], max(self._latest[name], 1e-9)
        if runs := min(round(_WARM_UP / seconds), warm_runs):
            seconds = max(timed(run, runs)[0] / runs, 1e-9)
        runs = min(math.ceil(_BURST / seconds), _MAX_BURST_RUNS)
        self._latest[name] = timed(run, runs)[0] / runs
        return self._latest[name]

    def release(self, candidate: Candidate) -> None:
        """Free what was compiled or packed for a candidate that has been dropped."""
        self._runs.pop(candidate.name, None)

    def _time_restored(self, run: Callable[[], Any]) -> float:
        self.trials.reset()
        return self._backend.time(run, 1)[0]

    def _ready(self, candidate: Candidate) -> Callable[[], Any]:
        if candidate.name not in self._runs:
            self._runs[candidate.name] = self.trials.prepare(self._choose(candidate))
        self._take_turn(candidate)
        return self._runs[candidate.name]

    def _take_turn(self, candidate: Candidate) -> None:
        # Wait only for other algorithms' threads: its own also keep spinning in real use.
        other = self._previous is None or self._previous.algorithm is not candidate.algorithm
        if other and not self._quick:
            start = time.perf_counter()
            self._backend.settle()
            if time.perf_counter() - start > _COOLING:
                self._warmed = set()
        self._previous = candidate
