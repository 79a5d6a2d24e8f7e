"""Joins a node with the one before it, where that saves a pass over memory."""

from __future__ import annotations

from collections import Counter

import numpy as np

from . import build
from .nodes import Constant, Node
from .operators import OPERATORS, takes
from .patterns import activated, is_pointwise, pair_of
from .precision import is_narrow


def _is_open(node: Node, uses: Counter[Node]) -> bool:
    """Return whether more work can be added at the end of a node."""
    return uses[node] == 1 and "activation" not in node.options and takes(node.kind, "activation")


def _takes_addend(node: Node, total: Node) -> bool:
    rounds = is_narrow(node) and total.dtype != node.dtype
    return takes(node.kind, "z") and "z" not in node.operands and not rounds


def before_view(node: Node, uses: Counter[Node]) -> Node | None:
    """Move elementwise work above a view of a layer's result, where it can join the layer."""
    if node.kind != "elementwise":
        return None
    for view in node.operands.values():
        if view.kind not in ("permute", "reshape") or view.shape != node.shape or uses[view] != 1:
            continue
        source = view.operands["x"]
        others = [x for x in node.operands.values() if x is not view]
        joins = all(isinstance(x, Constant) for x in others) or (
            any(pair_of(node, "add")) and _takes_addend(source, node)
        )
        if not joins or not _is_open(source, uses):
            continue
        if view.kind == "permute":
            inverse = np.argsort(view.options["axes"]).tolist()
            operands = {name: build.permute(x, inverse) for name, x in node.operands.items()}
        elif len(node.operands) == 1:
            operands = {"a": source}
        else:
            continue
        moved = node.changed(**operands)
        moved.shape = source.shape
        return view.changed(x=moved)
    return None


def into_addend(node: Node, uses: Counter[Node]) -> Node | None:
    """A residual connection, or the add after a product."""
    pairs = [(a, b) for a, b in pair_of(node, "add") if a.shape == node.shape and _is_open(a, uses)]
    for source, other in pairs:
        if _takes_addend(source, node):
            return source.changed(z=build.expand(other, node.shape))
    for source, other in pairs:
        if source.kind == "elementwise" and len(source.operands) == 2:
            return source.changed(c=other)
    return None


def into_activation(node: Node, uses: Counter[Node]) -> Node | None:
    source, activation = activated(node) or (node, None)
    if activation and source.kind in OPERATORS and _is_open(source, uses):
        return source.changed({"activation": activation})
    return None


# Each of the operators below has the unfused steps among its algorithms, so the planner decides.


def expanded_depthwise(node: Node, uses: Counter[Node]) -> Node | None:
    """A 1×1 convolution, and a depthwise one after it."""
    if node.kind != "conv2d" or not is_pointwise(wide := node.operands["x"]) or uses[wide] != 1:
        return None
    if is_narrow(wide):
        return None
    own, options = node.operands, node.options
    depthwise = options["groups"] == wide.shape[1] == node.shape[1] and options["groups"] > 1
    if not depthwise or options["dilation"] != (1, 1) or "z" in own or "z" in wide.operands:
        return None
    return build.apply(
        "expand_depthwise",
        node.shape,
        **wide.operands,
        taps=own["w"],
        taps_bias=own.get("bias"),
        between=wide.options.get("activation"),
        **{name: options.get(name) for name in ("stride", "padding", "activation")},
    )


def scaled_conv(node: Node, uses: Counter[Node]) -> Node | None:
    """A batch norm or a gate for each channel, and a convolution after it."""
    if node.kind != "conv2d" or node.options["groups"] != 1 or uses[node.operands["x"]] != 1:
        return None
    source = node.operands["x"]
    found = dict(source.operands) if source.kind == "batch_norm" else {}
    for x, gate in pair_of(source, "multiply"):
        if x.shape == source.shape and gate.shape[2:] == (1, 1):
            found = {"x": x, "scale": build.reshape(gate, gate.shape[:2])}
    if not found or is_narrow(node):
        return None
    arguments = node.operands | found | node.options | {"before": source.options.get("activation")}
    return build.apply("scaled_conv", node.shape, **arguments)
