"""Quantised convolution on ResNet-50's layers, against ONNX Runtime's QLinearConv.

Both sides take and return NCHW arrays, and hold weights that they packed beforehand.
"""

from typing import Any

import numpy as np
import onnxruntime
from contest import Result, contest, judge_heuristic, session, show
from harness import at_least, versions
from onnx import TensorProto, helper, numpy_helper

import heurcache as hc

rng = np.random.default_rng(0)

# (channels, filters, input size, kernel, stride): each distinct convolution of ResNet-50.
LAYERS = [(3, 64, 224, 7, 2), (64, 64, 56, 1, 1), (64, 64, 56, 3, 1)]
LAYERS += [(64, 256, 56, 1, 1), (256, 64, 56, 1, 1)]
for width, size in ((128, 28), (256, 14), (512, 7)):
    LAYERS += [
        (2 * width, width, 2 * size, 1, 1),
        (width, width, 2 * size, 3, 2),
        (2 * width, 4 * width, 2 * size, 1, 2),
        (width, 4 * width, size, 1, 1),
        (4 * width, width, size, 1, 1),
        (width, width, size, 3, 1),
    ]


def peer(x: Any, w: Any, bias: Any, result: Any, stride: int, threads: int) -> Any:
    """Return a call of a model with one QLinearConv."""
    constants = {
        "x_scale": np.float32(x.qtype.scale),
        "x_zero": x.values.dtype.type(x.qtype.zero_point),
        "w": w.values,
        "w_scale": np.float32(w.qtype.scale),
        "w_zero": np.zeros(len(bias), np.int8),
        "y_scale": np.float32(result.scale),
        "y_zero": x.values.dtype.type(result.zero_point),
        "bias": bias,
    }
    pads = [w.values.shape[-1] // 2] * 4
    node = helper.make_node(
        "QLinearConv", ["x", *constants], ["y"], pads=pads, strides=[stride] * 2
    )
    element = TensorProto.INT8 if x.values.dtype == np.int8 else TensorProto.UINT8
    graph = helper.make_graph(
        [node],
        "layer",
        [helper.make_tensor_value_info("x", element, x.values.shape)],
        [helper.make_tensor_value_info("y", element, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its pool would otherwise spin on the second core through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    runtime = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = {"x": x.values}
    return lambda: runtime.run(None, feed)[0]


def run(layer: tuple[int, ...], storage: str, threads: int) -> Result:
    channels, filters, size, kernel, stride = layer
    lowest, zero = (-128, 0) if storage == "int8" else (0, 128)
    pixels = rng.integers(lowest, lowest + 256, (1, channels, size, size), storage)
    # Seven bits, since with uint8 input the peer's sums saturate on processors without VNNI.
    weights = rng.integers(-64, 64, (filters, channels, kernel, kernel), np.int8)
    bias = rng.integers(-5000, 5000, filters, np.int32)
    # Powers of two for the input and the result, so that both sides round the multiplier alike.
    scales = rng.uniform(0.01, 0.02, filters).astype(np.float32)
    x = hc.Quantized(pixels, hc.QuantType(storage, 2.0**-5, zero))
    w = hc.Quantized(weights, hc.QuantType("int8", scales))
    result = hc.QuantType(storage, 2.0 ** (weights[0].size.bit_length() // 2 - 5), zero)
    ours = hc.Conv2d(w, bias, stride, kernel // 2, out_dtype=result)
    theirs = peer(x, w, bias, result, stride, threads)
    return contest(
        f"{channels}→{filters} {kernel}×{kernel}/{stride} at {size}",
        ours,
        lambda f: f(x),
        lambda y: np.testing.assert_array_equal(y.values, theirs()),
        {"QLinearConv": theirs},
        threads,
    )


def main(threads: int) -> None:
    onnxruntime.disable_telemetry_events()
    versions("onnxruntime")
    signed = [run(layer, "int8", threads) for layer in LAYERS]
    title = "int8 by int8, against QLinearConv"
    at_least(title, show(title, signed), 1)
    mixed = [run(layer, "uint8", threads) for layer in LAYERS]
    title = "uint8 by int8, where the peer may use an instruction that saturates"
    print(f"{title}: {show(title, mixed):.3g}")
    judge_heuristic(signed + mixed)


if __name__ == "__main__":
    with session(__doc__) as threads:
        main(threads)
