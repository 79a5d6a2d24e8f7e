"""The driver: forces each algorithm that accepts a problem, and counts how often each one ran."""

import importlib.util
import itertools
import os
from collections import Counter

import numpy as np

import heurcache as hc
from heurcache import _cpu
from heurcache.backends.cpu import CPU
from heurcache.dispatch.registry import BUILT_INS, lookup
from heurcache.model.settings import current
from heurcache.opkit.vendor import TorchOnCpu

from . import cases

PROBLEMS = int(os.environ.get("HEURCACHE_TEST_PROBLEMS", "250"))
SEED = int(os.environ.get("HEURCACHE_TEST_SEED", "0"))

# A candidate must solve this many problems, and this many for each whose values it declines. More
# problems are drawn for it until it has.
FEWEST_RUNS = 4
RUNS_PER_DECLINE = 2
MOST_DRAWS = 3000


def instruction_sets():
    """Return those that this machine runs."""
    return list(_cpu.instruction_sets())


def generator_of(name):
    """Return the function of the operator's name, from the file here that has its folder's name."""
    folder = BUILT_INS[name]().__name__.removeprefix("heurcache.ops.").partition(".")[0]
    function = name.removeprefix("heurcache.")
    missing = f"{name} needs a function {function}(draw) in tests/conformance/{folder}.py"
    assert importlib.util.find_spec(f".{folder}", __package__), missing
    module = importlib.import_module(f".{folder}", __package__)
    assert hasattr(module, function), missing
    return getattr(module, function)


def forced(operator, name, /, *args, **kwargs):
    """Run one algorithm. If it declines, raise that rather than let the next best serve."""
    run = operator.using(name)
    serving = getattr(run, "_inner", run)

    def fail(plan, arguments, error):
        raise error

    serving._failed = fail
    try:
        return run(*args, **kwargs)
    finally:
        del serving._failed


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
    vendor=False,
):
    """Check those algorithms of a built-in operator that have one of `backends`.

    `put` takes a NumPy array to the device under test, and `get` a result back. `dtypes` names some
    of `cases.TYPES`. `awkward` adds strided, unaligned and byte-swapped arrays (default: without
    `put`). Every algorithm must solve several and decline few, unless it is `exempt` or needs a
    feature that the processor or the `isa` setting lacks. The counts of solved problems are
    returned. With `vendor` it checks PyTorch's CPU operators, which take only tensors.
    """
    operator, generate = lookup(name), generator_of(name)
    candidates = {
        candidate.name: candidate.algorithm.name
        for algorithm in itertools.chain(*hc.registry.kernels(name).values())
        if algorithm.builtin and algorithm.backend in backends
        if isinstance(algorithm, TorchOnCpu) == vendor
        for candidate in algorithm.candidates
    }
    assert candidates, f"{name} has no algorithm for {backends}"
    runs, declines = Counter(), Counter()
    exempt = {*exempt, *_cpu.unavailable_kernels(CPU.isa(current()))}

    def unproven():
        return [
            candidate
            for candidate, algorithm in candidates.items()
            if algorithm not in exempt
            and runs[candidate] < max(FEWEST_RUNS, RUNS_PER_DECLINE * declines[candidate])
        ]

    for number in range(max(problems, MOST_DRAWS)):
        wanted = list(candidates) if number < problems else unproven()
        if not wanted:
            break
        draw = cases.Generator([SEED, number], dtypes, put is None if awkward is None else awkward)
        case = generate(draw)
        settings = {
            "precision": draw.pick(["strict", "default", "fast"], [1, 5, 2]),
            "threads": draw.pick([1, 2, 3], [4, 1, 1]),
            "workspace_limit": draw.pick([None, 20_000, 200_000], [8, 1, 1]),
        }
        try:
            with hc.settings(mode="heuristic", **settings):
                for candidate, solved in _solve(operator, case, wanted, put, get):
                    (runs if solved else declines)[candidate] += 1
        except Exception as error:
            error.add_note(f"seed {SEED}, problem {number}, {settings}, layer={bool(case.layer)}")
            raise
    faults = [f"{c} solved {runs[c]} problems and declined {declines[c]}" for c in unproven()]
    assert not faults, "; ".join(faults)
    return runs


def _solve(operator, case, wanted, put, get):
    """Yield each wanted candidate that accepts the case, and whether it solved it or declined."""

    def arguments(names):
        if (out := case.arguments.get("out")) is not None:
            _values(out)[...] = 7
        return {name: _moved(case.arguments[name], put) for name in names}

    given = arguments(case.arguments)
    if case.layer:
        operator, given = case.layer(given)
    accepted = operator.algorithms(**given)
    assert accepted, "no algorithm accepts it"
    for candidate in accepted:
        if candidate not in wanted:
            continue
        given = arguments(given)
        try:
            result = forced(operator, candidate, **given)
            assert given.get("out") is None or result is given["out"]
            case.expected.check(get(_values(result)), current().precision)
        except hc.Decline:
            yield candidate, False
        except Exception as error:
            error.add_note(f"{candidate} on {operator.explain(**given)}")
            raise
        else:
            yield candidate, True


def _values(array):
    return array.values if isinstance(array, hc.Quantized) else array


def _moved(value, put):
    if put and isinstance(value, hc.Quantized):
        return hc.Quantized(put(value.values), value.qtype)
    return put(value) if put and isinstance(value, np.ndarray) else value
