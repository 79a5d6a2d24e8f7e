"""A captured graph at one set of sizes: networks, with PyTorch's calls between them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.node import map_arg

from .. import _core
from ..graph.network import Network
from ..graph.schedule import Timing
from ..opkit.types import Array


class Step(NamedTuple):
    """A row of what `explain` returns. A step that stayed PyTorch's has no `algorithm`, and
    `remark` says why. For any other, `remark` is the origin of the choice."""

    name: str
    operation: str
    shape: tuple[int, ...] | None
    algorithm: str | None
    seconds: float | None
    remark: str


# While `explain` runs a model, the steps so far.
report: ContextVar[list[Step] | None] = ContextVar("heurcache.torch.report", default=None)


def note(name: str, reason: str) -> None:
    """Tell `explain` of code that runs as it is written."""
    if (steps := report.get()) is not None:
        steps.append(Step(name, "forward", None, None, None, reason))


def call(module: fx.GraphModule, node: fx.Node, args: Sequence[Any], kwargs: Any) -> Any:
    if node.op == "call_function":
        return node.target(*args, **kwargs)
    if node.op == "call_method":
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    if node.op == "output":
        return args[0]
    attribute = attrgetter(node.target)(module)
    return attribute if node.op == "get_attr" else attribute(*args, **kwargs)


class TorchStep:
    def __init__(
        self, module: fx.GraphModule, node: fx.Node, arguments: Any, label: str, reason: str
    ) -> None:
        self._module, self._arguments, self._label, self._reason = module, arguments, label, reason
        self.inputs: list[fx.Node] = []
        self.results = [node]
        map_arg(arguments, self.inputs.append)

    def run(self, values: dict[fx.Node, Any], steps: list[Step] | None) -> None:
        node, start = self.results[0], time.perf_counter()
        value = values[node] = call(self._module, node, *map_arg(self._arguments, values.get))
        if steps is not None and node.op != "output":
            name, seconds = (
                getattr(node.target, "__name__", node.target),
                time.perf_counter() - start,
            )
            shape = tuple(value.shape) if type(value) is torch.Tensor else None
            steps.append(Step(self._label, name, shape, None, seconds, self._reason))


class NetworkStep(NamedTuple):
    network: Network
    inputs: list[fx.Node]
    results: list[fx.Node]

    def run(self, values: dict[fx.Node, Any], steps: list[Step] | None) -> None:
        arrays = [_core.numpy_view(values[node].resolve_neg()) for node in self.inputs]
        timings: list[Timing] | None = None if steps is None else []
        results = map(_as_tensor, self.network(arrays, timings))
        values.update(zip(self.results, results, strict=True))
        if steps is not None:
            steps += [
                Step(*t[:4], t.seconds, t.origin + ("" if t.native else ", through Python"))
                for t in timings or ()
            ]


def _as_tensor(array: Array) -> torch.Tensor:
    if array.itemsize == 2:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


class Program:
    def __init__(self, arguments: Sequence[fx.Node], steps: Sequence[Any]):
        """Each step has `inputs`, `results` and `run`, as a `TorchStep` does."""
        last = {node: step for step in steps for node in (*step.results, *step.inputs)}
        self._result = steps[-1].results[0]
        self._arguments = [(node, place) for place, node in enumerate(arguments) if node in last]
        # Each value is dropped after its last use, so that the next step gets warm memory.
        self._steps = [
            (step, {x for x in (*step.results, *step.inputs) if last[x] is step} - {self._result})
            for step in steps
        ]

    def __call__(self, arguments: Sequence[Any]) -> Any:
        values, steps = {node: arguments[place] for node, place in self._arguments}, report.get()
        for step, finished in self._steps:
            step.run(values, steps)
            for node in finished:
                del values[node]
        return values[self._result]
