"""PyTorch's functions that may return a view, as nodes. See `_operators` for the signatures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from ..graph import build
from ..graph.nodes import Node, Shape, Unsupported


def _reshape(shape: Shape, /, input: Node, *args: Any, **kwargs: Any) -> Node:
    return build.reshape(_float(input), shape)


def _expand(shape: Shape, /, input: Node, *args: Any, **kwargs: Any) -> Node:
    return build.expand(_float(input), shape)


def _float(x: Node) -> Node:
    if x.dtype == bool:
        raise Unsupported("it converts a type")
    return x


def _permute(shape: Shape, /, input: Node, *axes: Any, dims: Any = None) -> Node:
    return build.permute(input, dims or (axes[0] if isinstance(axes[0], Sequence) else axes))


def _transpose(shape: Shape, /, input: Node, dim0: int = 0, dim1: int = -1) -> Node:
    axes = list(range(input.ndim))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return build.permute(input, axes)


def _move(shape: Shape, /, input: Node, source: Any, destination: Any) -> Node:
    if type(source) is not int:
        raise Unsupported("it moves several axes")
    return build.move_axis(input, source, destination)


def _attribute(shape: Shape, /, input: Node, name: str) -> Node:
    if name not in ("T", "mT"):
        raise Unsupported("heurcache has no such operator")
    return build.swap_last(input) if name == "mT" else build.permute(input, range(input.ndim)[::-1])


def _narrow(shape: Shape, /, input: Node, dim: int, start: int, length: int) -> Node:
    if type(start) is not int:
        raise Unsupported("its index is a tensor")
    return build.narrow(input, dim, range(input.shape[dim])[start:][:length])


def _select(shape: Shape, /, input: Node, dim: int, index: int) -> Node:
    return build.select(input, dim, index)


def _split(
    shapes: Sequence[Shape], /, input: Node, _: Any = None, dim: int = 0, **sizes: Any
) -> tuple[Node, ...]:
    ends = list(accumulate(shape[dim] for shape in shapes))
    return tuple(build.narrow(input, dim, part) for part in map(range, [0, *ends], ends))


def _unbind(shapes: Sequence[Shape], /, input: Node, dim: int = 0) -> tuple[Node, ...]:
    return tuple(build.select(input, dim, index) for index in range(len(shapes)))


def _index(shape: Shape, /, input: Any, index: Any) -> Any:
    if type(input) is tuple:
        return input[index]
    items = list(index) if isinstance(index, tuple) else [index]
    if not all(type(item) in (int, slice) or item is None or item is ... for item in items):
        raise Unsupported("its index is a tensor or a list")
    items = [item for item in items if item is not None]
    if ... in items:
        place = items.index(...)
        items[place : place + 1] = [slice(None)] * (input.ndim - len(items) + 1)
    for axis, item in enumerate(items):
        if isinstance(item, slice) and Node in map(type, (item.start, item.stop, item.step)):
            raise Unsupported("its index is a tensor or a list")
        kept = range(input.shape[axis])[item]
        input = build.narrow(input, axis, range(kept, kept + 1) if type(kept) is int else kept)
    return build.reshape(input, shape)


CASTS = "to", "type", "type_as", "float", "bfloat16"

VIEWS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        (
            *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "ravel"),
            *("squeeze", "unsqueeze", "contiguous", "detach", "cpu", *CASTS),
        ),
        _reshape,
    ),
    **dict.fromkeys(("expand", "expand_as", "broadcast_to"), _expand),
    **dict.fromkeys(("transpose", "swapaxes", "swapdims", "t"), _transpose),
    **dict.fromkeys(("movedim", "moveaxis"), _move),
    **dict.fromkeys(("split", "split_with_sizes", "chunk"), _split),
    "permute": _permute,
    "getattr": _attribute,
    "narrow": _narrow,
    "select": _select,
    "unbind": _unbind,
    "getitem": _index,
}
