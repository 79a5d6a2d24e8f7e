"""The private operator `attention`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from ...opkit.formula import FormulaTask, Reader, define, roles
from ...opkit.tiling import spans
from ...opkit.types import Array


class AttentionTask(FormulaTask):
    roles = roles("q", "k", "v", "mask")
    native_operator = "attention"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        q, k, v = (reader.array(name, (4,)) for name in "qkv")
        batch, heads, queries, depth = q.shape
        if (*k.shape[:2], k.shape[3]) != (batch, heads, depth):
            raise reader.bad("k", f"({batch}, {heads}, keys, {depth})")
        if v.shape[:3] != k.shape[:3]:
            raise reader.bad("v", f"({batch}, {heads}, {k.shape[2]}, width)")
        mask = reader.spread("mask", (batch, heads, queries, k.shape[2]), or_bool=True)
        out = reader.result((batch, heads, queries, v.shape[3]))
        scale = max(depth, 1) ** -0.5 if reader.values["scale"] is None else reader.real("scale")
        return cls.of(
            reader, [q, k, v, mask, out], [0, 1], scale=scale, causal=reader.flag("causal")
        )

    def products(self) -> int:
        return 2 * self.out.size * self.sources["k"].given.shape[2]

    def formula(self, *inputs: Any) -> Array:
        q, k, v, mask = inputs
        out = np.empty((*q.shape[:3], v.shape[3]), q.dtype)
        # So many queries at a time have no more scores than `k` has elements.
        for rows in spans(q.shape[2], max(q.shape[3], 1)):
            scores = q[:, :, rows] @ k.swapaxes(2, 3) * self.attributes["scale"]
            if mask is not None:
                part = mask[:, :, rows]
                scores += np.where(part, 0, -np.inf) if part.dtype == bool else part
            if self.attributes["causal"]:
                scores[..., ~np.tri(scores.shape[2], k.shape[2], rows.start, bool)] = -np.inf
            largest = scores.max(3, keepdims=True, initial=-np.inf)
            weights = np.exp(scores - np.where(largest == -np.inf, 0, largest))
            totals = weights.sum(3, keepdims=True)
            out[:, :, rows] = weights @ v / np.where(totals == 0, 1, totals)
        return out


@define(AttentionTask)
def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    out: Any = None,
) -> Any:
    """As `torch.nn.functional.scaled_dot_product_attention`, on (batch, heads, tokens, depth)."""
