"""Top-k, membership and group sums, each as an operator beside a hand-written threshold.

The thresholds were fitted to timings on one machine. The operators learn theirs from ordinary calls
of ever-new sizes; run this to see the times, and the rules that they have learnt.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import heurcache as hc

Array = NDArray[Any]


# Top-k.


def top_by_sorting(a: Array, k: int) -> Array:
    """Return the k greatest values, the greatest first."""
    return np.sort(a)[: -k - 1 : -1].copy()


top = hc.operator(name="examples.top")(top_by_sorting)


@top.algorithm(when=lambda a, k: 0 < k <= a.shape[0])
def partition(a: Array, k: int) -> Array:
    return np.sort(np.partition(a, len(a) - k)[len(a) - k :])[::-1].copy()


@top.algorithm(when=lambda a, k: 0 < 64 * k <= a.shape[0])
def sift(a: Array, k: int) -> Array:
    """At least k values reach the k-th greatest of a sample, so drop all below that."""
    bound = partition(a[::16], k)[-1]
    return partition(a[~(a < bound)], k)


def top_by_hand(a: Array, k: int) -> Array:
    if len(a) < 1000 or 3 * k > len(a):
        return top_by_sorting(a, k)
    return sift(a, k) if len(a) > max(10_000, 500 * k) else partition(a, k)


# Membership.


def isin_by_sorting(a: Array, members: Array) -> Array:
    """Return which of `a` are among the members."""
    return np.isin(a, members, kind="sort")


isin = hc.operator(name="examples.isin")(isin_by_sorting)


@isin.algorithm(when=lambda members: members.size > 0)
def search(a: Array, members: Array) -> Array:
    ordered = np.sort(members)
    return ordered.take(np.searchsorted(ordered, a), mode="clip") == a


@isin.algorithm(when=lambda a, members: a.dtype == members.dtype == np.int64 and members.size > 0)
def table(a: Array, members: Array) -> Array:
    if members.min() < 0 or (largest := int(members.max())) > 1 << 24:
        raise hc.Decline("the members need too large a table")
    present = np.zeros(largest + 2, bool)
    present[members] = True
    return present.take(np.minimum(a.view(np.uint64), largest + 1).view(np.int64))


def isin_by_hand(a: Array, members: Array) -> Array:
    if len(a) < 200 and len(members) < 1000:
        return search(a, members)
    return isin_by_sorting(a, members) if len(members) < 6 else table(a, members)


# Group sums.


def sums_by_sorting(keys: Array, values: Array, groups: int) -> Array:
    """Return the sum of the values for each key from 0 to `groups` - 1."""
    order = np.argsort(keys)
    present, starts = np.unique(keys[order], return_index=True)
    sums = np.zeros(groups)
    sums[present] = np.add.reduceat(values[order], starts)
    return sums


group_sums = hc.operator(name="examples.group_sums")(sums_by_sorting)


@group_sums.algorithm
def count(keys: Array, values: Array, groups: int) -> Array:
    return np.bincount(keys, values, groups)


@group_sums.algorithm
def scatter(keys: Array, values: Array, groups: int) -> Array:
    sums = np.zeros(groups)
    np.add.at(sums, keys, values)
    return sums


def sums_by_hand(keys: Array, values: Array, groups: int) -> Array:
    """On that machine, `scatter` won too seldom to earn a threshold."""
    return count(keys, values, groups)


# Each job's operator and its threshold.
JOBS: dict[str, tuple[Any, Callable[..., Array]]] = {
    "top-k": (top, top_by_hand),
    "isin": (isin, isin_by_hand),
    "group sums": (group_sums, sums_by_hand),
}


def calls(job: str, count: int, seed: int = 0) -> Iterator[tuple[Any, ...]]:
    """Yield a job's arguments, with log-uniform sizes of up to a million."""
    rng = np.random.default_rng(seed)
    reals, integers = rng.standard_normal(2_000_000), rng.integers(0, 100_000, 2_000_000)

    def size(least: int, most: int) -> int:
        return round(least * (most / least) ** rng.random())

    def part(pool: Array, length: int) -> Array:
        start = 2 * rng.integers(500_000)
        return pool[start : start + length].copy()

    for _ in range(count):
        n = size(10, 1_000_000)
        if job == "top-k":
            yield part(reals, n), size(1, min(n, 10_000))
        elif job == "isin":
            yield part(integers, n), part(integers, size(1, 100_000))
        else:
            groups = size(2, 100_000)
            yield part(integers, n) % groups, part(reals, n), groups


def main(rounds: int = 3000) -> None:
    for job, (operator, by_hand) in JOBS.items():
        seconds = {operator: 0.0, by_hand: 0.0}
        for turn, arguments in enumerate(calls(job, rounds)):
            for function in list(seconds)[:: -1 if turn % 2 else 1]:
                start = time.perf_counter()
                function(*arguments)
                seconds[function] += time.perf_counter() - start
        print(
            f"{job}: {seconds[operator]:.2f} s, learning included; {seconds[by_hand]:.2f} s by hand"
        )
        print(operator.rules(), end="\n\n")


if __name__ == "__main__":
    main()
