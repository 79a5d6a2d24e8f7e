"""A bfloat16 product as a step of its own, since networks hold only float32."""

from __future__ import annotations

import time
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import torch
from torch import fx

from ..graph.layer import shared
from ..graph.nodes import Shape, Unsupported
from ..ops.conv.layer import Conv2d
from ._program import Step

# The number of axes that each one's weights have. All run as 2-D convolutions.
PRODUCTS = {"linear": 2, "conv1d": 3, "conv2d": 4}

_PARAMETERS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


class BFloat16Step:
    """Casts its operands as autocast does. `known` has the values that depend only on the weights,
    and `form` is the shape and the strides of PyTorch's result."""

    def __init__(
        self,
        node: fx.Node,
        name: str,
        arguments: Any,
        known: Mapping[fx.Node, Any],
        form: tuple[Shape, Shape],
        label: str,
    ) -> None:
        options = dict(zip(_PARAMETERS, arguments[0], strict=False)) | dict(arguments[1])
        if not {"input", "weight"} <= options.keys() <= {*_PARAMETERS}:
            raise Unsupported("heurcache does not take these arguments")
        source, w, bias = options.pop("input"), options.pop("weight"), options.pop("bias", None)
        if w not in known or (bias and bias not in known):
            raise Unsupported("its bfloat16 weights are not constant")
        if not find_spec("ml_dtypes"):
            raise Unsupported("bfloat16 needs the package ml_dtypes")
        for option, other in {"stride": 1, "padding": 0, "dilation": 1}.items():
            if not isinstance(value := options.get(option, other), str):
                values = (*value,) if isinstance(value, list | tuple) else (value,)
                options[option] = (values[0] if name == "conv2d" else other, values[-1])

        def make() -> Conv2d:
            weights, shifts = (x and known[x].compute().bfloat16() for x in (w, bias))
            plain = weights.ndim == PRODUCTS[name] and weights.numel()
            if not plain or (bias and shifts.shape != weights.shape[:1]):
                raise Unsupported("heurcache does not take these arguments")
            return Conv2d(_with_four_axes(weights), shifts, **options)

        key = name, known[w].key, bias and known[bias].key, *options.items()
        self._layer = shared(key, make)
        self._name, self._label, (self._shape, self._strides) = name, label, form
        self.inputs, self.results = [source], [node]

    def run(self, values: dict[fx.Node, Any], steps: list[Step] | None) -> None:
        start = time.perf_counter()
        x = self._as_images(values[self.inputs[0]].to(torch.bfloat16))
        y = self._layer(x)
        y = (y.permute(0, 2, 3, 1) if self._name == "linear" else y).reshape(self._shape)
        if y.stride() != self._strides:
            y = y.new_empty_strided(y.shape, self._strides).copy_(y)
        values[self.results[0]] = y
        if steps is not None:
            seconds, report = time.perf_counter() - start, self._layer.explain(x)
            name = f"{self._name} bfloat16"
            steps.append(Step(self._label, name, self._shape, report.path, seconds, report.origin))

    def _as_images(self, x: torch.Tensor) -> torch.Tensor:
        """Return them in the memory order of the result."""
        if self._name == "linear":
            return x.contiguous().view(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
        x = _with_four_axes(x if x.ndim == PRODUCTS[self._name] else x[None])
        last = len(self._strides) == 4 and self._strides[1] == 1 and self._strides[3] > 1
        return x.contiguous(memory_format=torch.channels_last if last else torch.contiguous_format)


def _with_four_axes(x: torch.Tensor) -> torch.Tensor:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], 1, -1)
