"""Time and workspace at ten times the batch, or ten times the pixels.

Each call takes the next of several inputs and outputs, which together are equally large at both
sizes: otherwise the small problem would stay in a cache that the large one cannot.
"""

import ctypes
import itertools
import threading
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from contest import Result, contest, judge_heuristic, session, timings
from harness import at_most, geomean, table

import heurcache as hc

rng = np.random.default_rng(0)

# NumPy's buffers, Python's objects and rounding to pages, which no algorithm counts.
FIXED_BYTES = 128 << 10


class Case(NamedTuple):
    label: str
    operator: Any
    small: tuple[int, ...]
    large: tuple[int, ...]
    # Takes the operator, or one of its methods, then the input and `out`.
    apply: Callable[[Any, Any, Any], Any]
    dtype: str = "float32"


def values(shape: tuple[int, ...], dtype: str = "float32") -> Any:
    return rng.integers(-100, 100, shape, np.int8).astype(dtype)


def convolution(label: str, x: tuple[int, ...], w: tuple[int, ...], **more: Any) -> Iterator[Case]:
    dtype = more.pop("dtype", "float32")
    layer = hc.Conv2d(values(w, dtype), padding="same", **more)
    taller = (*x[:-2], x[-2] * 5, x[-1] * 2)
    for name, large in (("batch", (10 * x[0], *x[1:])), ("pixels", taller)):
        yield Case(f"{label}, {name}", layer, x, large, lambda f, x, out: f(x, out=out), dtype)


def product(label: str, a: tuple[int, ...], b: Any = None, dtype: str = "float32") -> Case:
    """Without `b`, each matrix is multiplied by itself."""
    large = (10 * a[0], *a[1:])
    return Case(
        label, hc.matmul, a, large, lambda f, x, out: f(x, x if b is None else b, out=out), dtype
    )


def cases() -> Iterator[Case]:
    yield from convolution("3×3 layer", (1, 64, 28, 28), (64, 64, 3, 3))
    yield from convolution("1×1 layer", (1, 128, 28, 28), (256, 128, 1, 1))
    yield from convolution("depthwise", (1, 96, 28, 28), (96, 1, 3, 3), groups=96)
    yield from convolution("int8 layer", (1, 64, 28, 28), (64, 64, 3, 3), dtype="int8")
    yield from convolution("5×5 filter", (1, 1, 400, 500), (1, 1, 5, 5))
    yield from convolution("31×31 filter", (1, 1, 400, 500), (1, 1, 31, 31))
    yield product("4×4 matrices", (5000, 4, 4))
    yield product("128×128 matrices", (6, 128, 128))
    yield product("shared operand", (8, 20, 256), values((256, 256)))
    yield product("matrix-vector", (500, 512), values((512,)))
    yield product("int8 matrices", (2, 256, 256), dtype="int8")
    yield product("float16 matrices", (4, 64, 48), values((48, 96), "float16") / 64, "float16")


class MallocTotals(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (("values", ctypes.c_size_t * 10),)


def malloc_bytes() -> int:
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocTotals
    totals = mallinfo2().values
    return int(totals[4] + totals[7])  # In mappings of their own, and in the heaps.


def memory_used(call: Callable[[], object]) -> int:
    """Return the scratch memory that a new thread keeps after a call, plus the call's peak in
    Python and NumPy."""
    used = []

    def measure() -> None:
        before = malloc_bytes()
        call()
        native = malloc_bytes() - before
        tracemalloc.start()
        call()
        used.append(native + tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    thread = threading.Thread(target=measure)
    thread.start()
    thread.join()
    return used[0]


def stated_workspace(report: Any) -> int:
    return next(c.workspace for c in report.candidates if c.name == report.chosen)


def run(case: Case, threads: int) -> tuple[list[Any], Result]:
    def rotating(shape: tuple[int, ...], copies: int) -> Callable[[], object]:
        inputs = [values(shape, case.dtype) for _ in range(copies)]
        pairs = itertools.cycle([(x, case.apply(case.operator, x, None)) for x in inputs])
        return lambda: case.apply(case.operator, *next(pairs))

    times = timings({"small": rotating(case.small, 10), "large": rotating(case.large, 1)}, threads)
    x = values(case.large, case.dtype)
    expected = case.apply(case.operator.using("reference"), x, None)
    out = np.empty_like(expected)
    tolerance = {"int8": 0, "float16": 1e-3}.get(case.dtype, 1e-4) * float(np.abs(expected).max())
    result = contest(
        case.label,
        case.operator,
        lambda f: case.apply(f, x, out),
        lambda found: np.testing.assert_allclose(found, expected, 0, tolerance),
        {},
        threads,
    )
    stated = stated_workspace(case.apply(case.operator.explain, x, out))
    used = memory_used(lambda: case.apply(case.operator, x, out))
    small, large = times["small"], times["large"]
    return [
        case.label,
        result.choices[0],
        small * 1e3,
        large * 1e3,
        large / small,
        stated,
        used,
    ], result


def main(threads: int) -> None:
    rows, results = zip(*(run(case, threads) for case in cases()), strict=True)
    table(["", "tuned", "ms", "ten times, ms", "ratio", "workspace", "used"], rows)
    ratios = [row[4] for row in rows]
    at_most(f"time for ten times the work (worst {max(ratios):.1f})", geomean(ratios), 12)
    excess = max(row[6] - row[5] for row in rows)
    at_most("KiB used beyond the stated workspace", max(excess, 0) / 1024, FIXED_BYTES / 1024)
    judge_heuristic(results)


if __name__ == "__main__":
    with session(__doc__) as threads:
        main(threads)
