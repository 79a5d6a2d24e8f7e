"""A bfloat16 convolution as a step of its own, since networks hold only float32."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from ..graph.layer import shared
from ..graph.nodes import Unsupported
from ..ops.conv.layer import Conv2d
from ._program import Step

_PARAMETERS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


class BFloat16Conv:
    """Casts its operands as autocast does. `known` has the values that depend only on the weights,
    and `strides` are those of PyTorch's result."""

    def __init__(
        self,
        node: fx.Node,
        arguments: Any,
        known: Mapping[fx.Node, Any],
        strides: tuple[int, ...],
        label: str,
    ) -> None:
        options = dict(zip(_PARAMETERS, arguments[0], strict=False)) | dict(arguments[1])
        if not {"input", "weight"} <= options.keys() <= {*_PARAMETERS} or len(strides) != 4:
            raise Unsupported("heurcache does not take these arguments")
        source, w, bias = options.pop("input"), options.pop("weight"), options.pop("bias", None)
        if w not in known or (bias and bias not in known):
            raise Unsupported("its bfloat16 weights are not constant")
        for name, value in options.items():
            if isinstance(value, list | tuple):
                options[name] = tuple(value) * (2 // len(value))

        def make() -> Conv2d:
            tensors = (x and known[x].compute().bfloat16() for x in (w, bias))
            return Conv2d(*tensors, **options)

        self._layer = shared(
            (Conv2d, known[w].key, bias and known[bias].key, *options.items()), make
        )
        self._strides, self._label = strides, label
        last = strides[1] == 1 and strides[3] > 1
        self._order = torch.channels_last if last else torch.contiguous_format
        self.inputs, self.results = [source], [node]

    def run(self, values: dict[fx.Node, Any], steps: list[Step] | None) -> None:
        start = time.perf_counter()
        x = values[self.inputs[0]].to(torch.bfloat16).contiguous(memory_format=self._order)
        y = self._layer(x)
        if y.stride() != self._strides:
            y = y.new_empty_strided(y.shape, self._strides).copy_(y)
        values[self.results[0]] = y
        if steps is not None:
            seconds, report = time.perf_counter() - start, self._layer.explain(x)
            name = "conv2d bfloat16"
            steps.append(
                Step(self._label, name, tuple(y.shape), report.path, seconds, report.origin)
            )
