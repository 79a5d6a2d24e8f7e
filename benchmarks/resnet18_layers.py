"""ResNet-18's 20 convolutions, against PyTorch, ONNX Runtime and ncnn.

Each layer is timed by itself, and the times are added. A further figure runs all 20 in turn, each
with its own weights, so that these come from memory as they do in the network.
"""

import os
from collections import Counter
from collections.abc import Callable
from functools import partial

from conv_peers import Layer, Work, heurcache, pytorch
from harness import at_least, interleaved, table, versions

import heurcache as hc

LAYERS = [Layer(3, 64, 224, 7, 2), *[Layer(64, 64, 56, 3)] * 4]
for width, size in ((128, 28), (256, 14), (512, 7)):
    LAYERS += [Layer(width // 2, width, 2 * size, kernel, 2) for kernel in (3, 1)]
    LAYERS += [Layer(width, width, size, 3)] * 3


def pause(threads: int) -> float:
    """Long enough for the last contender's workers to stop spinning."""
    return 0.02 if threads > 1 else 0.0


def layer_by_layer(batch: int, threads: int) -> dict[str, float]:
    """Print each layer's times, and return each contender's total."""
    totals: dict[str, float] = {}
    rows = []
    for layer, count in Counter(LAYERS).items():
        work = Work(layer, batch, threads)
        ours = work.fastest(heurcache(work))
        contenders = {"heurcache": ours, **work.peers()}
        times = interleaved(contenders, rounds=9 if batch == 1 else 3, pause=pause(threads))
        times["fastest peer"] = min(times[name] for name in contenders if name != "heurcache")
        for name, seconds in times.items():
            totals[name] = totals.get(name, 0.0) + count * seconds
        chosen = work.ours.explain(*ours.args).chosen
        rows.append([str(layer), count, chosen, *(seconds * 1e3 for seconds in times.values())])
    rows.append(["all", len(LAYERS), "", *(seconds * 1e3 for seconds in totals.values())])
    print(f"\nBatch {batch}, {threads} thread{'s' * (threads > 1)}, in milliseconds")
    table(["layer", "count", "algorithm", *totals], rows)
    return totals


def in_turn() -> None:
    def run_all(calls: list[Callable[[], object]]) -> None:
        for call in calls:
            call()

    works = [Work(layer, 1, 1) for layer in LAYERS]
    times = interleaved(
        {
            name: partial(run_all, [work.fastest(library(work)) for work in works])
            for name, library in (("heurcache", heurcache), ("PyTorch", pytorch))
        }
    )
    print("\nAll 20 in turn: " + ", ".join(f"{n} {s * 1e3:.1f} ms" for n, s in times.items()))
    at_least("PyTorch ÷ heurcache, in turn", times["PyTorch"] / times["heurcache"], 1.7)


def main() -> None:
    versions("torch", "onnxruntime", "ncnn")
    hc.configure(store="none", mode="tune", max_searches=1000)
    for batch, threads, bar in ((1, 1, 1.7), (1, 2, 1.5), (8, 1, 1.5)):
        if threads > len(os.sched_getaffinity(0)):
            print(f"\nThere are too few processors for {threads} threads")
            continue
        hc.configure(threads=threads)
        totals = layer_by_layer(batch, threads)
        at_least("PyTorch ÷ heurcache", totals["PyTorch"] / totals["heurcache"], bar)
        if (batch, threads) == (1, 1):
            at_least(
                "fastest peers ÷ heurcache", totals["fastest peer"] / totals["heurcache"], 1.15
            )
            in_turn()


if __name__ == "__main__":
    main()
