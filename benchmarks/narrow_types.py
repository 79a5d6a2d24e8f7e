"""8-bit and bfloat16 layers and products, against PyTorch and ONNX Runtime, with `vendor=False`.

Every library holds its layers' weights beforehand, takes and returns channels-last memory, and
allocates its result. ONNX Runtime has no bfloat16 convolution or product for the CPU.

With --without-amx, oneDNN is capped to AVX512_CORE_BF16 and heurcache runs its fastest algorithm
that does not use AMX. ONNX Runtime has no such switch, so it is then left out.
"""

import argparse
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from conv_layers import mobilenet_v2, resnet50
from conv_peers import Layer
from harness import at_least, geomean, interleaved, table, versions
from onnx import TensorProto, helper, numpy_helper

import heurcache as hc

rng = np.random.default_rng(0)

# (m, k, n)
PRODUCTS = [(n, n, n) for n in (256, 384, 512, 768, 1024)] + [(333, 517, 271), (900, 700, 1000)]

Call = Callable[[], Any]
# An operator, its arguments, a check of its result, and the peers.
Work = tuple[Any, tuple[Any, ...], Callable[[Any], None], Mapping[str, Call]]


def onnx_call(
    nodes: list[Any], inputs: dict[str, Any], constants: dict[str, Any], result: int
) -> Call:
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    fixed = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(
        nodes, "work", described, [helper.make_tensor_value_info("y", result, None)], fixed
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, inputs)[0]


