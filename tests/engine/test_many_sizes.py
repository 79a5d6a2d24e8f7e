"""Learning where several sizes vary, or where sizes drift, on an injected clock."""

import math
import random
import statistics

import pytest

import heurcache as hc
from families import POOL
from heurcache.dispatch import routes
from support import Doubler


def loss(clock, problems, reference, rival):
    """Return the time of the calls, over that of the faster algorithm for each."""

    def body(cost):
        return lambda a, b, c, d: clock.spend(cost(a, b, c, d)) or 1

    start, name = clock.now, f"sizes{problems[0][0]}"
    operator = hc.operator(name=name, version="1")(body(reference))
    operator.algorithm(name="rival", version="1")(body(rival))
    for sizes in problems:
        operator(*sizes)
    return (clock.now - start) / sum(min(reference(*sizes), rival(*sizes)) for sizes in problems)


def drawn(seed, *spans):
    rng = random.Random(seed)
    return [
        tuple(round(least * (most / least) ** rng.random()) for least, most in spans)
        for _ in range(10_000)
    ]


@pytest.fixture
def dear_checks(clock, monkeypatch):
    check = routes.Sample.check
    monkeypatch.setattr(routes.Sample, "check", lambda *a: clock.spend(0.005) or check(*a))


def test_a_rival_is_found_that_wins_only_where_many_sizes_are_large(clock, dear_checks):
    def sparse(rows, columns, entries, width):
        return 1e-5 + 6e-10 * entries * width + 1e-9 * (entries + rows * width)

    def dense(rows, columns, entries, width):
        return 2e-5 + 1e-9 * (rows * (columns + width) + 2 * entries + rows * columns * width / 20)

    losses = []
    for seed in range(5):
        shares = drawn(seed, (20, 600), (20, 600), (3, 750), (2, 300))
        problems = [(m, n, m * n * share // 1000 + 1, width) for m, n, share, width in shares]
        losses.append(loss(clock, problems, sparse, dense))
    assert statistics.mean(losses) < 1.5


def test_a_rival_that_grows_steeply_on_one_of_many_sizes_is_kept_from_large_calls(
    clock, dear_checks
):
    def linear(n, m, k, _):
        return 1e-5 + 2e-9 * n * m + 1e-8 * k

    def steep(n, m, k, _):
        return 3e-6 + 1e-10 * n * n * m * k

    spans = (4, 2000), (4, 2000), (1, 100), (7, 7)
    assert max(loss(clock, drawn(seed, *spans), linear, steep) for seed in range(12)) < 1.6


def test_few_checks_are_spent_on_sizes_that_are_being_left_behind(clock, dear_checks):
    rng, double = random.Random(0), Doubler(clock, lambda x: 2e-7 * x.size, fast=1e-4)
    for step in range(1500):
        double.op(POOL[: int(12_000 * math.exp(math.sin(step / 300))) + rng.randrange(40)])
    assert double.op.cache_info().tunings < 200
    assert double.served_by(POOL[:20_001]) == "fast"
