"""The driver: forces each algorithm that accepts a problem, and counts how often each one ran."""

import contextlib
import itertools
import os
from collections import Counter

import numpy as np

import heurcache as hc
from heurcache import _cpu
from heurcache.model.settings import current

from . import cases

PROBLEMS = int(os.environ.get("HEURCACHE_TEST_PROBLEMS", "250"))
SEED = int(os.environ.get("HEURCACHE_TEST_SEED", "0"))

# An algorithm with a narrow domain gets more problems drawn for it, until it has solved this many.
FEWEST_RUNS = 4
MOST_DRAWS = 3000


def instruction_sets():
    """Return those that this machine runs."""
    return list(_cpu.instruction_sets())


def forced(operator, name, /, *args, **kwargs):
    """Run one algorithm. If it declines, raise that rather than let the next best serve."""
    run = operator.using(name)

    def fail(plan, arguments, error):
        raise error

    run._failed = fail
    try:
        return run(*args, **kwargs)
    finally:
        del run._failed


def check_operator(
    name,
    *,
    put=None,
    get=np.asarray,
    dtypes=None,
    backends=(None, "cpu"),
    awkward=None,
    problems=PROBLEMS,
    exempt=(),
):
    """Check the built-in algorithms of `"conv_bias"` or `"matmul"` that have one of `backends`.

    `put` takes a NumPy array to the device under test, and `get` a result back. `dtypes` names some
    of `cases.TYPES`. `awkward` adds strided, unaligned and byte-swapped arrays (default: without
    `put`). Every algorithm that is not `exempt` must get to run; the counts are returned.
    """
    operator = getattr(hc, name)
    candidates = {
        candidate.name: candidate.algorithm.name
        for algorithm in itertools.chain(*hc.registry.kernels(name).values())
        if algorithm.builtin and algorithm.backend in backends
        for candidate in algorithm.candidates
    }
    runs = Counter()
    for number in range(max(problems, MOST_DRAWS)):
        wanted = [
            candidate
            for candidate, algorithm in candidates.items()
            if number < problems or (runs[candidate] < FEWEST_RUNS and algorithm not in exempt)
        ]
        if not wanted:
            break
        draw = cases.Generator([SEED, number], dtypes, put is None if awkward is None else awkward)
        case = getattr(cases, name)(draw)
        settings = {
            "precision": draw.pick(["strict", "default", "fast"], [1, 5, 2]),
            "threads": draw.pick([1, 2, 3], [4, 1, 1]),
            "workspace_limit": draw.pick([None, 20_000, 200_000], [8, 1, 1]),
        }
        packed = name == "conv_bias" and draw.chance(0.4)
        try:
            with hc.settings(mode="heuristic", **settings):
                runs.update(_solve(operator, case, packed, wanted, put, get))
        except Exception as error:
            error.add_note(f"seed {SEED}, problem {number}, {settings}, packed={packed}")
            raise
    idle = [c for c, algorithm in candidates.items() if not runs[c] and algorithm not in exempt]
    assert not idle, f"no generated problem exercised {idle}"
    return runs


def _solve(operator, case, packed, wanted, put, get):
    """Yield the name of each wanted candidate that solved the case."""

    def arguments():
        if isinstance(out := case.arguments["out"], np.ndarray | hc.Quantized):
            _values(out)[...] = 7
        return {name: _moved(value, put) for name, value in case.arguments.items()}

    given = arguments()
    passed = ("x", "z", "out") if packed else tuple(given)
    if packed:
        operator = hc.Conv2d(**{name: given[name] for name in given if name not in passed})
    for candidate in operator.algorithms(**{name: given[name] for name in passed}):
        if candidate not in wanted:
            continue
        given = arguments()
        try:
            with contextlib.suppress(hc.Decline):
                result = forced(operator, candidate, **{name: given[name] for name in passed})
                assert given["out"] is None or result is given["out"]
                case.expected.check(get(_values(result)), current().precision)
                yield candidate
        except Exception as error:
            error.add_note(f"{candidate} on {operator.explain(**{n: given[n] for n in passed})}")
            raise


def _values(array):
    return array.values if isinstance(array, hc.Quantized) else array


def _moved(value, put):
    if put and isinstance(value, hc.Quantized):
        return hc.Quantized(put(value.values), value.qtype)
    return put(value) if put and isinstance(value, np.ndarray) else value
