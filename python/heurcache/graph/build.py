"""Makes nodes. A view of a constant is a constant, and a view that changes nothing is left out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..opkit.types import FLOAT32, Array, DType
from .nodes import Constant, Node, Shape, Unsupported
from .operators import operator_of

_MAX_AXES = 8


def number(value: float) -> Constant:
    if not isinstance(value, int | float):
        raise Unsupported("an operand is not a real number")
    with np.errstate(over="ignore"):
        array = np.array(value, FLOAT32)
    return Constant("constant", (), key=array.tobytes(), load=array.copy, number=value)


def derived(function: Callable[..., Array], shape: Shape, *arguments: Any) -> Constant:
    """Return the constant that a function makes of constants' arrays and other hashable values."""
    key = function, *(a.key if isinstance(a, Constant) else a for a in arguments)
    dtype = next(a.dtype for a in arguments if isinstance(a, Constant))

    @np.errstate(all="ignore")
    def load() -> Array:
        values = [a.load() if isinstance(a, Constant) else a for a in arguments]
        return np.asarray(function(*values), dtype)

    return Constant("constant", shape, dtype=dtype, key=key, load=load)


def apply(kind: str, shape: Sequence[int], /, **arguments: Any) -> Node:
    """Return a call of a built-in operator. Arguments that are None keep their defaults."""
    operator_of(kind)
    operands = {name: a for name, a in arguments.items() if isinstance(a, Node)}
    options = {name: a for name, a in arguments.items() if a is not None and name not in operands}
    if any(operand.dtype == bool for name, operand in operands.items() if name != "mask"):
        raise Unsupported("an operand is bool")
    return Node(kind, tuple(shape), operands, options)


def converted(x: Node, dtype: DType) -> Node:
    """Return a value as it is stored in another type."""
    if x.dtype == dtype:
        return x
    if isinstance(x, Constant):
        key, load = (x.key, dtype), x.load
        return Constant(
            "constant", x.shape, dtype=dtype, key=key, load=lambda: load().astype(dtype)
        )
    return Node("convert", x.shape, {"a": x}, {}, dtype, x.label)


def arithmetic(operation: str, a: Node | float, b: Node | float) -> Node:
    first, second = (value if isinstance(value, Node) else number(value) for value in (a, b))
    shape = np.broadcast_shapes(first.shape, second.shape)
    first, second = with_rank(first, len(shape)), with_rank(second, len(shape))
    if operation in ("add", "multiply") and isinstance(first, Constant):
        first, second = second, first
    return apply("elementwise", shape, a=first, b=second, operation=operation)


def activate(x: Node, activation: Any) -> Node:
    return apply("elementwise", x.shape, a=x, activation=activation)


def linear(x: Node, w: Node, bias: Node | None = None) -> Node:
    if w.ndim != 2 or (bias and bias.shape != w.shape[:1]):
        raise Unsupported("its weights are not a matrix and a vector")
    rows = reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])) if x.ndim > 4 else x
    result = apply("linear", (*rows.shape[:-1], w.shape[0]), x=rows, w=w, bias=bias)
    return reshape(result, (*x.shape[:-1], w.shape[0]))


