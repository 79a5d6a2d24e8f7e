"""Sets heurcache's tuned and heuristic choices against peers, one problem at a time."""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness import at_most, geomean, interleaved, table
from threadpoolctl import threadpool_limits

import heurcache as hc


@dataclass(frozen=True)
class Result:
    """Seconds for one call of each contender."""

    label: str
    tuned: float
    heuristic: float
    peers: Mapping[str, float]
    choices: tuple[str, str]

    @property
    def speedup(self) -> float:
        return min(self.peers.values()) / self.tuned


@contextmanager
def session(description: str | None) -> Iterator[int]:
    """Read the command line, and yield the number of threads that heurcache and BLAS now use."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=int, default=1, help="the bars are for 1")
    threads: int = parser.parse_args().threads
    hc.configure(store="none", threads=threads, mode="tune", max_searches=1000)
    print(f"{threads} thread{'s' * (threads > 1)}")
    with threadpool_limits(threads, "blas"):
        yield threads


def timings(
    contenders: Mapping[str, Callable[[], object]], threads: int, pause: float = 0.02
) -> dict[str, float]:
    """With several threads, `pause` lets one contender's workers stop spinning before the next."""
    if threads == 1:
        return interleaved(contenders)
    return interleaved(contenders, rounds=3 if pause > 0.05 else 7, pause=pause)


def contest(
    label: str,
    operator: Any,
    call: Callable[[Any], Any],
    check: Callable[[Any], None],
    peers: Mapping[str, Callable[[], object]],
    threads: int,
    pause: float = 0.02,
) -> Result:
    """`call(f)` applies `f` to the problem's arguments, and `check` raises for a wrong result.

    The heuristic's choice is timed pinned, so that no turn has to change the settings.
    """
    tuned = _path(call(operator.tune))
    with hc.settings(mode="heuristic"):
        heuristic = _path(call(operator.explain))
    ours = {"tuned": lambda: call(operator)}
    if heuristic != tuned:
        pinned = operator.using(heuristic)
        ours["heuristic"] = lambda: call(pinned)
    for contender in ours.values():
        check(result := contender())
        if isinstance(result, np.ndarray):
            result.fill(77)  # It may be an `out`, which the next contender must write for itself.
    times = timings({**ours, **peers}, threads, pause)
    return Result(
        label,
        times["tuned"],
        times.get("heuristic", times["tuned"]),
        {name: times[name] for name in peers},
        (tuned, heuristic),
    )


def _path(report: Any) -> str:
    return "/".join([report.chosen, *map(_path, report.children[:1])])


def show(title: str, results: Sequence[Result]) -> float:
    """Print a table in microseconds, and return the mean speed-up over each row's best peer."""
    print(f"\n{title}")
    table(
        ["", "tuned", "µs", *results[0].peers, "speed-up", "heuristic", "÷ tuned"],
        [
            [
                r.label,
                r.choices[0],
                *(f"{seconds * 1e6:.1f}" for seconds in (r.tuned, *r.peers.values())),
                r.speedup,
                r.choices[1],
                r.heuristic / r.tuned,
            ]
            for r in results
        ],
    )
    return geomean(r.speedup for r in results)


def judge_heuristic(results: Sequence[Result]) -> None:
    ratios = [r.heuristic / r.tuned for r in results]
    at_most(f"heuristic ÷ tuned time (worst {max(ratios):.2f})", geomean(ratios), 1.25)
