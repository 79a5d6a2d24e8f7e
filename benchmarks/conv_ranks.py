"""1-D, 3-D and transposed convolutions against PyTorch's, as plain calls on its default layouts.

Words after the options select the layers whose labels hold one of them. For AVX2, set
HEURCACHE_ISA and ATEN_CPU_CAPABILITY to avx2, ONEDNN_MAX_CPU_ISA and MKL_ENABLE_INSTRUCTIONS to
AVX2, and OPENBLAS_CORETYPE to Haswell.
"""

import sys
from functools import partial

import numpy as np
import torch
from contest import Result, contest, judge_heuristic, session, show
from harness import at_least, at_most, geomean, interleaved, versions
from scaling import FIXED_BYTES, memory_used, stated_workspace
from torch.nn import functional

import heurcache as hc

# Each is a label, the input's shape without its batch of 1, the weights' shape, and options.
SPEECH = [
    ("Whisper conv1", (80, 3000), (512, 80, 3), {"padding": 1}),
    ("Whisper conv2", (512, 3000), (512, 512, 3), {"stride": 2, "padding": 1}),
    ("wav2vec2 conv0", (1, 64000), (512, 1, 10), {"stride": 5}),
    ("wav2vec2 conv2", (512, 6399), (512, 512, 3), {"stride": 2}),
    ("wav2vec2 conv5", (512, 799), (512, 512, 2), {"stride": 2}),
    ("wav2vec2 positions", (768, 199), (768, 48, 128), {"padding": 64, "groups": 16}),
    ("Conformer pointwise", (256, 250), (512, 256, 1), {}),
    ("Conformer depthwise 31", (512, 250), (512, 1, 31), {"padding": 15, "groups": 512}),
    ("Conformer depthwise 15", (256, 750), (256, 1, 15), {"padding": 7, "groups": 256}),
]
U_NET = [
    ("U-Net first", (1, 64, 64, 64), (32, 1, 3, 3, 3), {"padding": 1}),
    ("U-Net 32", (32, 32, 64, 64), (32, 32, 3, 3, 3), {"padding": 1}),
    ("U-Net down", (32, 32, 64, 64), (64, 32, 3, 3, 3), {"stride": 2, "padding": 1}),
    ("U-Net 64", (64, 16, 32, 32), (64, 64, 3, 3, 3), {"padding": 1}),
    ("U-Net 128", (128, 16, 16, 16), (128, 128, 3, 3, 3), {"padding": 1}),
    ("U-Net 256", (256, 8, 8, 8), (256, 256, 3, 3, 3), {"padding": 1}),
    ("U-Net 320", (320, 4, 4, 4), (320, 320, 3, 3, 3), {"padding": 1}),
    ("U-Net up 256, transposed", (256, 8, 8, 8), (256, 128, 2, 2, 2), {"stride": 2}),
    ("U-Net up 64, transposed", (64, 16, 32, 32), (64, 32, 2, 2, 2), {"stride": 2}),
    ("U-Net head", (32, 32, 64, 64), (3, 32, 1, 1, 1), {}),
    ("2-D up 2×2, transposed", (128, 64, 64), (128, 64, 2, 2), {"stride": 2}),
    ("2-D up 4×4, transposed", (256, 16, 16), (256, 128, 4, 4), {"stride": 2, "padding": 1}),
]
VOCODER = [
    ("HiFi-GAN pre", (80, 128), (512, 80, 7), {"padding": 3}),
    ("HiFi-GAN up 512, transposed", (512, 128), (512, 256, 16), {"stride": 8, "padding": 4}),
    ("HiFi-GAN up 256, transposed", (256, 1024), (256, 128, 16), {"stride": 8, "padding": 4}),
    ("HiFi-GAN up 64, transposed", (64, 16384), (64, 32, 4), {"stride": 2, "padding": 1}),
    ("HiFi-GAN 256 k3", (256, 1024), (256, 256, 3), {"padding": 1}),
    ("HiFi-GAN 128 k7 d3", (128, 8192), (128, 128, 7), {"padding": 9, "dilation": 3}),
    ("HiFi-GAN 64 k11 d5", (64, 16384), (64, 64, 11), {"padding": 25, "dilation": 5}),
    ("HiFi-GAN 32 k3", (32, 32768), (32, 32, 3), {"padding": 1}),
    ("HiFi-GAN post", (32, 32768), (1, 32, 7), {"padding": 3}),
]


def layer(label: str, x_shape: tuple, w_shape: tuple, options: dict, threads: int) -> Result:
    transposed = label.endswith("transposed")
    name = f"conv{'_transpose' * transposed}{len(w_shape) - 2}d"
    x, w, bias = torch.randn(1, *x_shape), torch.randn(w_shape), torch.randn(w_shape[transposed])
    peer = partial(getattr(functional, name), x, w, bias, **options)
    expected = peer()

    def check(found: torch.Tensor) -> None:
        assert (found - expected).abs().max() <= 1e-4 * expected.abs().max(), label

    def call(function):
        return function(x, w, bias, **options)

    return contest(label, getattr(hc, name), call, check, {"PyTorch": peer}, threads)


def scaling() -> None:
    """Ten times the voxels, by one axis and by all three. Both sizes outgrow a core's caches."""
    random = np.random.default_rng(0)
    w = random.standard_normal((16, 16, 3, 3, 3), "f4")
    calls, stated = {}, []
    for shape in ((40, 50, 60), (400, 50, 60), (86, 108, 129)):
        x = random.standard_normal((1, 16, *shape), "f4")
        arguments = {"x": x, "w": w, "padding": 1, "out": np.zeros_like(x)}
        stated.append(stated_workspace(hc.conv3d.tune(**arguments)))
        calls[str(shape)] = partial(hc.conv3d, **arguments)
    small, *large = interleaved(calls, rounds=5).values()
    at_most("time for ten times the voxels", max(large) / small, 12)
    excess = max(
        memory_used(call) - size for call, size in zip(calls.values(), stated, strict=True)
    )
    at_most("KiB used beyond the stated workspace", max(excess, 0) / 1024, FIXED_BYTES / 1024)
    print("stated workspace in MiB:", *(f"{size / 2**20:.1f}" for size in stated))


def main() -> None:
    words = [word for word in sys.argv[1:] if not word.startswith("-") and not word.isdigit()]
    sys.argv = [word for word in sys.argv if word not in words]
    with session(__doc__) as threads:
        versions("torch")
        hc.configure(vendor=False)  # So that PyTorch is not timed against itself.
        torch.set_num_threads(threads)
        results = []
        for title, layers in (("Speech", SPEECH), ("U-Nets", U_NET), ("Vocoder", VOCODER)):
            chosen = [row for row in layers if any(word in row[0] for word in words or [""])]
            if part := [layer(*row, threads) for row in chosen]:
                print(f"geometric mean {show(title, part):.2f}")
                results += part
        if results:
            at_least("speed-up over PyTorch", geomean(r.speedup for r in results), 1.4)
            at_least("the least speed-up", min(r.speedup for r in results), 0.9)
            judge_heuristic(results)
        if not words or "scaling" in words:
            scaling()


if __name__ == "__main__":
    main()