def reduce(pooling: str, x: Node, axes: list[int]) -> Node:
    """Return the mean or the maximum over some axes, in rising order, by an adaptive pooling."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    groups = kept[:-1], kept[-1:], axes[:-1], axes[-1:]
    image = [math.prod(x.shape[axis] for axis in group) for group in groups]
    pooled = apply(
        pooling, (*image[:2], 1, 1), x=reshape(permute(x, kept + axes), image), size=(1, 1)
    )
    return reshape(pooled, [x.shape[axis] for axis in kept])


def with_masked_rows_nan(attended: Node, mask: Node | None) -> Node:
    """Where a mask hides every key, the operator `attention` gives zeros, and a softmax NaN."""
    if mask is None or (isinstance(mask, Constant) and np.isfinite(mask.load().max(-1)).all()):
        return attended
    largest = reshape(reduce("adaptive_max_pool2d", mask, [mask.ndim - 1]), (*mask.shape[:-1], 1))
    return arithmetic("add", attended, arithmetic("multiply", largest, 0))


def normalise(
    x: Node, mean: Node, variance: Node, weight: Node | None, bias: Node | None, eps: float
) -> Node:
    """Return a batch norm with fixed statistics."""
    if not all(isinstance(part, Constant | None) for part in (mean, variance, weight, bias)):
        raise Unsupported("its statistics are not constant")
    scale = derived(_norm_scale, mean.shape, variance, weight, eps)
    shift = derived(_norm_shift, mean.shape, mean, scale, bias)
    return apply("batch_norm", x.shape, x=x, scale=scale, shift=shift)


def _norm_scale(variance: Array, weight: Array | None, eps: float) -> Any:
    return (1 if weight is None else weight) / np.sqrt(variance.astype(float) + eps)


def _norm_shift(mean: Array, scale: Array, bias: Array | None) -> Any:
    return (0 if bias is None else bias) - mean.astype(float) * scale


def concat(parts: Sequence[Node], axis: int) -> Node:
    shape, axis = list(parts[0].shape), axis % parts[0].ndim
    shape[axis] = sum(part.shape[axis] for part in parts)
    if any(part.dtype == bool for part in parts):
        raise Unsupported("an operand is bool")
    operands = {str(place): part for place, part in enumerate(parts)}
    return parts[0] if len(parts) == 1 else Node("concat", tuple(shape), operands, {"axis": axis})


def permute(x: Node, axes: Sequence[int]) -> Node:
    axes = tuple(axis % x.ndim for axis in axes)
    if x.kind == "permute":
        x, axes = x.operands["x"], tuple(x.options["axes"][axis] for axis in axes)
    if axes == tuple(range(x.ndim)):
        return x
    return _view("permute", x, tuple(x.shape[axis] for axis in axes), np.transpose, axes=axes)


def move_axis(x: Node, source: int, target: int) -> Node:
    axes = list(range(x.ndim))
    axes.insert(target % x.ndim, axes.pop(source))
    return permute(x, axes)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    shape = tuple(shape)
    if math.prod(shape) != math.prod(x.shape) or len(shape) > _MAX_AXES:
        raise Unsupported(f"it cannot take the shape {shape}")
    x = x.operands["x"] if x.kind == "reshape" else x
    return x if shape == x.shape else _view("reshape", x, shape, np.reshape, to=shape)


def with_rank(x: Node, ndim: int) -> Node:
    return reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def narrow(x: Node, axis: int, kept: range) -> Node:
    """Return some of the indices of an axis."""
    axis %= x.ndim
    if not kept:
        raise Unsupported("a result is empty")
    shape = (*x.shape[:axis], len(kept), *x.shape[axis + 1 :])
    return x if shape == x.shape else _view("narrow", x, shape, np.take, kept=kept, axis=axis)


def select(x: Node, axis: int, index: int) -> Node:
    axis %= x.ndim
    index %= x.shape[axis]
    return reshape(narrow(x, axis, range(index, index + 1)), x.shape[:axis] + x.shape[axis + 1 :])


def expand(x: Node, shape: Sequence[int]) -> Node:
    x, shape = with_rank(x, len(shape)), tuple(shape)
    return x if shape == x.shape else _view("expand", x, shape, np.broadcast_to, to=shape)


def _view(kind: str, x: Node, shape: Shape, function: Callable[..., Array], **options: Any) -> Node:
    if not isinstance(x, Constant):
        return Node(kind, shape, {"x": x}, options, x.dtype)
    constant = derived(function, shape, x, *options.values())
    constant.number = x.number
    return constant


swap_last = partial(move_axis, source=-1, target=-2)
