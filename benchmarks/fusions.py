"""A network's fused steps against the separate ones, and float32 with and without the matrix unit.

One thread, channels-last, and each contender's algorithms chosen by the heuristic.
"""

from functools import partial

import harness
import numpy as np

import heurcache as hc
from heurcache.dispatch.registry import lookup

RANDOM = np.random.default_rng(0)


def image(channels, side):
    """Return channels-last values that start on a cache line, as those of a network do."""
    memory = RANDOM.standard_normal(channels * side * side + 16, "f4")
    values = memory[-memory.ctypes.data % 64 // 4 :][: channels * side * side]
    return values.reshape(1, side, side, channels).transpose(0, 3, 1, 2)


def weights(*shape):
    return RANDOM.standard_normal(shape, "f4") / 4


def expanding(channels, wide, side, taps, stride):
    x, middle, out = image(channels, side), image(wide, side), image(wide, side // stride)
    w, window, bias = weights(wide, channels, 1, 1), weights(wide, 1, taps, taps), weights(wide)
    first = hc.Conv2d(w, bias, activation="relu6")
    second = hc.Conv2d(window, bias, stride, taps // 2, groups=wide, activation="relu6")
    fused = partial(
        lookup("heurcache.expand_depthwise"), between="relu6", activation="relu6", out=out
    )
    return (
        lambda: second(first(x, out=middle), out=out),
        partial(fused, x, w, bias, window, bias, stride, taps // 2),
    )


def scaled(channels, filters, side, normalises):
    x, middle, out = image(channels, side), image(channels, side), image(filters, side)
    w, scale = weights(filters, channels, 1, 1), weights(channels)
    shift, before = (weights(channels), "relu") if normalises else (None, None)
    first, second = lookup("heurcache.batch_norm"), hc.Conv2d(w)
    return (
        lambda: second(first(x, scale, shift, activation=before, out=middle), out=out),
        partial(
            lookup("heurcache.scaled_conv"), x, w, scale=scale, shift=shift, before=before, out=out
        ),
    )


def matrix_unit(channels, filters, side):
    hc.configure(precision="fast")
    x, out = image(channels, side), image(filters, side)
    layer = hc.Conv2d(weights(filters, channels, 1, 1))
    names = [name for name in ("line_gemm", "split_bf16") if name in layer.algorithms(x, out=out)]
    return [partial(layer.using(name), x, out=out) for name in names]


ROWS = {
    "1×1 16→96, depthwise 3×3/2, 112²": partial(expanding, 16, 96, 112, 3, 2),
    "1×1 24→144, depthwise 3×3, 56²": partial(expanding, 24, 144, 56, 3, 1),
    "1×1 112→672, depthwise 5×5, 14²": partial(expanding, 112, 672, 14, 5, 1),
    "norm, ReLU, 1×1 224→128, 56²": partial(scaled, 224, 128, 56, True),
    "gate, 1×1 144→24, 56²": partial(scaled, 144, 24, 56, False),
    "split_bf16, 1×1 1024→256, 14²": partial(matrix_unit, 1024, 256, 14),
    "split_bf16, 1×1 24→144, 56²": partial(matrix_unit, 24, 144, 56),
}


def main():
    hc.configure(threads=1, mode="heuristic", store=None)
    rows = []
    for name, make in ROWS.items():
        if len(calls := make()) < 2:
            continue
        expected, found = (call().copy() for call in calls)
        np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
        without, with_it = harness.interleaved(dict(enumerate(calls)), rounds=21).values()
        rows.append((name, round(1e6 * without), round(1e6 * with_it), without / with_it))
    harness.table(("microseconds", "without", "with", "speed-up"), rows)


if __name__ == "__main__":
    main()
