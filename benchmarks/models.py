"""Whole models at batch 1, with trained weights: `accelerate` against eager PyTorch.

PyTorch runs in both memory orders, and the bar is set against the faster.
"""

import argparse
import copy
import sys
import tempfile
import warnings
from pathlib import Path

import harness
import numpy as np
import torch
from skimage import data
from torch import nn

import heurcache as hc
from heurcache.torch import accelerate

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / "tests"), str(ROOT / "examples")]

from resnet18 import prepare  # noqa: E402

import resnets  # noqa: E402

BARS = {18: 1.7, 50: 1.3}


def onnx_runtime(model, x, threads, folder):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), folder / "model.onnx", input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x.numpy()})[0]


def write_for_ncnn(model, folder):
    """Write a ResNet with the fusions that ncnn's optimiser makes. Return its result's name."""
    lines, weights, blobs = [], [], ["x"]

    def layer(kind, inputs, parameters="", outputs=1):
        names = [f"b{len(blobs) + place}" for place in range(outputs)]
        blobs.extend(names)
        ends = " ".join([*inputs, *names])
        lines.append(f"{kind} l{len(lines)} {len(inputs)} {outputs} {ends} {parameters}")
        return names if outputs > 1 else names[0]

    def keep(module):
        # Four zero bytes mark the weights as float32.
        weights.extend([bytes(4), module.weight.detach().numpy(), module.bias.detach().numpy()])

    def conv(x, conv, norm, relu):
        conv = nn.utils.fuse_conv_bn_eval(conv, norm)
        keep(conv)
        sizes = f"0={conv.out_channels} 1={conv.kernel_size[0]} 3={conv.stride[0]}"
        rest = f"4={conv.padding[0]} 5=1 6={conv.weight.numel()} 9={int(relu)}"
        return layer("Convolution", [x], f"{sizes} {rest}")

    x = layer("Pooling", [conv("x", model.conv1, model.bn1, True)], "0=0 1=3 2=2 3=1 5=1")
    for block in (*model.layer1, *model.layer2, *model.layer3, *model.layer4):
        y, shortcut = layer("Split", [x], outputs=2)
        depth = 3 if isinstance(block, resnets.Bottleneck) else 2
        for i in range(1, depth + 1):
            y = conv(y, getattr(block, f"conv{i}"), getattr(block, f"bn{i}"), i < depth)
        if block.downsample:
            shortcut = conv(shortcut, *block.downsample, False)
        x = layer("ReLU", [layer("BinaryOp", [y, shortcut], "0=0")])
    x = layer("Pooling", [x], "0=1 4=1")
    keep(model.fc)
    x = layer("InnerProduct", [x], f"0={model.fc.out_features} 1=1 2={model.fc.weight.numel()}")
    header = ["7767517", f"{len(lines) + 1} {len(blobs)}", "Input x 0 1 x"]
    (folder / "model.param").write_text("\n".join([*header, *lines, ""]))
    (folder / "model.bin").write_bytes(b"".join(weights))
    return x


def ncnn_net(model, x, threads, folder):
    import ncnn

    result, net, image = write_for_ncnn(model, folder), ncnn.Net(), x[0].numpy()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    if net.load_param(str(folder / "model.param")) or net.load_model(str(folder / "model.bin")):
        raise RuntimeError("ncnn did not load the model")

    def call():
        with net.create_extractor() as extractor:
            extractor.input("x", ncnn.Mat(image))
            return np.array(extractor.extract(result)[1])

    return call


def compare(depth, model, x, threads, arguments):
    torch.set_num_threads(threads)
    hc.configure(threads=threads)
    fast, last = accelerate(model), copy.deepcopy(model).to(memory_format=torch.channels_last)
    x_last = x.contiguous(memory_format=torch.channels_last)
    contenders = {
        "heurcache": lambda: fast(x),
        "PyTorch": lambda: model(x),
        "PyTorch, channels last": lambda: last(x_last),
    }
    if arguments.peers:
        with tempfile.TemporaryDirectory() as folder:
            for name, load in (("ONNX Runtime", onnx_runtime), ("ncnn", ncnn_net)):
                try:
                    contenders[name] = load(model, x, threads, Path(folder))
                except (ImportError, RuntimeError) as error:
                    print(f"{name} is left out: {error}")

    with torch.inference_mode():
        logits = {name: np.ravel(np.asarray(call())) for name, call in contenders.items()}
        pause = 0.05 * (threads > 1)
        seconds = harness.interleaved(contenders, rounds=arguments.rounds, pause=pause)
    errors = {name: float(abs(logits[name] - logits["PyTorch"]).max()) for name in logits}
    top = {name: list(np.argsort(-values)[:5]) for name, values in logits.items()}
    same = {name: top[name] == top["PyTorch"] for name in top}
    eager = min(seconds["PyTorch"], seconds["PyTorch, channels last"])

    label = f"{resnets.PRETRAINED[depth]}, {threads} thread{'s' * (threads > 1)}"
    print(f"\n{label}")
    harness.table(
        ("", "ms", "speed-up", "largest error", "same top 5"),
        [(name, t * 1e3, eager / t, errors[name], same[name]) for name, t in seconds.items()],
    )
    if not same["heurcache"] or not errors["heurcache"] <= 1e-3:
        raise SystemExit(f"{label}: heurcache's logits differ from PyTorch's")
    if threads == 1:
        harness.at_least(f"{label}, times eager PyTorch", eager / seconds["heurcache"], BARS[depth])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depths", type=int, nargs="+", choices=BARS, default=list(BARS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--peers", action="store_true", help="also run ONNX Runtime and ncnn")
    parser.add_argument("--mode", choices=("tune", "heuristic"), default="tune")
    parser.add_argument("--budget", type=float, default=0.2, help="seconds to tune each layer")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()

    hc.configure(mode=arguments.mode, store="none", budget=arguments.budget)
    harness.versions("torch", *(("onnxruntime", "ncnn") if arguments.peers else ()))
    x = torch.from_numpy(prepare(data.chelsea())).permute(0, 3, 1, 2).contiguous()
    for depth in arguments.depths:
        model = resnets.load(depth, resnets.download(depth))
        for threads in arguments.threads:
            compare(depth, model, x, threads, arguments)


if __name__ == "__main__":
    main()
