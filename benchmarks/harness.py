"""What the benchmark scripts share: interleaved timing, and figures set against their bars."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata

clock = time.perf_counter


def interleaved(
    contenders: Mapping[str, Callable[[], object]],
    *,
    rounds: int = 9,
    burst: float = 0.005,
    pause: float = 0.0,
) -> dict[str, float]:
    """Return each contender's median seconds per call.

    They take turns, so that drift in the machine's speed falls on all alike. A turn is one untimed
    call, then calls for about `burst` seconds. With several threads, give a `pause` before each
    turn in which the last contender's pool stops spinning.
    """
    repeats = {}
    for name, call in contenders.items():
        call()
        repeats[name] = max(1, round(burst / max(_seconds(call, 1), 1e-7)))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(pause)
            call()
            samples[name].append(_seconds(call, repeats[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def _seconds(call: Callable[[], object], repeats: int) -> float:
    start = clock()
    for _ in range(repeats):
        call()
    return (clock() - start) / repeats


def geomean(values: Iterable[float]) -> float:
    return statistics.geometric_mean(values)


def at_least(label: str, figure: float, bar: float) -> None:
    print(f"{'met   ' if figure >= bar else 'MISSED'}  {label}: {figure:.3g} (at least {bar:.3g})")


def at_most(label: str, figure: float, bar: float) -> None:
    print(f"{'met   ' if figure <= bar else 'MISSED'}  {label}: {figure:.3g} (at most {bar:.3g})")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns; floats get three significant digits."""
    lines = [list(header)]
    lines += [[f"{c:.3g}" if isinstance(c, float) else str(c) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)))


def versions(*packages: str) -> None:
    """Print the versions of the peers."""
    print(", ".join(f"{name} {metadata.version(name)}" for name in packages))
