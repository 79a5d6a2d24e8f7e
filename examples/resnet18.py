"""Classify a photograph with ResNet-18, computed by heurcache and NumPy alone.

pip install safetensors huggingface_hub scikit-image
python examples/resnet18.py [photo.jpg] [--model FOLDER]
"""

import argparse
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file
from skimage import data, io, transform, util

import heurcache as hc

Array = NDArray[np.float32]

MODEL = "timm/resnet18.a1_in1k"
# timm's repository names no classes. This one's configuration lists ImageNet's, in the same order.
CLASS_NAMES = "microsoft/resnet-50"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZE, CROP = 224, 0.95


def conv_bn(
    weights: Mapping[str, Array], conv: str, bn: str, stride: int, activation: str | None = "relu"
) -> hc.Conv2d:
    """Return one layer for a convolution and the batch norm after it."""
    scale = weights[f"{bn}.weight"] / np.sqrt(weights[f"{bn}.running_var"] + 1e-5)
    w = weights[f"{conv}.weight"] * scale[:, None, None, None]
    bias = weights[f"{bn}.bias"] - weights[f"{bn}.running_mean"] * scale
    return hc.Conv2d(w, bias, stride, w.shape[2] // 2, activation=activation, layout="NHWC")


class Block:
    def __init__(self, weights: Mapping[str, Array], name: str) -> None:
        self.shortcut = None
        if f"{name}.downsample.0.weight" in weights:
            self.shortcut = conv_bn(
                weights, f"{name}.downsample.0", f"{name}.downsample.1", 2, activation=None
            )
        self.first = conv_bn(weights, f"{name}.conv1", f"{name}.bn1", 2 if self.shortcut else 1)
        self.second = conv_bn(weights, f"{name}.conv2", f"{name}.bn2", 1)

    def __call__(self, x: Array) -> Array:
        return self.second(self.first(x), z=self.shortcut(x) if self.shortcut else x)


class ResNet18:
    """Maps normalised images, (batch, height, width, 3), to logits."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.stem = conv_bn(weights, "conv1", "bn1", 2)
        self.blocks = [Block(weights, f"layer{i}.{j}") for i in (1, 2, 3, 4) for j in (0, 1)]
        self.classes, self.offsets = weights["fc.weight"], weights["fc.bias"]

    def __call__(self, images: Array) -> Array:
        x = max_pool(self.stem(images))
        for block in self.blocks:
            x = block(x)
        return hc.matmul(x.mean(axis=(1, 2)), self.classes, transpose_b=True) + self.offsets


def max_pool(x: Array) -> Array:
    """Take the maxima of 3×3 windows, with stride 2 and padding 1, one axis at a time."""
    for _ in range(2):
        pooled, odd = x[:, ::2].copy(order="K"), x[:, 1::2]
        after, before = pooled[:, : odd.shape[1]], pooled[:, 1:]
        np.maximum(after, odd, out=after)
        np.maximum(before, odd[:, : before.shape[1]], out=before)
        x = pooled.swapaxes(1, 2)
    return x


def prepare(photo: NDArray[np.generic]) -> Array:
    """Return the middle of a grey or colour photograph, as a batch of one normalised image."""
    pixels = np.atleast_3d(util.img_as_float32(photo))
    if pixels.ndim != 3 or pixels.shape[2] > 4:
        raise ValueError(f"the photograph has shape {photo.shape}; expected one still image")
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [0, 0, 0]]
    side = round(min(pixels.shape[:2]) * CROP)
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    square = transform.resize(pixels[top : top + side, left : left + side], (SIZE, SIZE), order=3)
    return np.ascontiguousarray((square[None] - MEAN) / STD, np.float32)


def fetch(model: str, file: str) -> Path:
    """Return the path of a file in a folder, or else in a repository on the model hub."""
    if Path(model).is_dir():
        return Path(model, file)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, file))
    except Exception as error:  # The client lets its HTTP library's errors through.
        raise OSError(f"{model} is no folder, and the hub did not give {file}: {error}") from error


def class_names(model: str) -> dict[str, str]:
    """Return `id2label` from a folder's config.json, or ImageNet's for the default model."""
    try:
        config = fetch(CLASS_NAMES if model == MODEL else model, "config.json")
        return dict(json.loads(config.read_bytes())["id2label"])
    except (OSError, KeyError, ValueError):
        return {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", nargs="?", type=Path, help="default: scikit-image's cat")
    parser.add_argument(
        "--model", default=MODEL, help="a folder with model.safetensors, or a name on the hub"
    )
    arguments = parser.parse_args()
    try:
        images = prepare(io.imread(arguments.photo) if arguments.photo else data.chelsea())
        network = ResNet18(load_file(fetch(arguments.model, "model.safetensors")))
    except KeyError as name:
        parser.error(f"{arguments.model} has no {name}; expected timm's ResNet-18")
    except (OSError, ValueError, SafetensorError) as error:
        parser.error(str(error))

    network(images)  # The first call plans each layer and packs its weights.
    start = time.perf_counter()
    logits = network(images)[0]
    seconds = time.perf_counter() - start

    odds, names = np.exp(logits - logits.max()), class_names(arguments.model)
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  class {index:<3}  {names.get(str(index), '')}")
    print(f"{seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
