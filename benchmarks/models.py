"""Whole models in float32: `accelerate` against eager PyTorch, ONNX Runtime and OpenVINO.

Each model's bar is set against the fastest of those, with PyTorch in both memory orders. Weights
are random, but for Whisper's. `--keep FOLDER` saves exported models and tuning for the next run.
The part `bfloat16` sets models of that type, and autocast, against eager PyTorch alone.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import harness
import numpy as np
import torch

import heurcache as hc
from heurcache.torch import accelerate, explain

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import architectures
import resnets


class WhisperEncoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from transformers import WhisperModel

        model = WhisperModel.from_pretrained("openai/whisper-tiny", use_kernels=False)
        self.encoder = model.encoder

    def forward(self, x):
        return self.encoder(x).last_hidden_state


CLASSIFIERS = {
    "resnet18": partial(resnets.ResNet, 18),
    "resnet50": partial(resnets.ResNet, 50),
    "mobilenet_v2": architectures.mobilenet_v2,
    "mobilenet_v3": architectures.mobilenet_v3,
    "efficientnet_b0": architectures.efficientnet_b0,
    "convnext_tiny": architectures.convnext_tiny,
    "densenet121": architectures.densenet121,
    "vit_small": architectures.VisionTransformer,
}
MODELS = {**CLASSIFIERS, "unet": architectures.UNet, "whisper": WhisperEncoder}
INPUTS = {"unet": (3, 256, 256), "whisper": (80, 3000)}
# For each number of threads and size of batch: the geometric mean, and the least for any model.
BARS = {(1, 1): (1.2, 0.95), (2, 1): (1.1, None), (1, 8): (1.1, None)}
PARTS = "speed", "bfloat16", "first-call", "memory"


def load(name, batch):
    torch.manual_seed(0)
    model, shape = MODELS[name](), INPUTS.get(name, (3, 224, 224))
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()):
        architectures.calibrate(model, torch.randn(1, *shape))
    return model.eval().requires_grad_(False), torch.randn(batch, *shape)


def onnx_runtime(path, x, threads):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0]


def openvino(path, x, threads):
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    options |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


def compare(name, threads, batch, arguments):
    """Return the seconds of heurcache, the better eager PyTorch, ONNX Runtime and OpenVINO."""
    model, x = load(name, batch)
    path = arguments.keep / f"{name}-{batch}.onnx"
    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=False)
    calls = {"heurcache": partial(accelerate(model), x), "PyTorch": partial(model, x)}
    if x.ndim == 4 and not arguments.quick:
        last = copy.deepcopy(model).to(memory_format=torch.channels_last)
        calls["channels last"] = partial(last, x.contiguous(memory_format=torch.channels_last))
    for peer in (onnx_runtime, openvino):
        calls[peer.__name__] = peer(path, x.numpy(), threads)
    with torch.inference_mode():
        results = {peer: np.asarray(call()).copy() for peer, call in calls.items()}
        for peer, result in results.items():
            error = abs(result - results["PyTorch"]).max() / abs(results["PyTorch"]).max()
            if not error <= 1e-3:
                raise SystemExit(f"{name}: {peer} is off by {error:.2g} of the largest result")
        if arguments.quick:
            del calls["PyTorch"]
        seconds = harness.interleaved(calls, rounds=arguments.rounds, pause=0.05 * (threads > 1))
        if arguments.explain:
            print(explain(calls["heurcache"]))
    eager = min(seconds.get(peer, np.inf) for peer in ("PyTorch", "channels last"))
    return seconds["heurcache"], eager, seconds["onnx_runtime"], seconds["openvino"]


def speed(threads, batch, arguments):
    torch.set_num_threads(threads)
    hc.configure(threads=threads)
    label = f"{threads} thread{'s' * (threads > 1)}, batch {batch}"
    names = [name for name in arguments.models if name in CLASSIFIERS or threads == batch == 1]
    times = {name: compare(name, threads, batch, arguments) for name in names}
    gains = {name: min(peers) / ours for name, (ours, *peers) in times.items()}
    print(f"\n{label}; milliseconds")
    harness.table(
        ("", "heurcache", "PyTorch", "ONNX Runtime", "OpenVINO", "speed-up"),
        [(name, *(1e3 * t for t in times[name]), gains[name]) for name in names],
    )
    mean, least = BARS.get((threads, batch), (None, None))
    if mean and CLASSIFIERS.keys() <= gains.keys():
        figures = [gains[name] for name in CLASSIFIERS]
        harness.at_least(f"{label}: times the best peer", harness.geomean(figures), mean)
        if least:
            harness.at_least(f"{label}: the worst model", min(figures), least)
    for name in gains.keys() - CLASSIFIERS.keys():
        harness.at_least(f"{name}: times the best peer", gains[name], 1)


def in_bfloat16(name, autocast, arguments):
    """Return the milliseconds of heurcache and eager PyTorch, and their errors against float32."""
    model, x = load(name, 1)
    if not autocast:
        model, x = model.bfloat16(), x.bfloat16()
    calls = {"heurcache": partial(accelerate(model), x), "PyTorch": partial(model, x)}
    if x.ndim == 4:
        last = copy.deepcopy(model).to(memory_format=torch.channels_last)
        calls["channels last"] = partial(last, x.contiguous(memory_format=torch.channels_last))
    with torch.no_grad():
        exact = copy.deepcopy(model).float()(x.float())
        with torch.autocast("cpu", enabled=autocast):
            results = calls["heurcache"](), calls["PyTorch"]()
            if results[0].dtype != results[1].dtype:
                raise SystemExit(f"{name}: the result is {results[0].dtype}")
            ours, *eager = harness.interleaved(calls, rounds=arguments.rounds).values()
            if arguments.explain:
                print(explain(calls["heurcache"]))
    errors = (float((result - exact).norm() / exact.norm()) for result in results)
    return 1e3 * ours, 1e3 * min(eager), min(eager) / ours, *errors


def bfloat16(arguments):
    torch.set_num_threads(1)
    hc.configure(threads=1)
    for title, autocast in ("bfloat16 models", False), ("Under autocast", True):
        rows = [(name, *in_bfloat16(name, autocast, arguments)) for name in arguments.models]
        print(f"\n{title}; 1 thread, batch 1; milliseconds")
        harness.table(("", "heurcache", "PyTorch", "speed-up", "error", "PyTorch's error"), rows)


def in_new_process(probe, name, contender):
    """Nothing is cached there, and the allocator gives freed memory straight back."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"TORCHINDUCTOR_CACHE_DIR": folder, "HEURCACHE_STORE": "none"}
        variables |= {"MALLOC_MMAP_THRESHOLD_": "65536"} if probe == "memory" else {}
        command = [sys.executable, __file__, "--probe", probe, name, contender]
        return json.loads(subprocess.check_output(command, env=os.environ | variables))


