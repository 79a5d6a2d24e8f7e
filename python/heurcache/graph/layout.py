"""Gives each node a place in memory, and turns the nodes into steps.

Each operator writes in the order that suits it, and views only change strides. A node that becomes
part of a concatenation, or a result, is written straight there. A copy is the last resort.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..model.specs import contiguous_strides
from ..opkit.types import FLOAT32, DType
from .nodes import VIEWS, Node, Shape, count_uses
from .operators import OPERATORS, Order


@dataclass(eq=False)
class Buffer:
    """Memory that holds one or more values. `size` counts elements."""

    size: int = 0
    dtype: DType = FLOAT32


class Place(NamedTuple):
    """Where a value's elements are. Strides and the offset count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    def narrowed(self, axis: int, kept: range) -> Place:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(kept), strides[axis] * kept.step
        offset = self.offset + kept.start * self.strides[axis]
        return Place(self.buffer, tuple(shape), tuple(strides), offset)

    def permuted(self, axes: Sequence[int]) -> Place:
        shape, strides = (tuple(part[a] for a in axes) for part in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def reshaped(self, shape: Shape) -> Place | None:
        """Return the same elements under another shape, or None if no strides can say that."""
        old = [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] > 1]
        strides, left, step = [], 1, 1  # `left` elements, `step` apart, are yet to be dealt out.
        for length in reversed(shape):
            while left % length:
                more, stride = old.pop()
                if left == 1:
                    step = stride
                elif stride != step * left:
                    return None
                left *= more
            strides.append(step)
            left, step = left // length, step * length
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def order(self) -> list[int]:
        """Return the axes from slowest to fastest. Those of length 1 come first."""
        steps = [s if n > 1 else math.inf for n, s in zip(self.shape, self.strides, strict=True)]
        return sorted(range(len(steps)), key=lambda axis: -steps[axis])


class Step(NamedTuple):
    """Computes `node`, or with none copies "a"."""

    node: Node | None
    operands: dict[str, Place]
    out: Place


def fresh(shape: Shape, order: Sequence[int] | None = None, dtype: DType = FLOAT32) -> Place:
    return Place(Buffer(math.prod(shape), dtype), shape, contiguous_strides(shape, 1, order))


def lay_out(
    nodes: Sequence[Node], given: Mapping[Node, Place], wanted: Sequence[tuple[Node, Shape | None]]
) -> tuple[list[Step], list[Place]]:
    """Return the steps, and a place in a buffer of its own for each result. `given` has the inputs
    and the constants, and `wanted` the results with any strides that they must have."""
    # The first walk shows the order that each node would choose for itself.
    natural, results = _walk(nodes, given, {})[0], []
    for node, strides in wanted:
        place = fresh(node.shape, natural[node].order(), node.dtype)
        results.append((node, place._replace(strides=strides or place.strides)))
    uses, homes = count_uses(nodes, [node for node, _ in results]), dict[Node, Place]()
    for node, place in results:
        node, place = _behind_views(node, place, uses)
        alone = uses[node] == 1 and node.kind != "concat"
        if _is_computed(node) and (alone or natural[node].order() == place.order()):
            homes.setdefault(node, place)
    for node in reversed(nodes):
        if node.kind == "concat":
            _house_parts(node, natural[node], homes, uses)
        elif node.kind == "reshape" and (conv := node.operands["x"]).kind == "conv2d":
            # It can write the order that would otherwise take a copy.
            copied = natural[node].buffer is not natural[conv].buffer
            if copied and uses[conv] == 1 and (home := natural[node].reshaped(conv.shape)):
                homes.setdefault(conv, home)
    places, steps = _walk(nodes, given, homes)
    for node, place in results:
        _copy(places[node], place, steps)
    return steps, [place for _, place in results]


def _behind_views(node: Node, place: Place, uses: Counter[Node]) -> tuple[Node, Place]:
    """Return the node that a view is of, and where it must be for the view to be in this place."""
    while uses[node] == 1 and node.kind in ("permute", "reshape"):
        source = node.operands["x"]
        if node.kind == "permute":
            place = place.permuted([node.options["axes"].index(a) for a in range(node.ndim)])
        elif behind := place.reshaped(source.shape):
            place = behind
        else:
            break
        node = source
    return node, place


