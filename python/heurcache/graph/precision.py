"""Chooses the type in which each value is stored.

A node arrives with the front end's type, float32 or bfloat16. Most kernels take only float32, and
that is the more exact, so a value is rounded only as a result, by a "convert" node of the front
end's, or around a narrow product: one that this processor does faster in bfloat16.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cache

from ..backends.cpu import CPU, costs
from ..model.settings import current
from ..opkit.types import FLOAT32, DType
from . import build
from .nodes import VIEWS, Constant, Node, ordered

# The products that have kernels for bfloat16, and the other kinds that read and write it.
_PRODUCTS = "conv1d", "conv2d", "linear"
_CONVERTING = "elementwise", "batch_norm", "convert"

# With fewer terms in a sum, or filters in a group, moving the data takes most of a product's time.
_FEWEST = 32
# For so few rows, reading the weights takes longer than widening them on any processor.
_FEW_ROWS = 4


def is_narrow(node: Node) -> bool:
    """Its weights cannot take a scale without being rounded again, and its result is bfloat16."""
    return node.kind in _PRODUCTS and node.operands["w"].dtype != FLOAT32


def circumstances() -> Hashable:
    """Return the settings that decide which products are narrow. A network is built for them."""
    settings = current()
    return settings.isa, settings.batch_invariant


def narrow_products(results: Sequence[Node]) -> None:
    """Give bfloat16 weights to the products that gain by it. It comes before any rewriting."""
    faster = costs.multiplies_bfloat16_faster(CPU.isa(current()))
    for node in ordered(results):
        w = node.operands.get("w")
        if node.kind in _PRODUCTS and node.dtype != FLOAT32 and isinstance(w, Constant):
            filters = w.shape[0] // node.options.get("groups", 1)
            large = min(filters, math.prod(w.shape[1:])) >= _FEWEST
            if large and (faster or _waits_for_weights(node, w)):
                node.operands["w"] = build.converted(w, node.dtype)


def _waits_for_weights(node: Node, w: Node) -> bool:
    few = node.kind == "linear" and math.prod(node.shape[:-1]) <= _FEW_ROWS
    few = few and not current().batch_invariant
    return few and 2 * math.prod(w.shape) > costs.CORE_CACHE


def settle(results: Sequence[Node], dtypes: Sequence[DType]) -> list[Node]:
    """Give each node its stored type, and return the results in theirs."""
    nodes, convert = ordered(results), cache(build.converted)
    # The types that each node's readers need.
    needed: dict[Node, set[DType]] = {node: set() for node in nodes}
    for node, dtype in zip(results, dtypes, strict=True):
        needed[node].add(dtype)
    for node in reversed(nodes):
        for name, x in node.operands.items():
            needed[x] |= needed[node] if node.kind in VIEWS else _needs(node, name)
    for node in nodes:
        for name, x in node.operands.items():
            for dtype in _needs(node, name):
                node.operands[name] = convert(x, dtype)
        if node.kind in VIEWS:
            node.dtype = node.operands["x"].dtype
        elif is_narrow(node):
            node.dtype = node.operands["w"].dtype
        elif node.kind in _CONVERTING and needed[node] == {node.dtype}:
            continue
        elif node.operands and node.kind != "convert":
            node.dtype = FLOAT32
    return list(map(convert, results, dtypes))


def _needs(node: Node, name: str) -> set[DType]:
    """Return the type that an operand must have, or none if any will do."""
    if is_narrow(node):
        return {node.operands["w"].dtype} if name == "x" else set()
    free = node.kind in (*VIEWS, *_CONVERTING) or node.operands[name].dtype == bool
    return set() if free else {FLOAT32}
