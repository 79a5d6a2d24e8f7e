"""One convolution layer in heurcache, PyTorch, ONNX Runtime and ncnn.

Every library gets its weights beforehand and allocates its own result. Each is offered all of its
layouts, with the input already converted and the result left as it is, and runs in the fastest.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ncnn
import numpy as np
import onnx
import onnxruntime
import torch
from harness import interleaved
from onnx import TensorProto, helper, numpy_helper

import heurcache as hc

rng = np.random.default_rng(0)


class Layer(NamedTuple):
    channels: int
    filters: int
    size: int
    kernel: int
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        groups = f" in {self.groups} groups" if self.groups > 1 else ""
        window = f"{self.kernel}×{self.kernel}/{self.stride}"
        return f"{self.channels}→{self.filters} {window} at {self.size}{groups}"


class Variant(NamedTuple):
    """`read` turns what `call` returns into an NCHW array."""

    call: Callable[[], Any]
    read: Callable[[Any], Any] = np.asarray


@dataclass
class Work:
    """A layer with its data."""

    layer: Layer
    batch: int
    threads: int

    def __post_init__(self) -> None:
        channels, filters, size, kernel, self.stride, self.groups = self.layer
        self.padding = kernel // 2
        self.x = rng.standard_normal((self.batch, channels, size, size), np.float32)
        self.w = rng.standard_normal((filters, channels // self.groups, kernel, kernel), np.float32)
        self.w /= np.sqrt(self.w[0].size, dtype=np.float32)
        self.bias = rng.standard_normal(filters, np.float32)
        self.expected = next(pytorch(self)).call().numpy()
        self.ours = hc.Conv2d(self.w, self.bias, self.stride, self.padding, groups=self.groups)

    def fastest(self, variants: Iterator[Variant]) -> Any:
        """Check every variant's result, and return the fastest one's call."""
        calls = {}
        for index, (call, read) in enumerate(variants):
            np.testing.assert_allclose(
                read(call()), self.expected, atol=2e-3, err_msg=str(self.layer)
            )
            calls[str(index)] = call
        if len(calls) == 1:
            return calls["0"]
        times = interleaved(calls, rounds=3 if self.batch == 1 else 1, burst=0.001)
        return calls[min(times, key=times.__getitem__)]

    def peers(self) -> dict[str, Callable[[], Any]]:
        libraries = {"PyTorch": pytorch, "ONNX Runtime": onnx_runtime, "ncnn": ncnn_net}
        return {name: self.fastest(library(self)) for name, library in libraries.items()}


def better_input(work: Work) -> Any:
    """Return `x` in heurcache's faster layout. Tuning both would double the run, so the heuristic's
    times choose between them."""
    last = np.ascontiguousarray(work.x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    with hc.settings(mode="heuristic"):
        return work.fastest(Variant(partial(work.ours, x)) for x in (work.x, last)).args[0]


def heurcache(work: Work) -> Iterator[Variant]:
    yield Variant(partial(work.ours, better_input(work)))


def pytorch(work: Work) -> Iterator[Variant]:
    torch.set_num_threads(work.threads)
    bias = torch.tensor(work.bias)
    for order in (torch.contiguous_format, torch.channels_last):
        x, w = (torch.tensor(a).contiguous(memory_format=order) for a in (work.x, work.w))
        call = partial(torch.conv2d, x, w, bias, work.stride, work.padding, 1, work.groups)
        yield Variant(call, torch.Tensor.numpy)


def onnx_runtime(work: Work) -> Iterator[Variant]:
    node = helper.make_node(
        "Conv",
        ["x", "w", "bias"],
        ["y"],
        strides=[work.stride] * 2,
        pads=[work.padding] * 4,
        group=work.groups,
    )
    graph = helper.make_graph(
        [node],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, work.x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(work.w, "w"), numpy_helper.from_array(work.bias, "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "optimised.onnx"))
        session = _session(model, work.threads, save_to=path)
        optimised = onnx.load(path)
    yield Variant(lambda: session.run(None, {"x": work.x})[0])
    if any(node.domain == "com.microsoft.nchwc" for node in optimised.graph.node):
        yield _blocked(optimised, work)


def _blocked(model: onnx.ModelProto, work: Work) -> Variant:
    """Inside a network ONNX Runtime keeps channels in blocks, and converts only at the two ends. So
    cut the conversions off its optimised model."""
    nodes = list(model.graph.node)
    (at,) = (index for index, node in enumerate(nodes) if node.op_type == "Conv")

    def part(some: list[onnx.NodeProto]) -> Callable[[Any], Any]:
        if not some:
            return lambda x: x
        source, target = some[0].input[0], some[-1].output[0]
        used = {name for node in some for name in node.input}
        ends = (
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, None)] for n in (source, target)
        )
        constants = [tensor for tensor in model.graph.initializer if tensor.name in used]
        graph = helper.make_graph(some, "part", *ends, constants)
        piece = helper.make_model(graph, opset_imports=model.opset_import, ir_version=8)
        session = _session(piece, work.threads)
        return lambda x: session.run(None, {source: x})[0]

    return Variant(partial(part([nodes[at]]), part(nodes[:at])(work.x)), part(nodes[at + 1 :]))


def _session(model: onnx.ModelProto, threads: int, save_to: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.optimized_model_filepath = save_to
    # Each session has its own pool, which would otherwise spin through the next layer's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def ncnn_net(work: Work) -> Iterator[Variant]:
    kind = "Convolution" if work.groups == 1 else "ConvolutionDepthWise"
    fields = f"0={len(work.w)} 1={work.layer.kernel} 3={work.stride} 4={work.padding} 5=1"
    fields += f" 6={work.w.size} 7={work.groups}"
    # The shapes let it choose among its Winograd variants.
    x_shape, y_shape = (",".join(map(str, a.shape[:0:-1])) for a in (work.x, work.expected))
    text = f"7767517\n3 3\nInput x 0 1 x -23330=4,3,{x_shape}\n"
    text += f"ReLU pack 1 1 x packed 0=1.0 -23330=4,3,{x_shape}\n"
    text += f"{kind} conv 1 1 packed y {fields} -23330=4,3,{y_shape}\n"
    net = ncnn.Net()
    net.opt.num_threads = work.threads
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = net.opt.use_fp16_storage = False
    net.opt.openmp_blocktime = 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "net.param").write_text(text)
        Path(folder, "net.bin").write_bytes(bytes(4) + work.w.tobytes() + work.bias.tobytes())
        net.load_param(str(Path(folder, "net.param")))
        net.load_model(str(Path(folder, "net.bin")))

    def run(source: str, image: Any, target: str, keep_packed: bool = True) -> Any:
        extractor = net.create_extractor()
        extractor.input(source, image)
        return extractor.extract(target, int(keep_packed))[1]

    # A ReLU of slope 1 changes nothing but the layout. ncnn has no batches.
    images = [run("x", ncnn.Mat(image).clone(), "packed").clone() for image in work.x]
    yield Variant(
        lambda: [run("packed", image, "y") for image in images],
        lambda results: np.stack([np.array(run("y", y, "y", False)) for y in results]),
    )
