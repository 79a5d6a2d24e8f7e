"""Tuned calls on PyTorch tensors, with PyTorch's own operators among the candidates, against those
operators called directly. Both allocate their results."""

from functools import partial
from typing import Any

import torch
from contest import session, timings
from harness import at_least, table, versions

import heurcache as hc

PRODUCTS = [((64, 64), (64, 64)), ((512, 512), (512, 512)), ((12, 197, 64), (12, 64, 197))]
PRODUCTS += [((8, 1024), (1024, 1000)), ((16, 20, 384), (384, 384)), ((1000, 1024), (1024,))]

# (batch, channels, filters, size, kernel, stride, groups)
LAYERS = [(1, 3, 64, 112, 7, 2, 1), (1, 64, 256, 56, 1, 1, 1), (1, 256, 256, 14, 3, 1, 1)]
LAYERS += [(4, 96, 96, 28, 3, 2, 96), (2, 128, 128, 14, 3, 1, 32)]


def run(
    label: str, operator: Any, theirs: Any, arguments: tuple[Any, ...], threads: int
) -> list[Any]:
    chosen = operator.tune(*arguments).chosen
    calls = {"ours": partial(operator, *arguments), "theirs": partial(theirs, *arguments)}
    result, expected = (call() for call in calls.values())
    tolerance = max(2 * torch.finfo(result.dtype).eps, 1e-4) * expected.abs().max()
    assert (result - expected).abs().max() <= tolerance, label
    times = timings(calls, threads)
    shown = (f"{seconds * 1e6:.0f}" for seconds in times.values())
    return [f"{label} {result.dtype}", chosen, *shown, times["theirs"] / times["ours"]]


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
    table(["", "algorithm", "µs", "PyTorch", "speed-up"], rows)
    at_least("the worst shape, against PyTorch", min(row[-1] for row in rows), 0.95)


if __name__ == "__main__":
    with session(__doc__) as threads:
        main(threads)
