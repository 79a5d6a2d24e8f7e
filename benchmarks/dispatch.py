"""What a warm call and the import cost. Needs Numba and PyTorch.

The time added to a call is its time less that of calling the chosen function directly. Numba's
compiled function cannot be called without its dispatcher, so it is set against the same plain call.
"""

import statistics
import subprocess
import sys
import timeit

import harness
import numba
import numpy as np
import torch

import heurcache as hc

CACHED = 10_000


def nothing(a, b):
    return None


table = {}


def by_dict(a, b):
    return table[a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype](a, b)


def added_nanoseconds(contenders, rows):
    """Return each contender's time per call beyond the plain function's, for each row of pairs."""

    def loop(function, pairs):
        def run():
            for a, b in pairs:
                function(a, b)

        return run

    loops = {
        (row, name): loop(function, pairs * (CACHED // len(pairs)))
        for row, pairs in rows.items()
        for name, function in {"plain": nothing, **contenders}.items()
    }
    seconds = harness.interleaved(loops, rounds=101)
    return {
        row: {n: (seconds[row, n] - seconds[row, "plain"]) / CACHED * 1e9 for n in contenders}
        for row in rows
    }


def warm_calls():
    hc.configure(store="none")
    operator = hc.operator(name="nothing")(nothing)
    memory = np.zeros(1 << 16, np.float32)
    weights = np.zeros((8, 4, 3, 3), np.float32)
    shapes = [(1, 4, 1 + i // 100, 1 + i % 100) for i in range(CACHED)]
    pairs = [(memory[: np.prod(shape)].reshape(shape), weights) for shape in shapes]
    for a, b in pairs:
        table[a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype] = nothing
    contenders = {"heurcache": operator, "dict": by_dict, "Numba": numba.njit(nothing)}

    operator.tune(*pairs[-1])
    rows = added_nanoseconds(contenders, {"one problem cached": pairs[-1:]})
    for pair in pairs:
        operator(*pair), operator(*pair)  # A size seen only once is not cached.
    assert operator.cache_info().size == CACHED
    rows |= added_nanoseconds(
        contenders,
        {"10,000 cached, one called": pairs[-1:], "10,000 cached, called in turn": pairs},
    )
    harness.table(["ns added", *contenders], [[name, *row.values()] for name, row in rows.items()])

    one, *many = rows.values()
    harness.at_most("warm call / dict", one["heurcache"] / one["dict"], 1 / 6)
    harness.at_most("warm call / Numba", one["heurcache"] / one["Numba"], 1 / 2)
    # The first row was timed earlier. Numba does the same work in the second, and shows the drift.
    worst = max(row["heurcache"] for row in many) * one["Numba"] / many[0]["Numba"]
    harness.at_most("10,000 problems / one", worst / one["heurcache"], 2)

    a = np.ones((4, 4), np.float32)
    hc.matmul.tune(a, a)
    for name, function in {"hc.matmul": hc.matmul, "np.matmul": np.matmul}.items():
        best = min(timeit.repeat("f(a, a)", globals={"f": function, "a": a}, number=20_000))
        print(f"{name} of 4×4, the whole call: {best / 20_000 * 1e9:.0f} ns")


def tensors():
    torch.set_num_threads(1)
    a, b, out = torch.randn(3, 4, 4).unbind()
    weights = torch.nn.Parameter(b.clone())
    hc.matmul.tune(a, b)
    hc.matmul.tune(a, b, out=out)
    cases = {
        "a new result": (lambda matmul: lambda: matmul(a, b), 1.5),
        "out=": (lambda matmul: lambda: matmul(a, b, out=out), 1),
        "a Parameter, under no_grad": (lambda matmul: lambda: matmul(a, weights), 1.5),
    }
    for name, (call_of, bar) in cases.items():
        with torch.set_grad_enabled("no_grad" not in name):
            calls = {"heurcache": call_of(hc.matmul), "PyTorch": call_of(torch.matmul)}
            torch.testing.assert_close(calls["heurcache"](), a @ b)
            ours, theirs = harness.interleaved(calls, rounds=101).values()
        times = f"{ours * 1e9:.0f} ns / torch.matmul's {theirs * 1e9:.0f}"
        harness.at_most(f"4×4 tensors, {name}: {times}", ours / theirs, bar)


def imports():
    code = """if True:
        from time import perf_counter as now
        start = now(); import numpy; middle = now(); import heurcache
        print(middle - start, now() - middle)
    """
    runs = [subprocess.check_output([sys.executable, "-c", code]).split() for _ in range(15)]
    numpy, ours = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    print(f"import numpy {numpy * 1e3:.1f} ms, then heurcache {ours * 1e3:.1f} ms")
    harness.at_most("import heurcache / import numpy", ours / numpy, 0.5)


if __name__ == "__main__":
    harness.versions("numpy", "numba", "torch")
    warm_calls()
    tensors()
    imports()
