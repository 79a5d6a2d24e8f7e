"""The layers of ResNet-50, VGG-16 and MobileNetV2, and some odd ones, against PyTorch, ONNX Runtime
and ncnn. The batch is 1, and each distinct layer counts once."""

from functools import partial

import numpy as np
from contest import Result, contest, judge_heuristic, session, show
from conv_peers import Layer, Work, better_input
from harness import at_least, geomean, versions


def resnet50() -> list[Layer]:
    layers = [Layer(3, 64, 224, 7, 2)]
    channels, size = 64, 56
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        layers += [
            Layer(channels, width, size, 1),
            Layer(width, width, size, 3, stride),
            Layer(channels, 4 * width, size, 1, stride),
        ]
        channels, size = 4 * width, size // stride
        layers += [
            Layer(width, channels, size, 1),
            Layer(channels, width, size, 1),
            Layer(width, width, size, 3),
        ]
    return layers


def vgg16() -> list[Layer]:
    layers, channels = [], 3
    for width, size in ((64, 224), (128, 112), (256, 56), (512, 28), (512, 14)):
        layers += [Layer(channels, width, size, 3), Layer(width, width, size, 3)]
        channels = width
    return layers


def mobilenet_v2() -> list[Layer]:
    layers = [Layer(3, 32, 224, 3, 2), Layer(32, 32, 112, 3, 1, 32), Layer(32, 16, 112, 1)]
    channels, size = 16, 112
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for filters, blocks, first_stride in stages:
        for stride in (first_stride, *[1] * (blocks - 1)):
            wide = 6 * channels
            layers += [
                Layer(channels, wide, size, 1),
                Layer(wide, wide, size, 3, stride, wide),
                Layer(wide, filters, size // stride, 1),
            ]
            channels, size = filters, size // stride
    return [*layers, Layer(320, 1280, 7, 1)]


ODD = [
    Layer(37, 53, 45, 3),
    Layer(19, 70, 101, 3, 2),
    Layer(100, 100, 17, 3),
    Layer(75, 43, 33, 1),
    Layer(48, 64, 35, 5),
    Layer(3, 64, 227, 11, 4),
    Layer(1, 10, 199, 5),
    Layer(64, 3, 120, 3),
    Layer(128, 128, 56, 3, 1, 32),
    Layer(96, 192, 27, 3, 1, 3),
    Layer(58, 58, 29, 3, 1, 58),
    Layer(240, 240, 28, 5, 1, 240),
    Layer(96, 96, 56, 7, 1, 96),
]

NETWORKS = {"ResNet-50": resnet50(), "VGG-16": vgg16(), "MobileNetV2": mobilenet_v2(), "Odd": ODD}


def run(layer: Layer, threads: int) -> Result:
    work = Work(layer, 1, threads)
    x = better_input(work)
    check = partial(np.testing.assert_allclose, desired=work.expected, atol=1e-3)
    return contest(str(layer), work.ours, lambda f: f(x), check, work.peers(), threads)


def main() -> None:
    versions("torch", "onnxruntime", "ncnn")
    everything: list[Result] = []
    with session(__doc__) as threads:
        for name, layers in NETWORKS.items():
            results = [run(layer, threads) for layer in dict.fromkeys(layers)]
            print(f"mean speed-up over the fastest peer: {show(name, results):.3g}")
            everything += results
    print()
    at_least("PyTorch ÷ heurcache", geomean(r.peers["PyTorch"] / r.tuned for r in everything), 1.6)
    at_least("fastest peer ÷ heurcache", geomean(r.speedup for r in everything), 1.15)
    judge_heuristic(everything)
    behind = [f"{r.label} ({r.speedup:.2f})" for r in everything if r.speedup < 0.9]
    print(f"Under 0.9 of the fastest peer: {'; '.join(behind) or 'none'}")


if __name__ == "__main__":
    main()
