"""A network, ready to run on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .. import _core
from ..dispatch.cache import Cache
from ..model.errors import bad_argument
from ..model.specs import TensorSpec
from ..opkit.memory import allocator
from ..opkit.types import Array, DType
from . import fusion, patterns, precision
from .folding import fold_into_weights
from .layer import Layer, array_of
from .layout import Buffer, Place, fresh, lay_out
from .nodes import Constant, Node, Shape, ordered, rewrite
from .operators import OPERATORS
from .schedule import Schedule, Timing

_MAX_LAYOUTS = 8


class Result(NamedTuple):
    node: Node
    dtype: DType
    # The dense strides that it must have, in elements, or None to leave them to the network.
    strides: Shape | None


class Network:
    """Computes `results` from `inputs`, and takes over their nodes."""

    def __init__(self, inputs: Sequence[Node], results: Sequence[Result]):
        ends = [result.node for result in results]
        precision.narrow_products(ends)
        rewrite(ends, *patterns.RULES)
        rewrite(ends, fold_into_weights, fusion.into_addend, fusion.before_view)
        # Nothing can follow an activation, so these join last.
        rewrite(ends, fusion.into_activation, fusion.before_view)
        rewrite(ends, fusion.expanded_depthwise, fusion.scaled_conv)
        ends = precision.settle(ends, [result.dtype for result in results])
        self._inputs, self._nodes = inputs, ordered(ends)
        self._results = [(node, r.strides) for node, r in zip(ends, results, strict=True)]
        self._layers = {node: Layer.of(node) for node in self._nodes if node.kind in OPERATORS}
        self._constants: dict[Node, Array] = {}
        # From here on nothing may load a constant: that would keep the front end's weights alive.
        for node in self._nodes:
            if layer := self._layers.get(node):
                node.operands = {name: node.operands[name] for name in layer.operands}
        self._nodes = ordered(ends)
        for node in self._nodes:
            if isinstance(node, Constant):
                array = self._constants[node] = array_of(node)
                node.load = array.copy
        self._schedules = Cache(_MAX_LAYOUTS)

    def __call__(self, inputs: Sequence[Array], timings: list[Timing] | None = None) -> list[Array]:
        """Return new arrays. The inputs have the nodes' shapes and types, and strides of whole
        elements, none negative. Given `timings`, it adds one for each step."""
        key = _core.key_of(tuple(inputs), {})
        if (found := self._schedules.get(key)) is None:
            found = self._schedules.get_or_create(key, lambda: self._schedule(inputs))
        schedule, allocators = found
        results = [allocate() for allocate in allocators]
        schedule((*inputs, *results), timings)
        return results

    def _schedule(self, inputs: Sequence[Array]) -> tuple[Schedule, list[Callable[[], Array]]]:
        given = {node: fresh(node.shape, None, node.dtype) for node in self._constants}
        constants = {given[node].buffer: array for node, array in self._constants.items()}
        for node, array in zip(self._inputs, inputs, strict=True):
            if (array.shape, array.dtype) != (node.shape, node.dtype):
                found, allowed = (array.dtype.name, array.shape), f"{node.dtype} {node.shape}"
                raise bad_argument("a network", "input", found, allowed)
            strides = tuple(stride // array.itemsize for stride in array.strides)
            given[node] = Place(Buffer(dtype=node.dtype), node.shape, strides)
        steps, results = lay_out(self._nodes, given, self._results)
        arguments = [place.buffer for place in (*map(given.__getitem__, self._inputs), *results)]
        specs = [
            TensorSpec(shape, buffer.dtype, [step * buffer.dtype.itemsize for step in strides])
            for buffer, shape, strides, _ in results
        ]
        return Schedule(steps, self._layers, arguments, constants), list(map(allocator, specs))