def probe(kind, name, contender):
    torch.set_num_threads(1)
    hc.configure(threads=1)
    model, x = load(name, 1)
    start = time.perf_counter()
    run = {"heurcache": accelerate, "Inductor": torch.compile}.get(contender, lambda m: m)(model)
    with torch.inference_mode():
        run(x)
        print(time.perf_counter() - start if kind == "first-call" else peak_memory(run, x))


def peak_memory(run, x):
    """Return the MiB that a warm call needs, with the arena and the workspace that are kept for it.
    On a new thread it must take a new workspace."""
    from concurrent.futures import ThreadPoolExecutor

    from heurcache.graph import arena, layer

    def status(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def call():
        with torch.inference_mode():
            run(x)

    layer.shared("arenas", arena.Arenas).take(0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        Path("/proc/self/clear_refs").write_text("5")
        before = status("VmRSS")
        pool.submit(call).result()
        return status("VmHWM") - before


def against(kind, peer, unit, bar, names):
    figures = {n: [in_new_process(kind, n, who) for who in ("heurcache", peer)] for n in names}
    print(f"\n{kind}, {unit}")
    harness.table(("", "heurcache", peer), [(name, *pair) for name, pair in figures.items()])
    worst = max(ours / theirs for ours, theirs in figures.values())
    harness.at_most(f"{kind}: the largest share of {peer}'s", worst, bar)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", type=int, nargs=2, metavar=("THREADS", "BATCH"))
    parser.add_argument("--mode", choices=("tune", "heuristic"), default="tune")
    parser.add_argument("--budget", type=float, default=0.2, help="seconds to tune each layer")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--quick", action="store_true", help="do not time eager PyTorch")
    parser.add_argument("--explain", action="store_true", help="print each model's steps")
    parser.add_argument("--probe", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.probe:
        return probe(*arguments.probe)

    harness.versions("torch", "onnxruntime", "openvino")
    with tempfile.TemporaryDirectory() as folder:
        arguments.keep = arguments.keep or Path(folder)
        arguments.keep.mkdir(parents=True, exist_ok=True)
        store = arguments.keep / "store.db"
        hc.configure(mode=arguments.mode, store=str(store), budget=arguments.budget)
        for threads, batch in [arguments.only] if arguments.only else BARS:
            if "speed" in arguments.parts:
                speed(threads, batch, arguments)
        if "bfloat16" in arguments.parts:
            bfloat16(arguments)
    classifiers = [name for name in arguments.models if name in CLASSIFIERS]
    if "first-call" in arguments.parts:
        against("first-call", "Inductor", "seconds", 0.25, classifiers)
    if "memory" in arguments.parts:
        against("memory", "PyTorch", "MiB", 1, classifiers)


if __name__ == "__main__":
    main()