def _is_computed(node: Node) -> bool:
    return node.kind in OPERATORS or node.kind == "concat"


def _slots(concat: Node, whole: Place) -> list[tuple[Node, Place]]:
    axis, start, slots = concat.options["axis"], 0, []
    for part in concat.operands.values():
        slots.append((part, whole.narrowed(axis, range(start, start + part.shape[axis]))))
        start += part.shape[axis]
    return slots


def _house_parts(
    concat: Node, natural: Place, homes: dict[Node, Place], uses: Counter[Node]
) -> None:
    """If a later concatenation already holds the same parts in a row, this one is a view of it."""
    if concat not in homes and (first := homes.get(concat.operands["0"])):
        whole = first._replace(shape=concat.shape)
        if all(homes.get(part) == slot for part, slot in _slots(concat, whole)):
            homes[concat] = whole
    for part, slot in _slots(concat, homes.setdefault(concat, natural)):
        part, slot = _behind_views(part, slot, uses)
        if _is_computed(part):
            homes.setdefault(part, slot)


def _walk(
    nodes: Sequence[Node], given: Mapping[Node, Place], homes: Mapping[Node, Place]
) -> tuple[dict[Node, Place], list[Step]]:
    places, steps = dict(given), list[Step]()
    for node in nodes:
        if node.kind in VIEWS:
            places[node] = _viewed(node, places[node.operands["x"]], steps)
        elif node not in given:
            operands = {name: places[x] for name, x in node.operands.items()}
            out = homes.get(node) or fresh(node.shape, _order(node, places), node.dtype)
            places[node] = out
            if node.kind != "concat":
                steps.append(Step(node, operands, out))
                continue
            for part, slot in _slots(node, out):
                _copy(places[part], slot, steps)
    return places, steps


def _copy(source: Place, target: Place, steps: list[Step]) -> None:
    """Add a copy, unless the elements are there already."""
    steps_of = zip(source.shape, source.strides, target.strides, strict=True)
    moved = any(length > 1 and before != after for length, before, after in steps_of)
    if moved or (source.buffer, source.offset) != (target.buffer, target.offset):
        steps.append(Step(None, {"a": source}, target))


def _viewed(node: Node, source: Place, steps: list[Step]) -> Place:
    if node.kind == "permute":
        return source.permuted(node.options["axes"])
    if node.kind == "narrow":
        return source.narrowed(node.options["axis"], node.options["kept"])
    if node.kind == "expand":
        kept = zip(source.shape, source.strides, strict=True)
        return source._replace(shape=node.shape, strides=tuple(s * (n > 1) for n, s in kept))
    if view := source.reshaped(node.shape):
        return view
    # A shuffle of the channels leaves them last.
    shuffles = node.ndim > 2 and source.order()[-1] < len(source.shape) - 1
    for order in (_channels_last(node.ndim) if shuffles else None, None):
        result = fresh(node.shape, order, node.dtype)
        if target := result.reshaped(source.shape):
            _copy(source, target, steps)
            return result
    raise AssertionError("C order can take any shape")


def _channels_last(ndim: int) -> list[int]:
    return [0, *range(2, ndim), 1]


def _order(node: Node, places: Mapping[Node, Place]) -> Sequence[int] | None:
    order = OPERATORS[node.kind].order if node.kind in OPERATORS else Order.FOLLOWS
    if order is not Order.FOLLOWS:
        fixed = {Order.CHANNELS_LAST: _channels_last(node.ndim), Order.HEADS_INSIDE: [0, 2, 1, 3]}
        return fixed.get(order)

    def weight(x: Node) -> tuple[int, bool]:
        dense = (n for n, stride in zip(x.shape, places[x].strides, strict=True) if stride)
        return math.prod(dense), bool(x.operands)

    leader = places[max((x for x in node.operands.values() if x.ndim == node.ndim), key=weight)]
    # Strides cannot tell the order of a single pixel's channels.
    if node.ndim == 4 and leader.order()[-1] == 1:
        return _channels_last(4)
    return leader.order()
