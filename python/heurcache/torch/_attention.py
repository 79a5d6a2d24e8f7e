"""PyTorch's attention functions, as nodes. See `_operators` for the signatures."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..graph import build
from ..graph.nodes import Node, Shape, Unsupported


def _scaled_dot_product(
    shape: Shape,
    /,
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Node:
    if dropout_p:
        raise Unsupported("it has dropout")
    if len(shape) > 4 or not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        raise Unsupported("its operands differ in their batch or their heads")
    if (attn_mask and is_causal) or not (scale is None or 0 < scale < math.inf):
        raise Unsupported("heurcache does not take these arguments")
    q, k, v = (build.with_rank(x, 4) for x in (query, key, value))
    options = {"mask": attn_mask and build.with_rank(attn_mask, 4), "causal": is_causal or None}
    whole = (*q.shape[:3], v.shape[3])
    result = build.apply("attention", whole, q=q, k=k, v=v, **options, scale=scale)
    return build.reshape(result, shape)


def _thirds(x: Node | None, axis: int) -> list[Any]:
    if x is None:
        return [None] * 3
    size = x.shape[axis] // 3
    return [build.narrow(x, axis, range(part * size, (part + 1) * size)) for part in range(3)]


def _projected(sources: Sequence[Node], weight: Node, bias: Node | None) -> list[Node]:
    if len(set(sources)) == 1:
        return _thirds(build.linear(sources[0], weight, bias), -1)
    return list(map(build.linear, sources, _thirds(weight, 0), _thirds(bias, 0)))


def _attend(
    parts: Sequence[Node], heads: int, mask: Node | None, weights: bool, average: bool
) -> tuple[Node, Node | None]:
    """Take queries, keys and values as (batch, length, features). Return the result with its heads
    merged, and the weights. A network leaves those out if nothing reads them."""
    q, k, v = (
        build.move_axis(build.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)
        for x in parts
    )
    result = build.apply("attention", q.shape, q=q, k=k, v=v, mask=mask)
    # PyTorch then spells the attention out.
    result = build.with_masked_rows_nan(result, mask) if weights else result
    merged = build.reshape(build.move_axis(result, 1, 2), parts[0].shape)
    if not weights:
        return merged, None
    shape = (*q.shape[:3], k.shape[2])
    scores = build.apply("matmul", shape, a=q, b=build.swap_last(k))
    scores = build.arithmetic("multiply", scores, q.shape[3] ** -0.5)
    scores = build.arithmetic("add", scores, mask) if mask else scores
    found = build.apply("softmax", shape, x=scores, axis=3)
    return merged, build.reduce("adaptive_avg_pool2d", found, [1]) if average else found


def _multi_head(
    shapes: Any,
    /,
    query: Node,
    key: Node,
    value: Node,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Node,
    in_proj_bias: Node | None,
    bias_k: Node | None,
    bias_v: Node | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Node,
    out_proj_bias: Node | None,
    training: bool = True,
    key_padding_mask: Node | None = None,
    need_weights: bool = True,
    attn_mask: Node | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Node, Node | None]:
    """Its tensors have the length before the batch."""
    masks = [mask for mask in (attn_mask, key_padding_mask) if mask]
    unusual = bias_k or add_zero_attn or (training and dropout_p) or query.ndim != 3
    if unusual or is_causal or any(mask.dtype == bool for mask in masks):
        raise Unsupported("heurcache does not take these arguments")
    batch, length = query.shape[1], key.shape[0]
    mask = None
    if attn_mask:
        heads = (batch, num_heads) if attn_mask.ndim == 3 else (1, 1)
        mask = build.reshape(attn_mask, (*heads, *attn_mask.shape[-2:]))
    if key_padding_mask:
        padding = build.reshape(key_padding_mask, (batch, 1, 1, length))
        mask = build.arithmetic("add", mask, padding) if mask else padding
    moved = {x: build.move_axis(x, 1, 0) for x in (query, key, value)}
    parts = _projected([moved[x] for x in (query, key, value)], in_proj_weight, in_proj_bias)
    merged, weights = _attend(parts, num_heads, mask, need_weights, average_attn_weights)
    return build.move_axis(build.linear(merged, out_proj_weight, out_proj_bias), 0, 1), weights


def _native_multi_head(
    shapes: Any,
    query: Node,
    key: Node,
    value: Node,
    width: int,
    heads: int,
    weight: Node,
    bias: Node,
    out_weight: Node,
    out_bias: Node,
    mask: Node | None,
    need_weights: bool,
    average: bool,
    mask_type: Any,
    /,
) -> tuple[Node, Node | None]:
    if mask:
        raise Unsupported("it has a mask")
    parts = _projected([query, key, value], weight, bias)
    merged, weights = _attend(parts, heads, None, need_weights, average)
    return build.linear(merged, out_weight, out_bias), weights


def _encoder_layer(shape: Shape, x: Node, width: int, heads: int, /, *rest: Any) -> Node:
    weight, bias, out_weight, out_bias, gelu, norm_first, eps, *layers, mask, _ = rest
    if mask:
        raise Unsupported("it has a mask")

    def attend(x: Node) -> Node:
        merged, _ = _attend(_projected([x] * 3, weight, bias), heads, None, False, False)
        return build.linear(merged, out_weight, out_bias)

    def feed(x: Node) -> Node:
        hidden = build.activate(build.linear(x, *layers[4:6]), "gelu" if gelu else "relu")
        return build.linear(hidden, *layers[6:])

    def norm(x: Node, place: int) -> Node:
        affine = {"weight": layers[2 * place], "bias": layers[2 * place + 1]}
        return build.apply("layer_norm", shape, x=x, **affine, eps=eps)

    for place, block in enumerate((attend, feed)):
        x = build.arithmetic("add", block(norm(x, place) if norm_first else x), x)
        x = x if norm_first else norm(x, place)
    return x


SPELLINGS: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _scaled_dot_product,
    "multi_head_attention_forward": _multi_head,
    "_native_multi_head_attention": _native_multi_head,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}
