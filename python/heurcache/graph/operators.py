"""What the passes know of each built-in operator. Its signature tells the rest."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from .. import ops  # noqa: F401  (It fills the catalogue.)
from ..dispatch.operator import Operator
from ..dispatch.registry import lookup
from .nodes import Unsupported


class Order(enum.Enum):
    """The memory order in which an operator writes fastest."""

    CHANNELS_LAST = enum.auto()
    ROWS = enum.auto()
    # That of its largest operand.
    FOLLOWS = enum.auto()
    # Axes 1 and 2 swapped, so that merging attention's heads is a view.
    HEADS_INSIDE = enum.auto()


class Traits(NamedTuple):
    name: str
    order: Order
    # For a sum of products with `w` and `bias`: the result's axis that the filters make, and the
    # axis of `w` that counts them.
    channel_axis: int | None = None
    filter_axis: int = 0


OPERATORS = {
    "conv1d": Traits("conv1d", Order.CHANNELS_LAST, 1),
    "conv2d": Traits("conv_bias", Order.CHANNELS_LAST, 1),
    "conv3d": Traits("conv3d", Order.CHANNELS_LAST, 1),
    "conv_transpose1d": Traits("conv_transpose1d", Order.CHANNELS_LAST, 1, 1),
    "conv_transpose2d": Traits("conv_transpose2d", Order.CHANNELS_LAST, 1, 1),
    "conv_transpose3d": Traits("conv_transpose3d", Order.CHANNELS_LAST, 1, 1),
    "linear": Traits("heurcache.linear", Order.ROWS, -1),
    # A copy that is stored in its node's type, whatever its readers need.
    "convert": Traits("heurcache.elementwise", Order.FOLLOWS),
    "matmul": Traits("matmul", Order.ROWS),
    "attention": Traits("heurcache.attention", Order.HEADS_INSIDE),
    **{
        name: Traits(f"heurcache.{name}", Order.CHANNELS_LAST)
        for name in ("scaled_conv", "expand_depthwise")
    },
    **{
        name: Traits(f"heurcache.{name}", Order.FOLLOWS)
        for name in (
            *("elementwise", "batch_norm", "layer_norm", "group_norm", "softmax", "resize", "pad"),
            *("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "adaptive_max_pool2d"),
        )
    },
}


def operator_of(kind: str) -> Operator[..., Any]:
    if (operator := lookup(OPERATORS[kind].name)) is None:
        raise Unsupported(f"there is no operator {kind}")
    return operator


def takes(kind: str, parameter: str) -> bool:
    """Return whether nodes of this kind are calls of an operator that has the parameter."""
    return kind in OPERATORS and parameter in operator_of(kind)._names