def quantised_layer(layer: Layer) -> Work:
    channels, filters, size, kernel, stride, groups = layer
    pixels = rng.integers(0, 256, (1, size, size, channels), np.uint8)
    # Seven bits, since the peers' sums saturate on processors without VNNI.
    w = rng.integers(-64, 64, (filters, channels // groups, kernel, kernel), np.int8)
    bias = rng.integers(-5000, 5000, filters, np.int32)
    scales = rng.uniform(0.01, 0.02, filters).astype(np.float32)
    x_scale, y_scale, pad = 2.0**-5, 2.0 ** (w[0].size.bit_length() // 2 - 5), kernel // 2

    constants = {
        "x_scale": np.float32(x_scale),
        "x_zero": np.uint8(128),
        "w": w,
        "w_scale": scales,
        "w_zero": np.zeros(filters, np.int8),
        "y_scale": np.float32(y_scale),
        "y_zero": np.uint8(128),
        "bias": bias,
    }
    geometry = {"pads": [pad] * 4, "strides": [stride] * 2, "group": groups}
    # Its optimiser moves the layer to channels-last memory, and cancels these transpositions.
    nodes = [
        helper.make_node("Transpose", ["x"], ["first"], perm=[0, 3, 1, 2]),
        helper.make_node("QLinearConv", ["first", *constants], ["result"], **geometry),
        helper.make_node("Transpose", ["result"], ["y"], perm=[0, 2, 3, 1]),
    ]
    peers = {"ONNX Runtime": onnx_call(nodes, {"x": pixels}, constants, TensorProto.UINT8)}

    tensor = torch._make_per_tensor_quantized_tensor(torch.tensor(pixels), x_scale, 128)
    weights = torch._make_per_channel_quantized_tensor(
        torch.tensor(w), torch.tensor(scales).double(), torch.zeros(filters, dtype=torch.long), 0
    )
    for engine in ("x86", "onednn"):
        torch.backends.quantized.engine = engine
        packed = torch.ops.quantized.conv2d_prepack(
            weights,
            torch.tensor(bias * scales * x_scale).float(),
            [stride] * 2,
            [pad] * 2,
            [1, 1],
            groups,
        )
        peers[f"PyTorch {engine}"] = partial(
            torch.ops.quantized.conv2d.new, tensor.permute(0, 3, 1, 2), packed, y_scale, 128
        )

    def check(result: Any) -> None:
        np.testing.assert_array_equal(result.values.transpose(0, 2, 3, 1), peers["ONNX Runtime"]())
        theirs = peers["PyTorch onednn"]().int_repr().numpy()
        np.testing.assert_allclose(result.values.astype(int), theirs, atol=1)

    x = hc.Quantized(pixels.transpose(0, 3, 1, 2), hc.QuantType("uint8", x_scale, 128))
    ours = hc.Conv2d(
        hc.Quantized(w, hc.QuantType("int8", scales)),
        bias,
        stride,
        pad,
        groups=groups,
        out_dtype=hc.QuantType("uint8", y_scale, 128),
    )
    return ours, (x,), check, peers


def close_to(expected: Any) -> Callable[[Any], None]:
    def check(result: Any) -> None:
        assert (result.float() - expected).abs().max() <= expected.abs().max() / 128

    return check


def bfloat16_layer(layer: Layer) -> Work:
    channels, filters, size, kernel, stride, groups = layer
    x = torch.randn(1, size, size, channels).bfloat16().permute(0, 3, 1, 2)
    w = torch.randn(filters, kernel, kernel, channels // groups).bfloat16().permute(0, 3, 1, 2)
    bias, pad = torch.randn(filters).bfloat16(), kernel // 2
    geometry = [pad] * 2, [stride] * 2, [1, 1], groups
    # What Inductor runs for a frozen model.
    mkldnn = torch.ops.mkldnn
    packed = mkldnn._reorder_convolution_weight(w, *geometry, list(x.shape))
    peers = {
        "PyTorch": partial(torch.conv2d, x, w, bias, stride, pad, 1, groups),
        "PyTorch packed": partial(
            mkldnn._convolution_pointwise.default, x, packed, bias, *geometry, "none", [], ""
        ),
    }
    expected = torch.conv2d(x.float(), w.float(), bias.float(), stride, pad, 1, groups)
    return hc.Conv2d(w, bias, stride, pad, groups=groups), (x,), close_to(expected), peers


def integer_product(shape: tuple[int, int, int]) -> Work:
    m, k, n = shape
    a, b = rng.integers(0, 128, (m, k), np.uint8), rng.integers(-128, 128, (k, n), np.int8)
    node = helper.make_node("MatMulInteger", ["a", "b"], ["y"])
    peers = {
        "ONNX Runtime": onnx_call([node], {"a": a, "b": b}, {}, TensorProto.INT32),
        "PyTorch": partial(torch._int_mm, torch.tensor(a.view(np.int8)), torch.tensor(b)),
    }
    check = partial(np.testing.assert_array_equal, desired=a.astype("f8") @ b.astype("f8"))
    return hc.matmul, (torch.tensor(a.view(np.int8)), torch.tensor(b)), check, peers


def bfloat16_product(shape: tuple[int, int, int]) -> Work:
    m, k, n = shape
    a, b = torch.randn(m, k).bfloat16(), torch.randn(k, n).bfloat16()
    peers = {"PyTorch": partial(torch.matmul, a, b)}
    return hc.matmul, (a, b), close_to(a.float() @ b.float()), peers


def run(work: Work, without_amx: bool) -> dict[str, Any]:
    """Return a row of the table."""
    operator, arguments, check, peers = work
    report = operator.tune(*arguments)
    name = report.chosen
    if without_amx:
        peers = {key: call for key, call in peers.items() if key != "ONNX Runtime"}
        timed = [c for c in report.candidates if c.seconds and "amx" not in c.name]
        name = min(timed, key=lambda c: c.seconds).name
    ours = partial(operator.using(name) if without_amx else operator, *arguments)
    check(ours())
    pause = 0.02 * (torch.get_num_threads() > 1)
    times = interleaved({"ours": ours, **peers}, rounds=15, burst=0.0005, pause=pause)
    speedup = min(times[peer] for peer in peers) / times["ours"]
    shown = {key: f"{seconds * 1e6:.0f}" for key, seconds in times.items()}
    return {"algorithm": name, **shown, "speed-up": speedup}


def main() -> None:
    layers = list(dict.fromkeys(resnet50() + mobilenet_v2()))
    suites = {
        "uint8-layers": (quantised_layer, layers, 1.1),
        "bfloat16-layers": (bfloat16_layer, layers, 1.1),
        "int8-products": (integer_product, PRODUCTS, 0.95),
        "bfloat16-products": (bfloat16_product, PRODUCTS, 0.95),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(suites), help=", ".join(suites))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--every", type=int, default=1, help="run every n-th row")
    parser.add_argument("--without-amx", action="store_true")
    options = parser.parse_args()
    if options.without_amx:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_BF16"  # It reads this at its first call.
    onnxruntime.disable_telemetry_events()
    torch.set_num_threads(options.threads)
    hc.configure(
        store="none",
        threads=options.threads,
        vendor=False,
        mode="tune",
        max_searches=1000,
        budget="400ms",
    )
    versions("torch", "onnxruntime")
    for title in options.suites:
        make, cases, bar = suites[title]
        rows = {str(case): run(make(case), options.without_amx) for case in cases[:: options.every]}
        print(f"\n{title}, in µs")
        table(["", *next(iter(rows.values()))], [[key, *row.values()] for key, row in rows.items()])
        at_least(title, geomean(row["speed-up"] for row in rows.values()), bar)


if __name__ == "__main__":
    main()
