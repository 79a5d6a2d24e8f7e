"""Tune the convolutions of ResNet-18, and show what each one gains.

The layers get generated weights, so nothing is downloaded. The rankings go to the store, from
which a second run takes its choices without measuring any candidate.
"""

from __future__ import annotations

import statistics
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..model.report import format_seconds
from ..model.settings import current, settings
from . import common

EXAMPLES = """
heurcache demo
heurcache demo --batch 8
HEURCACHE_THREADS=1 heurcache demo --store none
"""

_RUNS = 7
# NumPy's BLAS threads spin for about this long after a call, and would slow what is timed next.
_BLAS_SPIN = 0.15


class _Shape(NamedTuple):
    """`layers` is how many of the network's convolutions have it."""

    size: int
    channels: int
    filters: int
    kernel: int
    stride: int
    layers: int

    def __str__(self) -> str:
        return f"{self.kernel}x{self.kernel}/{self.stride} {self.channels}->{self.filters}"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--batch", type=_count, default=1, help="images in a call (default: 1)")
    parser.add_argument(
        "--size", type=_count, default=224, help="their height and width (default: 224)"
    )


def run(options: Namespace) -> int:
    with settings(mode="tune"):
        rows = _measure(list(_resnet18(options.size)), options.batch)
    seconds, numpy_seconds = (
        sum(row["layers"] * row[column] for row in rows) for column in ("seconds", "numpy_seconds")
    )
    measured, threads = sum(row["measured"] for row in rows), current().threads
    if options.json:
        totals = {"seconds": seconds, "numpy_seconds": numpy_seconds, "measured": measured}
        common.print_json(options, {"threads": threads, **totals, "shapes": rows})
        return common.OK

    lines = [
        (
            *(row["layer"], f"{row['size']}x{row['size']}", row["layers"], row["choice"]),
            *_gain(row["seconds"], row["numpy_seconds"]),
        )
        for row in rows
    ]
    lines.append(
        ("all", "", sum(row["layers"] for row in rows), "", *_gain(seconds, numpy_seconds))
    )
    common.print_text(
        options, f"ResNet-18, float32, batch {options.batch}, {common.counted(threads, 'thread')}\n"
    )
    header = "layer", "input", "count", "choice", "time", "NumPy", "gain"
    common.print_table(options, header, lines)
    common.print_text(options, f"\n{_verdict(measured, len(rows))}")
    return common.OK


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= 4096:
        raise ArgumentTypeError(f"{text!r} is not an integer from 1 to 4096")
    return int(text)


def _resnet18(size: int) -> Iterator[_Shape]:
    yield _Shape(size, 3, 64, 7, 2, 1)
    size = (size + 3) // 4
    yield _Shape(size, 64, 64, 3, 1, 4)
    for filters in (128, 256, 512):
        yield _Shape(size, filters // 2, filters, 3, 2, 1)
        yield _Shape(size, filters // 2, filters, 1, 2, 1)
        size = (size + 1) // 2
        yield _Shape(size, filters, filters, 3, 1, 3)


def _measure(shapes: list[_Shape], batch: int) -> list[dict[str, Any]]:
    """Tune the layers that the store lacks, then time each choice and the NumPy path."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from ..ops.conv.operator import conv_bias

    calls = [_layer_and_input(shape, batch) for shape in shapes]
    rows: list[dict[str, Any]] = [{"layer": str(shape), **shape._asdict()} for shape in shapes]
    # A thread that redraws the bar would disturb the timings.
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as progress:

        def each(description: str) -> Iterator[tuple[dict[str, Any], Any, Any]]:
            bar = progress.add_task(description, total=len(rows))
            for row, (layer, x) in zip(rows, calls, strict=True):
                yield row, layer, x
                progress.update(bar, advance=1, refresh=True)

        for row, layer, x in each("Choosing algorithms"):
            before = conv_bias.cache_info().tunings
            layer(x)
            row["measured"] = conv_bias.cache_info().tunings > before
            row["choice"] = layer.explain(x).path
        time.sleep(_BLAS_SPIN)
        for row, layer, x in each("Timing the choices"):
            row["seconds"] = _seconds(layer, x)
        for row, layer, x in each("Timing the NumPy path"):
            with settings(mode="heuristic", workspace_limit=None, vendor=True, device=None):
                row["numpy_seconds"] = _seconds(layer.using("im2col/blas"), x)
    return rows


def _layer_and_input(shape: _Shape, batch: int) -> tuple[Any, Any]:
    import numpy as np

    from ..ops.conv.layer import Conv2d

    normal = np.random.default_rng(0).standard_normal
    w = normal((shape.filters, shape.channels, shape.kernel, shape.kernel), np.float32)
    bias = normal(shape.filters, np.float32)
    layer = Conv2d(w, bias, shape.stride, shape.kernel // 2, activation="relu", layout="NHWC")
    return layer, normal((batch, shape.size, shape.size, shape.channels), np.float32)


def _seconds(call: Callable[[Any], object], x: Any) -> float:
    samples = []
    for _ in range(1 + _RUNS):
        start = time.perf_counter()
        call(x)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:])


def _gain(seconds: float, numpy_seconds: float) -> tuple[str, str, str]:
    return format_seconds(seconds), format_seconds(numpy_seconds), f"{numpy_seconds / seconds:.1f}x"


def _verdict(measured: int, shapes: int) -> str:
    if current().deterministic:
        return "Measured no candidates: these settings choose by fixed rules."
    if not measured:
        return "Measured no candidates: every choice came from the store."
    done = f"Measured the candidates for {measured} of {shapes} shapes."
    if current().store == "none":
        return f"{done} There is no store, so the next run will measure again."
    return f"{done} Run it again, and the choices will come from the store."
