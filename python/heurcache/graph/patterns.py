"""Finds operations that a model has spelt out in smaller ones, and forms that do less work."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from . import build
from .nodes import Constant, Node

# x × gate(x), for each gate.
_GATED = {"sigmoid": "silu", "hsigmoid": "hswish"}


def pair_of(node: Node, operation: str) -> Iterator[tuple[Node, Node]]:
    """Yield the operands of a node that is this operation and no more, in each order that it
    allows."""
    if node.kind == "elementwise" and node.options == {"operation": operation}:
        a, *others = node.operands.values()
        if len(others) == 1:
            yield a, others[0]
            if operation in ("add", "multiply"):
                yield others[0], a


def activated(node: Node) -> tuple[Node, Any] | None:
    """Return the operand and the activation of a node that is no more than that."""
    if node.kind == "elementwise" and len(node.operands) == 1 and "activation" in node.options:
        return node.operands["a"], node.options["activation"]
    return None


def _number(node: Node) -> float | None:
    return node.number if isinstance(node, Constant) else None


def _factors(node: Node, depth: int = 4) -> tuple[float, list[Node]]:
    """Return a number and the nodes whose product is the node."""
    if (value := _number(node)) is not None:
        return value, []
    for a, b in pair_of(node, "multiply") if depth else ():
        (first, left), (second, right) = _factors(a, depth - 1), _factors(b, depth - 1)
        return first * second, left + right
    for a, b in pair_of(node, "divide") if depth else ():
        if divisor := _number(b):
            factor, nodes = _factors(a, depth - 1)
            return factor / divisor, nodes
    return 1.0, [node]


def _near(value: float, wanted: float) -> bool:
    return math.isclose(value, wanted, rel_tol=1e-7)


def _plus(node: Node, addend: float) -> Node | None:
    return next((a for a, b in pair_of(node, "add") if _number(b) == addend), None)


def spelt_activation(node: Node, uses: Counter[Node]) -> Node | None:
    """SiLU, hard sigmoid, hard swish, and GELU by its tanh formula."""
    if node.kind != "elementwise":
        return None
    factor, nodes = _factors(node)
    for gate in nodes if len(nodes) <= 2 else ():
        x, name = _gate(gate, factor) or (None, None)
        if x is None or x.shape != node.shape or gate is node:
            continue
        if len(nodes) == 1 and name == "hsigmoid":
            return build.activate(x, name)
        if nodes in ([x, gate], [gate, x]):
            return build.activate(x, _GATED.get(str(name), name))
    return None


def _gate(node: Node, factor: float) -> tuple[Node, str] | None:
    """Return the input and the name of the gate that is `factor` × `node`."""
    x, name = activated(node) or (node, None)
    if name in _GATED and factor == 1:
        return x, name
    if name == "relu6" and _near(factor, 1 / 6) and (inner := _plus(x, 3)):
        return inner, "hsigmoid"
    angle, name = activated(_plus(node, 1) or node) or (node, None)
    if name == "tanh" and _plus(node, 1) and factor == 0.5:
        slope, terms = _factors(angle)
        for x, cubed in pair_of(terms[0], "add") if len(terms) == 1 else ():
            weight, powers = _factors(cubed)
            if powers == [x] * 3 and _near(weight, 0.044715) and _near(slope**2, 2 / math.pi):
                return (x, "gelu_tanh") if slope > 0 else None
    return None


def _unscaled(node: Node) -> tuple[float, Node]:
    factor, nodes = _factors(node)
    usable = len(nodes) == 1 and nodes[0].shape == node.shape and 0 < factor < math.inf
    return (factor, nodes[0]) if usable else (1.0, node)


def spelt_attention(node: Node, uses: Counter[Node]) -> Node | None:
    """softmax(q @ k × scale + mask) @ v, with the scale in any of its usual places."""
    if node.kind != "matmul" or node.ndim not in (3, 4):
        return None
    weights, v = node.operands.values()
    if weights.kind != "softmax" or weights.options["axis"] != weights.ndim - 1:
        return None
    scores = weights.operands["x"]
    for scaled, mask in ((scores, None), *pair_of(scores, "add")):
        scale, product = _unscaled(scaled)
        if product.kind != "matmul" or product.shape != weights.shape or uses[weights] != 1:
            continue
        (of_q, q), (of_k, k) = map(_unscaled, product.operands.values())
        if q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
            q, k, v = (build.with_rank(part, 4) for part in (q, build.swap_last(k), v))
            arguments = {"q": q, "k": k, "v": v, "mask": mask and build.with_rank(mask, 4)}
            shape = (*q.shape[:3], v.shape[3])
            result = build.apply("attention", shape, **arguments, scale=scale * of_q * of_k)
            result.label = weights.label
            return build.reshape(build.with_masked_rows_nan(result, arguments["mask"]), node.shape)
    return None


def is_pointwise(conv: Node) -> bool:
    """Return whether a node is a dense 1×1 convolution that keeps the image's size."""
    options = conv.options
    return (
        conv.kind == "conv2d"
        and conv.operands["w"].shape[2:] == options["stride"] == (1, 1)
        and (options["padding"], options["groups"]) == ((0, 0), 1)
    )


def conv_on_one_pixel(node: Node, uses: Counter[Node]) -> Node | None:
    """It is a linear layer, as in a squeeze-and-excite gate."""
    if not is_pointwise(node) or node.shape[2:] != (1, 1):
        return None
    operands = {name: build.reshape(x, x.shape[:2]) for name, x in node.operands.items()}
    linear = build.apply("linear", node.shape[:2], **operands)
    linear.label = node.label
    return build.reshape(linear, node.shape)


def padded_conv(node: Node, uses: Counter[Node]) -> Node | None:
    """A convolution adds zeros itself."""
    pad = node.operands.get("x")
    if node.kind != "conv2d" or pad is None or pad.kind != "pad":
        return None
    widths, own = pad.options["widths"], node.options["padding"]
    zeros = (pad.options["mode"], pad.options["value"]) == ("constant", 0)
    if not zeros or widths[:2] != ((0, 0), (0, 0)) or not all(type(side) is int for side in own):
        return None
    padding = tuple((a + side, b + side) for (a, b), side in zip(widths[2:], own, strict=True))
    return node.changed({"padding": padding}, x=pad.operands["x"])


def pooled_pointwise(node: Node, uses: Counter[Node]) -> Node | None:
    """Averaging commutes with a 1×1 convolution, which then has fewer pixels."""
    if node.kind != "avg_pool2d" or node.options["padding"] != (0, 0) or "divisor" in node.options:
        return None
    conv = node.operands["x"]
    if not is_pointwise(conv) or uses[conv] != 1:
        return None
    x = conv.operands["x"]
    pooled = node.changed(x=x)
    pooled.shape = (*x.shape[:2], *node.shape[2:])
    result = conv.changed(x=pooled)
    result.shape = node.shape
    return result


RULES = spelt_activation, spelt_attention, conv_on_one_pixel, padded_conv, pooled_pointwise
