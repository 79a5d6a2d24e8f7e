"""Tuned calls on PyTorch tensors, with PyTorch's own operators among the candidates, against those
operators called directly. Both allocate their results."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import truediv
from typing import Any

import torch
from contest import session
from harness import at_least, clock, table, versions

import heurcache as hc

PRODUCTS = [((64, 64), (64, 64)), ((512, 512), (512, 512)), ((12, 197, 64), (12, 64, 197))]
PRODUCTS += [((8, 1024), (1024, 1000)), ((16, 20, 384), (384, 384)), ((1000, 1024), (1024,))]

# (batch, channels, filters, size, kernel, stride, groups)
LAYERS = [(1, 3, 64, 112, 7, 2, 1), (1, 64, 256, 56, 1, 1, 1), (1, 256, 256, 14, 3, 1, 1)]
LAYERS += [(4, 96, 96, 28, 3, 2, 96), (2, 128, 128, 14, 3, 1, 32)]


def in_turns(calls: Sequence[Callable[[], object]], threads: int) -> list[list[float]]:
    """Return each call's seconds in each round. The bar is for the worst of many near ties, so
    there are many short turns, in changing order, and only times of one round are compared."""
    times: list[list[float]] = [[] for _ in calls]
    turns, deadline = list(zip(calls, times, strict=True)), clock() + 1.5
    while len(times[0]) < 3 or (len(times[0]) < 30 and clock() < deadline):
        random.shuffle(turns)
        for call, seconds in turns:
            time.sleep(0.02 * (threads > 1))  # The last one's workers stop spinning.
            burst(call)
            seconds.append(burst(call))
    return times


def burst(call: Callable[[], object]) -> float:
    start, count = clock(), 0
    while (elapsed := clock() - start) < 0.002:
        call()
        count += 1
    return elapsed / count


def run(
    label: str, operator: Any, theirs: Any, arguments: tuple[Any, ...], threads: int
) -> list[Any]:
    report = operator.tune(*arguments)
    ours, peer = partial(operator, *arguments), partial(theirs, *arguments)
    result, expected = ours(), peer()
    tolerance = max(2 * torch.finfo(result.dtype).eps, 1e-4) * expected.abs().max()
    assert (result - expected).abs().max() <= tolerance, label
    own, first, second = in_turns([ours, peer, peer], threads)
    shown = (f"{statistics.median(seconds) * 1e6:.0f}" for seconds in (own, first))
    ratios = (statistics.median(map(truediv, first, seconds)) for seconds in (second, own))
    return [f"{label} {result.dtype}", report.path.removeprefix("default/"), *shown, *ratios]


def main(threads: int) -> None:
    torch.set_num_threads(threads)
    hc.configure(budget="400ms")
    versions("torch")
    rows = []
    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float16):
        for shapes in PRODUCTS:
            factors = tuple(torch.randn(shape, dtype=dtype) for shape in shapes)
            rows.append(run("{} @ {}".format(*shapes), hc.matmul, torch.matmul, factors, threads))
        for layer in LAYERS:
            batch, channels, filters, size, kernel, stride, groups = layer
            x = torch.randn(batch, size, size, channels, dtype=dtype).permute(0, 3, 1, 2)
            w = torch.randn(filters, channels // groups, kernel, kernel, dtype=dtype)
            arguments = x, w, None, stride, kernel // 2, 1, groups
            rows.append(run(str(layer), hc.conv2d, torch.conv2d, arguments, threads))
    table(["", "algorithm", "µs", "PyTorch", "against itself", "speed-up"], rows)
    print(f"PyTorch's worst against itself, which shows the noise: {min(r[-2] for r in rows):.3g}")
    at_least("the worst shape, against PyTorch", min(row[-1] for row in rows), 0.95)


if __name__ == "__main__":
    with session(__doc__) as threads:
        main(threads)
