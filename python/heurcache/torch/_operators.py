"""PyTorch's functions as nodes, by their names in `torch`, `torch.nn.functional` and `operator`.

Each takes the result's shape and then PyTorch's arguments, with nodes for the tensors. The call is
one that PyTorch accepts. It stays PyTorch's if its arguments do not fit the signature here, or if
the function raises `Unsupported`. An in-place form needs no entry of its own.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..graph import build
from ..graph.nodes import Constant, Node, Shape, Unsupported
from . import _attention


def _per_axis(value: Any, count: int = 2) -> Any:
    if isinstance(value, str):
        return value
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * count if len(values) == 1 else values


def _on_images(kind: str, shape: Shape, rank: int, x: Node, /, **arguments: Any) -> Node:
    """Apply an operator that needs a batch to an input that may have none."""
    whole = (1,) * (rank + 2 - len(shape)) + shape
    x = build.with_rank(x, rank + 2)
    return build.reshape(build.apply(kind, whole, x=x, **arguments), shape)


def _conv(
    rank: int,
    shape: Shape,
    /,
    input: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Node:
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    options = {name: _per_axis(value, rank) for name, value in geometry.items()}
    kind = f"conv{rank}d"
    return _on_images(kind, shape, rank, input, w=weight, bias=bias, **options, groups=groups)


def _conv_transpose(
    rank: int,
    shape: Shape,
    /,
    input: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Node:
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    geometry["output_padding"] = output_padding
    options = {name: _per_axis(value, rank) for name, value in geometry.items()}
    kind = f"conv_transpose{rank}d"
    return _on_images(kind, shape, rank, input, w=weight, bias=bias, **options, groups=groups)


def _linear(shape: Shape, /, input: Node, weight: Node, bias: Node | None = None) -> Node:
    return build.linear(input, weight, bias)


def _matmul(shape: Shape, /, input: Node, other: Node) -> Node:
    if isinstance(other, Constant) and other.ndim == 2:
        return build.linear(input, build.swap_last(other))
    if min(input.ndim, other.ndim) < 2:
        raise Unsupported("an operand is a vector")
    return build.apply("matmul", shape, a=input, b=other)


def _addmm(shape: Shape, /, input: Node, mat1: Node, mat2: Node) -> Node:
    return build.arithmetic("add", _matmul(shape, mat1, mat2), input)


def _batch_norm(
    shape: Shape,
    /,
    input: Node,
    running_mean: Node,
    running_var: Node,
    weight: Node | None = None,
    bias: Node | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node:
    if training:
        raise Unsupported("it uses the batch's statistics")
    return build.normalise(input, running_mean, running_var, weight, bias, eps)


def _layer_norm(
    shape: Shape,
    /,
    input: Node,
    normalized_shape: Any,
    weight: Node | None = None,
    bias: Node | None = None,
    eps: float = 1e-5,
) -> Node:
    axes = _per_axis(normalized_shape, 1)
    length = math.prod(axes)
    weight, bias = (part and build.reshape(part, (length,)) for part in (weight, bias))
    x = build.reshape(input, (*shape[: -len(axes)], length))
    result = build.apply("layer_norm", x.shape, x=x, weight=weight, bias=bias, eps=eps)
    return build.reshape(result, shape)


def _group_norm(
    shape: Shape,
    /,
    input: Node,
    num_groups: int,
    weight: Node | None = None,
    bias: Node | None = None,
    eps: float = 1e-5,
) -> Node:
    x = build.reshape(input, (*shape[:2], math.prod(shape[2:]))) if len(shape) > 4 else input
    arguments = {"groups": num_groups, "weight": weight, "bias": bias, "eps": eps}
    return build.reshape(build.apply("group_norm", x.shape, x=x, **arguments), shape)


def _instance_norm(
    shape: Shape,
    /,
    input: Node,
    running_mean: Node | None = None,
    running_var: Node | None = None,
    weight: Node | None = None,
    bias: Node | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node:
    if running_mean or running_var or not use_input_stats:
        raise Unsupported("it has running statistics")
    return _group_norm(shape, input, shape[1], weight, bias, eps)


def _softmax(
    shape: Shape, /, input: Node, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None
) -> Node:
    if dim is None:
        raise Unsupported("it names no axis")
    return build.apply("softmax", shape, x=input, axis=dim % len(shape))


def _max_pool(
    shape: Shape,
    /,
    input: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Node:
    if return_indices:
        raise Unsupported("it returns indices")
    geometry = {"window": kernel_size, "stride": stride or kernel_size, "padding": padding}
    options = {name: _per_axis(v) for name, v in (geometry | {"dilation": dilation}).items()}
    return _on_images("max_pool2d", shape, 2, input, **options, ceil_mode=bool(ceil_mode))


def _avg_pool(
    shape: Shape,
    /,
    input: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node:
    if divisor_override is not None and divisor_override < 1:
        raise Unsupported("its divisor is not positive")
    geometry = {"window": kernel_size, "stride": stride or kernel_size, "padding": padding}
    options = {name: _per_axis(value) for name, value in geometry.items()}
    options |= {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
    return _on_images("avg_pool2d", shape, 2, input, **options, divisor=divisor_override)


def _adaptive_pool(
    kind: str, shape: Shape, /, input: Node, output_size: Any, return_indices: bool = False
) -> Node:
    if return_indices:
        raise Unsupported("it returns indices")
    return _on_images(kind, shape, 2, input, size=shape[-2:])


def _in_one_row(
    pool: Callable[..., Node], shape: Shape, /, input: Node, *args: Any, **kwargs: Any
) -> Node:
    """A 1-D pooling is a 2-D one, whose sizes and strides are 1 in the other axis."""
    whole = (*shape[:-1], 1, shape[-1])
    x = build.reshape(input, (*input.shape[:-1], 1, input.shape[-1]))
    arguments = inspect.signature(pool).bind(whole, x, *args, **kwargs)
    for name, other in {"kernel_size": 1, "stride": 1, "padding": 0, "dilation": 1}.items():
        if value := arguments.arguments.get(name):
            arguments.arguments[name] = other, *_per_axis(value, 1)
    return build.reshape(pool(*arguments.args), shape)


def _reduce(
    kind: str, shape: Shape, /, input: Node, dim: Any = None, keepdim: bool = False
) -> Node:
    if dim is None or not (reduced := sorted(axis % input.ndim for axis in _per_axis(dim, 1))):
        raise Unsupported("it names no axis")
    return build.reshape(build.reduce(kind, input, reduced), shape)


def _interpolate(
    shape: Shape,
    /,
    input: Node,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Node:
    if len(shape) != 4 or antialias or mode not in ("nearest", "nearest-exact", "bilinear"):
        raise Unsupported("heurcache resizes only images, by nearest and bilinear sampling")
    scales = None if recompute_scale_factor else scale_factor and _per_axis(scale_factor)
    for old, new, scale in zip(input.shape[2:], shape[2:], scales or (), strict=False):
        if new in (old, 2 * old) and scale != new // old:
            raise Unsupported("some of PyTorch's kernels round this scale, and some do not")
    options = {"size": shape[2:], "mode": mode, "align_corners": bool(align_corners)}
    return build.apply("resize", shape, x=input, **options, scales=scales)


def _pad(
    shape: Shape, /, input: Node, pad: Sequence[int], mode: str = "constant", value: Any = None
) -> Node:
    if min(pad, default=-1) < 0 or isinstance(value, Node):
        raise Unsupported("it crops")
    pairs = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * (len(shape) - len(pad) // 2)]
    options = {"widths": tuple(pairs[::-1]), "mode": mode, "value": float(value or 0)}
    return build.apply("pad", shape, x=input, **options) if any(pad) else input


def _concat(shape: Shape, /, tensors: Sequence[Node], dim: int = 0) -> Node:
    return build.concat(tensors, dim)


def _stack(shape: Shape, /, tensors: Sequence[Node], dim: int = 0) -> Node:
    one = list(shape)
    one[dim] = 1
    return build.concat([build.reshape(x, one) for x in tensors], dim)


def _roll(shape: Shape, /, input: Node, shifts: Any, dims: Any = ()) -> Node:
    if not (axes := _per_axis(dims, 1)):
        raise Unsupported("it names no axis")
    for shift, axis in zip(_per_axis(shifts, 1), axes, strict=True):
        cut, indices = -shift % shape[axis], range(shape[axis])
        parts = [build.narrow(input, axis, kept) for kept in (indices[cut:], indices[:cut]) if kept]
        input = build.concat(parts, axis)
    return input


def _channel_shuffle(shape: Shape, /, input: Node, groups: int) -> Node:
    x = build.reshape(input, (shape[0], groups, shape[1] // groups, *shape[2:]))
    return build.reshape(build.move_axis(x, 1, 2), shape)


def _pixel_shuffle(shape: Shape, /, input: Node, upscale_factor: int) -> Node:
    *batch, _, height, width = input.shape
    parts = math.prod(batch), shape[-3], upscale_factor, upscale_factor, height, width
    return build.reshape(build.permute(build.reshape(input, parts), (0, 1, 4, 2, 5, 3)), shape)


def _arithmetic(operation: str, shape: Shape, /, input: Any, other: Any) -> Node:
    return build.arithmetic(operation, input, other)


def _sum(operation: str, shape: Shape, /, input: Any, other: Any, *, alpha: Any = 1) -> Node:
    other = other if alpha == 1 else build.arithmetic("multiply", other, alpha)
    return build.arithmetic(operation, input, other)


def _add_product(shape: Shape, /, input: Node, tensor1: Node, tensor2: Node) -> Node:
    return build.arithmetic("add", build.arithmetic("multiply", tensor1, tensor2), input)


def _power(shape: Shape, /, input: Any, exponent: Any = 2) -> Node:
    if exponent not in (2, 3):
        raise Unsupported("heurcache takes only squares and cubes")
    square = build.arithmetic("multiply", input, input)
    return square if exponent == 2 else build.arithmetic("multiply", square, input)


def _activation(name: str, shape: Shape, /, input: Node, inplace: bool = False) -> Node:
    return build.activate(input, name)


def _gelu(shape: Shape, /, input: Node, approximate: str = "none") -> Node:
    return build.activate(input, "gelu_tanh" if approximate == "tanh" else "gelu")


def _leaky_relu(
    shape: Shape, /, input: Node, negative_slope: float = 0.01, inplace: bool = False
) -> Node:
    if not abs(negative_slope) < 1e38:
        raise Unsupported("its slope is not finite")
    return build.activate(input, ("leaky_relu", float(negative_slope)))


def _prelu(shape: Shape, /, input: Node, weight: Node) -> Node:
    slopes = build.reshape(weight, (math.prod(weight.shape), *[1] * (len(shape) - 2)))
    below = build.arithmetic("multiply", build.arithmetic("minimum", input, 0), slopes)
    return build.arithmetic("add", below, build.activate(input, "relu"))


def _clamp(shape: Shape, /, input: Node, min: Any = None, max: Any = None) -> Node:
    if min == 0 and max in (None, 6):
        return build.activate(input, "relu" if max is None else "relu6")
    x = input if min is None else build.arithmetic("maximum", input, min)
    return x if max is None else build.arithmetic("minimum", x, max)


def _hardtanh(
    shape: Shape, /, input: Node, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Node:
    return _clamp(shape, input, min_val, max_val)


def _dropout(
    shape: Shape, /, input: Node, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Node:
    if training and p:
        raise Unsupported("it is random in training mode")
    return input


DROPOUTS = frozenset({"dropout", "dropout1d", "dropout2d", "dropout3d"})
_ACTIVATIONS = {"hardswish": "hswish", "hardsigmoid": "hsigmoid"} | {
    name: name for name in ("relu", "relu6", "sigmoid", "silu", "tanh")
}

SPELLINGS: dict[str, Callable[..., Any]] = {
    **{f"conv{rank}d": partial(_conv, rank) for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": partial(_conv_transpose, rank) for rank in (1, 2, 3)},
    "linear": _linear,
    **dict.fromkeys(("matmul", "mm", "bmm"), _matmul),
    "addmm": _addmm,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "softmax": _softmax,
    "max_pool2d": _max_pool,
    "avg_pool2d": _avg_pool,
    **{k: partial(_adaptive_pool, k) for k in ("adaptive_avg_pool2d", "adaptive_max_pool2d")},
    "max_pool1d": partial(_in_one_row, _max_pool),
    "avg_pool1d": partial(_in_one_row, _avg_pool),
    "adaptive_avg_pool1d": partial(_in_one_row, partial(_adaptive_pool, "adaptive_avg_pool2d")),
    "mean": partial(_reduce, "adaptive_avg_pool2d"),
    "amax": partial(_reduce, "adaptive_max_pool2d"),
    "interpolate": _interpolate,
    "pad": _pad,
    **dict.fromkeys(("cat", "concat", "concatenate"), _concat),
    "stack": _stack,
    "roll": _roll,
    "channel_shuffle": _channel_shuffle,
    "pixel_shuffle": _pixel_shuffle,
    "clone": lambda shape, /, input, *, memory_format=None: input,
    "add": partial(_sum, "add"),
    **dict.fromkeys(("sub", "subtract"), partial(_sum, "subtract")),
    **dict.fromkeys(("mul", "multiply"), partial(_arithmetic, "multiply")),
    **dict.fromkeys(("div", "divide", "truediv", "true_divide"), partial(_arithmetic, "divide")),
    **{name: partial(_arithmetic, name) for name in ("maximum", "minimum")},
    "addcmul": _add_product,
    "neg": partial(_arithmetic, "multiply", other=-1),
    **dict.fromkeys(("pow", "square"), _power),
    **{name: partial(_activation, ours) for name, ours in _ACTIVATIONS.items()},
    "gelu": _gelu,
    "leaky_relu": _leaky_relu,
    "prelu": _prelu,
    **dict.fromkeys(("clamp", "clip"), _clamp),
    "hardtanh": _hardtanh,
    **dict.fromkeys(DROPOUTS, _dropout),
    **_attention.SPELLINGS,
}

# Calls whose operands may differ in type without autocast. The norms need a bfloat16 input for it.
PROMOTING = frozenset(
    {
        *("add", "sub", "subtract", "mul", "multiply", "div", "divide", "truediv", "true_divide"),
        *("maximum", "minimum", "addcmul", "cat", "concat", "concatenate", "stack"),
    }
)

IN_PLACE = {f"i{name}": name for name in ("add", "sub", "mul", "truediv", "pow")}

# PyTorch's kernels for these give contiguous results, or channels-last images. A capture says that
# they keep any memory order.
MAKES_CONTIGUOUS = frozenset({"batch_norm", "max_pool1d", "avg_pool1d", "adaptive_avg_pool1d"})

# Calls that stay PyTorch's, take any memory order, and show it only in their result's. A network
# need not change its order for them.
ORDER_BLIND = frozenset(
    {
        *("abs", "celu", "cos", "elu", "erf", "exp", "hardshrink", "log", "log_softmax", "mish"),
        *("rsqrt", "selu", "sin", "softplus", "softsign", "sqrt", "threshold", "normalize"),
        *("batch_norm", "local_response_norm", "pow", "sum", "var", "std", "norm"),
        *("add", "mul", "sub", "truediv", *IN_PLACE, *_ACTIVATIONS),
    }
)
