"""heurcache against PyTorch on a GPU. gpu.py runs each section in a process of its own."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial

import torch
from harness import at_least, at_most, geomean, versions

import heurcache as hc

# (channels, filters, kernel, stride, side, groups)
RESNET_50 = [(3, 64, 7, 2, 224, 1), (64, 64, 1, 1, 56, 1)]
for width, side in ((64, 56), (128, 28), (256, 14), (512, 7)):
    RESNET_50 += [(width, width, 3, 1, side, 1), (width, 4 * width, 1, 1, side, 1)]
    RESNET_50 += [(4 * width, width, 1, 1, side, 1)]
    RESNET_50 += [(width, width, 3, 2, 2 * side, 1)] if width > 64 else []
MOBILENET_V2 = [(3, 32, 3, 2, 224, 1), (32, 32, 3, 1, 112, 32), (96, 96, 3, 2, 112, 96)]
for width, side in ((24, 56), (32, 28), (64, 14), (160, 7)):
    MOBILENET_V2 += [(width, 6 * width, 1, 1, side, 1), (6 * width, width, 1, 1, side, 1)]
    MOBILENET_V2 += [(6 * width, 6 * width, 3, 1, side, 6 * width)]


def timed(contenders: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Return each one's median seconds per call, in 2 ms turns that end with the GPU idle."""

    def turn(call: Callable[[], object], repeats: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    repeats = {}
    for name, call in contenders.items():
        call()
        repeats[name] = max(3, round(2e-3 / turn(call, 3)))
    rounds = [{n: turn(call, repeats[n]) for n, call in contenders.items()} for _ in range(7)]
    return {name: statistics.median(times[name] for times in rounds) for name in contenders}


def check(found: torch.Tensor, expected: torch.Tensor) -> None:
    tolerance = 1e-4 if found.dtype == torch.float32 else 2e-2
    assert (found - expected).abs().max() <= tolerance * expected.abs().max()


def record(**row: object) -> None:
    print(*(f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in row.items()))
    if path := os.environ.get("FIGURES"):
        with open(path, "a") as file:
            print(json.dumps(row), file=file)


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def compare_products(a: torch.Tensor, b: torch.Tensor) -> float:
    """Record the speed-ups over PyTorch with vendors and without; return the one without."""
    peer = partial(torch.bmm if a.ndim == 3 else torch.mm, a, b)
    with hc.settings(vendor=False):
        own = hc.matmul.tune(a, b).chosen
    contenders = {"tuned": partial(hc.matmul, a, b), "own": partial(hc.matmul.using(own), a, b)}
    for call in contenders.values():
        check(call(), peer())
    seconds = timed({**contenders, "torch": peer})
    gains = {name: seconds["torch"] / seconds[name] for name in contenders}
    names = {"chosen": hc.matmul.explain(a, b).chosen, "own_kernel": own}
    record(a=list(a.shape), dtype=str(a.dtype), **names, torch_seconds=seconds["torch"], **gains)
    return gains["own"]


def tiny() -> None:
    gains = [
        compare_products(random(count, side, side), random(count, side, side))
        for side in (3, 4, 8, 16)
        for count in (10_000, 100_000, 1_000_000)
    ]
    at_least("tiny matrices, own kernels against torch.bmm, worst shape", min(gains), 2)


def large() -> None:
    a, b = (random(4096, 4096, dtype=torch.float16) for _ in range(2))
    at_least("4096³ float16, own kernel against cuBLAS", compare_products(a, b), 0.6)
    compare_products(random(2048, 2048), random(2048, 2048))
    compare_products(*(random(64, 512, 512, dtype=torch.bfloat16) for _ in range(2)))


def layers() -> None:
    """Both sides get channels-last tensors, which suit cuDNN's tensor-core kernels best."""
    torch.backends.cudnn.benchmark = True
    half, last = partial(random, dtype=torch.float16), {"memory_format": torch.channels_last}
    gains = []
    for batch in (1, 32):
        for channels, filters, kernel, stride, side, groups in RESNET_50 + MOBILENET_V2:
            x = half(batch, channels, side, side).contiguous(**last)
            w = half(filters, channels // groups, kernel, kernel).contiguous(**last)
            arguments = w, half(filters), stride, kernel // 2, 1, groups
            layer = hc.Conv2d(*arguments, activation="relu")

            def peer(x: torch.Tensor = x, arguments: tuple = arguments) -> torch.Tensor:
                return torch.conv2d(x, *arguments).relu_()

            expected = peer()
            check(layer(x), expected)
            seconds = timed({"tuned": partial(layer, x), "torch": peer})
            gains.append(seconds["torch"] / seconds["tuned"])
            shapes = {"x": list(x.shape), "w": list(w.shape), "stride": stride}
            chosen = layer.explain(x).chosen
            record(**shapes, chosen=chosen, torch_seconds=seconds["torch"], tuned=gains[-1])
    at_least("layers with bias and ReLU against PyTorch, geometric mean", geomean(gains), 1.2)


def host_time() -> None:
    """The time to queue a call on the caller's stream, in turns too short to fill the queue."""
    torch.cuda.set_stream(torch.cuda.Stream())
    a, b, out = (random(64, 4, 4) for _ in range(3))
    samples: dict[Callable[..., object], list[float]] = {hc.matmul: [], torch.bmm: []}
    check(hc.matmul(a, b, out=out), torch.bmm(a, b))
    for _ in range(50):
        for multiply, times in samples.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(100):
                multiply(a, b, out=out)
            times.append((time.perf_counter() - start) / 100)
    ours, theirs = map(statistics.median, samples.values())
    record(chosen=hc.matmul.explain(a, b, out=out).chosen, seconds=ours, torch_seconds=theirs)
    at_most("host time of a warm call against torch.bmm's", ours / theirs, 1)


if __name__ == "__main__":
    versions("torch", "pycuda")
    hc.configure(mode="tune", budget=15)
    globals()[sys.argv[1]]()
