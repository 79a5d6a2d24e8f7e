"""Folds a constant scale and shift for each channel into the weights of the layer before it."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from ..opkit.types import Array
from . import build
from .nodes import Constant, Node
from .operators import OPERATORS
from .patterns import pair_of
from .precision import is_narrow

# A larger scale might overflow in the weights where it would not in the result.
_LARGEST_SCALE = 1e12


def fold_into_weights(node: Node, uses: Counter[Node]) -> Node | None:
    if (found := _affine(node)) is None:
        return None
    layer, scale, shift = found
    w, bias = layer.operands["w"], layer.operands.get("bias")
    constant = isinstance(w, Constant) and isinstance(bias, Constant | None)
    if not constant or uses[layer] != 1 or "z" in layer.operands or "activation" in layer.options:
        return None
    if is_narrow(layer) and (scale or node.dtype != layer.dtype):
        return None
    traits = OPERATORS[layer.kind]
    channels = layer.shape[traits.channel_axis or 0]
    changes = {}
    if scale:
        if w.shape[traits.filter_axis] != channels or not abs(scale.load()).max() < _LARGEST_SCALE:
            return None
        changes["w"] = build.derived(_scaled, w.shape, w, scale, traits.filter_axis)
    if bias or shift:
        changes["bias"] = build.derived(_shifted, (channels,), bias, scale, shift, channels)
    return layer.changed(**changes)


def _affine(node: Node) -> tuple[Node, Constant | None, Constant | None] | None:
    """Return a layer, and the scale and the shift that make the node of it."""
    if node.kind == "batch_norm" and not node.options:
        layer, scale, shift = node.operands.values()
        if isinstance(scale, Constant) and isinstance(shift, Constant):
            return (layer, scale, shift) if _channel_axis(layer) == 1 else None
    for operation in (
        ("multiply", "divide", "add", "subtract") if node.kind == "elementwise" else ()
    ):
        for layer, other in pair_of(node, operation):
            axis = _channel_axis(layer)
            if axis is None or not isinstance(other, Constant) or layer.shape != node.shape:
                continue
            if any(length > 1 and place != axis for place, length in enumerate(other.shape)):
                continue
            if inverse := {"divide": np.reciprocal, "subtract": np.negative}.get(operation):
                other = build.derived(inverse, other.shape, other)
            scales = operation in ("multiply", "divide")
            return (layer, other, None) if scales else (layer, None, other)
    return None


def _channel_axis(node: Node) -> int | None:
    axis = OPERATORS[node.kind].channel_axis if node.kind in OPERATORS else None
    return None if axis is None else axis % node.ndim


def _scaled(w: Array, scale: Array, axis: int) -> Any:
    return w * scale.reshape(-1, *[1] * (w.ndim - 1 - axis))


def _shifted(bias: Array | None, scale: Array | None, shift: Array | None, channels: int) -> Any:
    result = np.zeros(channels) if bias is None else bias.astype(float)
    if scale is not None:
        result *= scale.ravel()
    return result if shift is None else result + shift.ravel()
