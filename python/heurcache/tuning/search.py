"""Decides which trials to run, and ranks the candidates.

There are three stages. Each candidate is run once and checked. Those that pass are timed in
interleaved rounds, each of which drops the slowest. The fastest then replaces the earlier choice
only if it wins a comparison in paired runs. Where the caller's own library is a candidate, the
winner must also beat that in calls made as the caller makes them. The search is a generator, so it
can be spread over many calls.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..model.algorithm import Candidate, Untunable
from ..model.errors import Decline, DeviceLost, PlanError
from ..model.interrupts import propagate
from ..store import Outcome
from ..store.record import MARGIN, WRONG_RESULT
from . import space
from .measure import STEADY, Bench, WrongResult

# Times within this factor are a tie, which goes to the smaller workspace.
TIE = 1.03

# By its number of runs, how many times slower than the fastest a candidate may be and be kept. A
# few runs can all be hit by noise, so the limit falls slowly.
_MAX_RATIO = {1: math.inf, 2: 10, 3: 2, 4: 1.5, 5: 1.3, 6: 1.2, 7: 1.15, 8: 1.12, 9: 1.1}
_MAX_RUNS = 10
_MIN_RUNS = 4

# A run this long is not due to scheduling noise, and is costly to repeat.
_LONG = 0.05

# A model's estimate rules a candidate out only if it is this many times the best time so far.
_SKIP_RATIO = 20

# A challenger replaces the incumbent once it has won this many more pairs of runs than it has lost.
# Between equals under 5% noise it wins about 3 pairs in 10, so that happens once in 5,000 times.
_WINNING_LEAD = 10
_LOSING_DEFICIT = 4
_MAX_PAIRS = 40
_CLEAR_GAIN = 1.3

# Plain samples can overstate the baseline's time by this factor, and by these seconds more: a check
# pushes its large code out of the caches, and its threads fall asleep.
_BASELINE_DOUBT, _BASELINE_SLACK = 3, 0.0005
# The comparison with it ends once the fewest pairs all show a lead, or all show none. One pair is
# enough if the plain samples agree that the lead is wide.
_BASELINE_PAIRS = range(3, 9)
_BASELINE_LEAD, _WIDE_LEAD = 1.15, 1.6
# It gets at least this share of the budget, even after that is spent.
_BASELINE_SHARE = 0.25

# So many candidates may each take over a quarter of the budget without ending the first runs.
_MAX_SLOW_RUNS = 5

TOO_SLOW = "too slow"
OUT_OF_TIME = "not tried: the budget ran out"


@dataclass(eq=False)
class Entrant:
    """A candidate in a search, with its timings so far."""

    candidate: Candidate
    version: str
    workspace: int
    estimate: float | None
    first: float | None = None  # May include compiling, so it serves only as an upper bound.
    samples: list[float] = field(default_factory=list)
    status: str = "skipped"
    reason: str | None = "not tried: outside the part of the space that was searched"
    reproducible: bool = True
    inputs: str | None = None

    @property
    def runs(self) -> int:
        return len(self.samples) + (self.first is not None)

    @property
    def best(self) -> float:
        """The least time seen. Noise only adds time, so this is safe for dropping losers."""
        if self.status != "timed" or self.first is None:
            return math.inf
        return max(min(self.first, *self.samples, math.inf), 1e-12)

    @property
    def seconds(self) -> float:
        """The mean of the faster half of the samples, which leaves out slow outliers."""
        if len(self.samples) < 3:
            return self.best
        return max(statistics.fmean(sorted(self.samples)[: (len(self.samples) + 1) // 2]), 1e-12)

    def run(self, bench: Bench, *, steady: bool = False) -> None:
        """Take one more timing, or find why there can be none."""
        self.inputs = bench.trials.inputs
        bench.require_device()
        try:
            with bench.watch(self.candidate):
                if self.first is None:
                    self.first = bench.check(self.candidate)
                    self.status, self.reason = "timed", None
                else:
                    sample = bench.steady_sample if steady else bench.sample
                    self.samples.append(sample(self.candidate))
        except WrongResult as fault:
            self.status, self.reason = "failed", f"{WRONG_RESULT}: {fault}"
        except (Decline, MemoryError) as error:
            self.status, self.reason = "declined", f"declined: {str(error) or 'these values'}"
        except (DeviceLost, PlanError, Untunable):
            raise
        except Exception as error:
            propagate(error)
            self.status, self.reason = "failed", f"raised {type(error).__name__}: {error}"
        if self.status != "timed":
            bench.require_device(self.candidate, self)
        if self.candidate.name in bench.irreproducible:
            self.reproducible = False

    def steady_seconds(self, bench: Bench) -> float:
        """Take a timing as `Bench.steady_sample` does. It is not kept among the plain samples."""
        if self.status == "timed":
            self.run(bench, steady=True)
        return max(self.samples.pop(), 1e-12) if self.status == "timed" else math.inf

    def outcome(self) -> Outcome:
        return Outcome(
            self.candidate.name,
            self.version,
            self.status,  # type: ignore[arg-type]
            self.seconds if self.status == "timed" else None,
            self.workspace,
            self.reason,
            self.reproducible,
            self.estimate if self.estimate and self.estimate < math.inf else None,
            self.inputs,
        )


class Search:
    """Each step yields its expected seconds, and runs on `bench` when the generator is resumed.

    `incumbent` is what serves now; `ranked` says that it won an earlier search. If it is not among
    `entrants`, its stored time is in `first`, and it runs only if a new candidate comes close
    enough to need paired runs.
    """

    bench: Bench

    def __init__(
        self,
        entrants: Sequence[Entrant],
        incumbent: Entrant | None,
        reference: str,
        budget: float,
        typical: float,
        *,
        ranked: bool,
    ) -> None:
        self._ranked = ranked
        self.entrants = list(entrants)
        self.spent = 0.0
        self._incumbent = incumbent
        self._reference = reference
        self._budget = budget
        self._typical = typical
        self._winner: Entrant | None = None
        known = [*entrants, incumbent] if incumbent else entrants
        self._baseline = next((e for e in known if e.candidate.algorithm.baseline), None)

    def steps(self) -> Iterator[float]:
        yield from self._check_all()
        yield from self._time_in_rounds()
        timed = self._timed()
        if timed:
            tied = [entrant for entrant in timed if entrant.seconds <= TIE * timed[0].seconds]
            self._winner = min(tied, key=lambda entrant: entrant.workspace)
            yield from self._compare_in_pairs(self._winner)
            yield from self._compare_with_baseline(self._winner)

    def outcomes(self) -> tuple[Outcome, ...]:
        """Return the ranking. A candidate that declined these values is left for another time."""
        ranked = sorted(self._timed(), key=lambda entrant: entrant is not self._winner)
        ranked += [entrant for entrant in self.entrants if entrant.status in ("failed", "skipped")]
        return tuple(entrant.outcome() for entrant in ranked)

    def _check_all(self) -> Iterator[float]:
        groups: dict[int, dict[Candidate, Entrant]] = {}
        for entrant in sorted(self.entrants, key=lambda entrant: entrant is not self._baseline):
            groups.setdefault(id(entrant.candidate.algorithm), {})[entrant.candidate] = entrant
        walks = [self._walk(group) for group in groups.values()]
        while walks:  # In turns, so that one large space cannot use up the budget.
            for walk in list(walks):
                step = next(walk, None)
                if step is None:
                    walks.remove(walk)
                else:
                    yield from step

    def _walk(self, group: dict[Candidate, Entrant]) -> Iterator[Iterator[float]]:
        for candidate in space.explore(list(group), lambda candidate: group[candidate].best):
            yield self._check(group[candidate], list(group.values()))

    def _check(self, entrant: Entrant, siblings: Sequence[Entrant]) -> Iterator[float]:
        fastest = self._best_time()
        is_reference = entrant.candidate.name == self._reference
        rivals = (e for e in self.entrants if e is not self._baseline)
        tried = any(e.runs and e.candidate.name != self._reference for e in rivals)
        known = self.bench.trials.reference_seconds if is_reference else None
        if self._out_of_time() and tried and known is None and not self._owes_a_run(siblings):
            entrant.reason = OUT_OF_TIME
            return
        if entrant.estimate and entrant.estimate > max(_SKIP_RATIO * fastest, _LONG):
            entrant.reason = f"not tried: estimated {entrant.estimate / fastest:.0f} times slower"
            return
        yield max(self._typical, entrant.estimate or 0)
        if known is not None:
            entrant.first = known
            entrant.status, entrant.reason = "timed", None
        else:
            entrant.run(self.bench)
        # In a large space, second runs stop once a few have shown that nothing is being compiled.
        twice = [e for e in siblings if e.samples and e.first is not None]
        warm = sum(e.first < _CLEAR_GAIN * e.samples[0] for e in twice if e.first is not None)
        settled = len(siblings) > space.SMALL and len(twice) >= 4 and warm > len(twice) / 2
        if entrant.status == "timed" and not settled and not self._out_of_time():
            yield entrant.best
            entrant.run(self.bench)
        if entrant.best > _MAX_RATIO[3] * fastest:
            self.bench.release(entrant.candidate)

    def _owes_a_run(self, siblings: Sequence[Entrant]) -> bool:
        """Return whether an algorithm was kept from its first run only by a few very slow ones."""
        if any(entrant.runs or entrant.estimate for entrant in siblings):
            return False
        slow = [
            entrant.first + sum(entrant.samples)
            for entrant in self.entrants
            if entrant.first and entrant.first > max(self._budget / 4, _LONG)
        ]
        return len(slow) <= _MAX_SLOW_RUNS and self.spent - sum(slow) < self._budget > 0

    def _time_in_rounds(self) -> Iterator[float]:
        remaining = self._timed()
        room = max(len(remaining) // 8, 12)
        for turn in range(_MAX_RUNS):
            remaining = self._drop_slowest(remaining, room)
            room = max(room * 2 // 3, 4)
            needed = _MAX_RUNS if len(remaining) > 1 else _MIN_RUNS
            due = [entrant for entrant in remaining if entrant.runs < needed]
            if not due or self._out_of_time():
                return
            yield sum(entrant.best for entrant in due)
            for entrant in due[:: -1 if turn % 2 else 1]:
                if not self._out_of_time():
                    entrant.run(self.bench)

    def _drop_slowest(self, remaining: Sequence[Entrant], room: int) -> list[Entrant]:
        fastest = self._best_time()
        kept: list[Entrant] = []
        for entrant in sorted(remaining, key=lambda entrant: entrant.best):
            if entrant.status != "timed":
                continue
            ratio = entrant.best / fastest
            long = entrant.best >= _LONG and entrant.runs > 1
            if len(kept) < room and ratio <= _MAX_RATIO[min(entrant.runs + long, 9)]:
                kept.append(entrant)
                continue
            cause = TOO_SLOW if entrant.best >= _LONG and ratio >= 10 else "dropped early"
            entrant.reason = f"{cause}: {ratio:.3g} times the best after {entrant.runs} runs"
            self.bench.release(entrant.candidate)
        return kept

    def _compare_in_pairs(self, challenger: Entrant) -> Iterator[float]:
        incumbent = self._incumbent
        if incumbent is None or incumbent is challenger or incumbent.status != "timed":
            return
        measured_now = incumbent in self.entrants
        gain = incumbent.best / challenger.best
        if gain > _CLEAR_GAIN and (not (measured_now and self._ranked) or incumbent.best >= _LONG):
            return
        self._winner = incumbent
        if incumbent.seconds <= MARGIN * challenger.seconds:
            return
        if not measured_now:
            self.entrants.append(incumbent)
        lead = pairs = 0
        while -_LOSING_DEFICIT < lead < _WINNING_LEAD and pairs < _MAX_PAIRS:
            clear = lead == pairs and incumbent.best > _CLEAR_GAIN * challenger.best
            if self._out_of_time() or (clear and pairs >= _MIN_RUNS):
                lead = _WINNING_LEAD if clear or lead == pairs >= _MIN_RUNS else 0
                break
            yield incumbent.best + challenger.best
            for entrant in (incumbent, challenger)[:: -1 if pairs % 2 else 1]:
                entrant.run(self.bench)
            if incumbent.status != "timed" or challenger.status != "timed":
                return
            lead += 1 if challenger.samples[-1] * MARGIN < incumbent.samples[-1] else -1
            pairs += 1
        if lead >= _WINNING_LEAD:
            self._winner = challenger
        else:
            incumbent.reason = None

    def _compare_with_baseline(self, rival: Entrant) -> Iterator[float]:
        baseline = self._baseline
        if baseline is None or baseline is rival:
            return
        if not baseline.best < _BASELINE_DOUBT * rival.best + _BASELINE_SLACK < math.inf:
            return
        pair = baseline, rival
        self.entrants += [entrant for entrant in pair if entrant not in self.entrants]
        gains: list[float] = []
        far_behind = baseline.best > _WIDE_LEAD * rival.best
        deadline = max(self._budget, self.spent + _BASELINE_SHARE * self._budget)
        while len(gains) < _BASELINE_PAIRS.stop and self.spent < deadline:
            yield sum(min(100 * entrant.best, entrant.best + STEADY) for entrant in pair)
            times = {e: e.steady_seconds(self.bench) for e in pair[:: -1 if len(gains) % 2 else 1]}
            if math.inf in times.values():
                return
            gains.append(times[baseline] / times[rival])
            if far_behind and min(gains) > _WIDE_LEAD:
                return
            if len(gains) in _BASELINE_PAIRS and (min(gains) > _BASELINE_LEAD or max(gains) < 1):
                break
        if gains:
            # On the scale of the other candidates' times, which leave out the caller's costs.
            baseline.first, baseline.samples = statistics.median(gains) * rival.seconds, []
            baseline.reason = None
        needed = 1 if rival is self._incumbent else TIE
        if len(gains) < _BASELINE_PAIRS.start:
            needed = _BASELINE_LEAD
        if baseline.seconds < needed * rival.seconds:
            self._winner, baseline.reason = baseline, None

    def _timed(self) -> list[Entrant]:
        """Return those that passed, fastest first. One that was kept outranks a dropped one."""
        timed = [entrant for entrant in self.entrants if entrant.status == "timed"]
        return sorted(timed, key=lambda entrant: (entrant.reason is not None, entrant.seconds))

    def _best_time(self) -> float:
        entrants = [*self.entrants, self._incumbent] if self._incumbent else self.entrants
        return min(entrant.best for entrant in entrants)

    def _out_of_time(self) -> bool:
        return self.spent >= self._budget
