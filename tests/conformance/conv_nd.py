"""1-D, 3-D and transposed convolutions: generated problems and their oracles."""

import inspect
from functools import partial

import numpy as np

import heurcache as hc
from heurcache import _core
from heurcache.dispatch.dispatcher import Dispatcher
from heurcache.opkit import runner
from heurcache.opkit.host import Weights

from . import oracle
from .cases import TYPES, Case, centred, result_type
from .conv import correlate


def scatter(x, w, stride, padding, output_padding, dilation, groups):
    """Each tap adds a copy of the input, spread out by the stride, to the uncut result."""
    (batch, channels, *size), (_, filters, *kernel) = x.shape, w.shape
    x = x.reshape(batch, groups, channels // groups, *size)
    w = w.reshape(groups, channels // groups, filters, *kernel)
    spread = (np.array(size) - 1) * stride + 1
    whole = spread + (np.array(kernel) - 1) * dilation + output_padding
    out = np.zeros((batch, groups, filters, *whole), np.result_type(x, w))
    with np.errstate(invalid="ignore"):
        for tap in np.ndindex(*kernel):
            start = np.multiply(tap, dilation)
            places = map(slice, start, start + spread, stride)
            out[..., *places] += np.einsum("ngc...,gcf->ngf...", x, w[..., *tap])
    kept = map(slice, padding, whole - padding)
    return out.reshape(batch, groups * filters, *whole)[..., *kept]


def _geometry(draw, rank):
    """Return channels, filters, groups, kernel, stride, dilation and the input's size."""
    pick, size = draw.pick, draw.size

    def each(most):
        return tuple(size(most) for _ in range(rank))

    family = pick(["layer", "first", "depthwise", "narrow groups", "any"], [5, 1, 2, 1, 4])
    lengths, one = tuple(n + 1 for n in each({1: 400, 2: 24, 3: 9}[rank])), (1,) * rank
    widest, most = ({1: 150, 2: 72, 3: 40}[rank], {1: 21, 2: 6, 3: 4}[rank])
    stride = pick([one, (2,) * rank])
    if family == "layer":
        kernel = pick([(3,) * rank, (4,) * rank, each(most)], [2, 1, 2])
        return size(widest), size(widest), 1, kernel, stride, one, lengths
    if family == "first":
        return size(3), size(widest), 1, each(most), each(5), one, lengths
    if family == "depthwise":
        groups = size(40)
        filters = groups * pick([1, 2], [5, 1])
        return groups, filters, groups, each(most), pick([one, stride]), one, lengths
    if family == "narrow groups":
        groups, depth = 2 * size(8), pick([2, 4])
        return groups * depth, groups * depth, groups, each(3), stride, one, lengths
    groups = size(3)
    return groups * size(20), groups * size(20), groups, each(most), each(4), each(4), lengths


def _windows(draw, lengths, kernel, stride, dilation, groups):
    """Return the arguments of an ordinary convolution, its oracle, and a large enough size."""
    reach = (np.array(kernel) - 1) * dilation + 1
    totals = np.maximum((-(-np.array(lengths) // stride) - 1) * stride + reach - lengths, 0)
    halves = (reach // 2).tolist()
    uneven = tuple(tuple(draw.random.integers(0, r + 2, 2).tolist()) for r in reach)
    spelling, padding = draw.pick(
        [
            (draw.pick([0, "valid"]), [(0, 0)] * len(kernel)),
            ("same", [(total // 2, total - total // 2) for total in totals]),
            (tuple(halves), [(half, half) for half in halves]),
            (uneven, uneven),
        ]
    )
    steps = {"stride": stride, "dilation": dilation, "groups": groups}
    lengths = np.maximum(lengths, reach - np.sum(padding, 1))
    return {**steps, "padding": spelling}, partial(correlate, **steps, padding=padding), lengths


def _transposed_windows(draw, lengths, kernel, stride, dilation, groups):
    lengths = -(-np.array(lengths) // np.minimum(stride, 2))
    extra = draw.random.integers(np.maximum(stride, dilation)) * draw.chance(0.5)
    reach = (np.array(kernel) - 1) * dilation + 1
    whole = (lengths - 1) * stride + reach + extra
    padding = draw.random.integers(np.minimum(reach + 2, (whole + 1) // 2)) * draw.chance(0.8)
    steps = {"stride": stride, "dilation": dilation, "groups": groups}
    steps |= {"padding": tuple(padding.tolist()), "output_padding": tuple(extra.tolist())}
    return steps, partial(scatter, **steps), lengths


def _convolution(name, rank, draw):
    transposed = "transpose" in name
    channels, filters, groups, kernel, stride, dilation, lengths = _geometry(draw, rank)
    windows = _transposed_windows if transposed else _windows
    steps, operation, lengths = windows(draw, lengths, kernel, stride, dilation, groups)
    batch = draw.pick([1, 2, 3, 5], [6, 2, 1, 1])
    leading = (channels, filters // groups) if transposed else (filters, channels // groups)
    scales = None if transposed and groups > 1 and leading != (groups, 1) else filters
    (x, w), (x_type, w_type) = draw.factors(
        (batch, channels, *lengths), (*leading, *kernel), scales
    )
    terms, ones = channels // groups * np.prod(kernel), (1,) * rank

    promoted = np.dtype(TYPES[draw.kind][2])
    activations = {"f": 3, "V": 3, "c": 1}.get(promoted.kind, 3 if x_type else 2)
    activation = draw.pick([None, "relu", draw.pick(oracle.CURVES)][:activations])
    if activation in (None, "relu"):
        draw.spoil(x)
    bias = None
    if draw.chance(0.7):
        bias = draw.values((filters, *ones), "i2" if x_type else promoted).astype(promoted)
    if x_type:
        along = (1, -1) if transposed and groups == 1 else (-1, 1)
        sums = operation(centred(x, x_type), centred(w, w_type, (*along, *ones)))
        sums = (sums if bias is None else sums + bias).astype("i4")
        scale = np.reshape(x_type.scale * w_type.scale, (-1, *ones))
        expected = oracle.quantised(sums, scale, None, activation, None)
    else:
        addends = [] if bias is None else [bias]
        expected = oracle.plain(operation, x, w, addends, activation, terms, promoted, promoted)

    order = [0, *range(2, rank + 2), 1] if draw.chance(0.35) else None
    w = draw.store(w, order if draw.chance(0.5) else None, w_type)
    if batch == 1 and draw.chance(0.3):
        expected.direct = np.broadcast_to(expected.direct, expected.values.shape)[0]
        x, expected.values, order = x[0], expected.values[0], order and [*range(1, rank + 1), 0]
    sum_type = result_type(None, x_type, w_type)
    arguments = {
        "x": draw.store(x, order, x_type),
        "w": w,
        "bias": None if bias is None else draw.store(bias.ravel(), None, sum_type),
        **steps,
        "activation": activation,
        "out": draw.out(expected, order, sum_type),
    }
    return Case(arguments, expected, partial(_as_layer, name) if draw.chance(0.3) else None)


class Layer(Dispatcher):
    """Calls an operator with packed weights, as a network does."""

    def __init__(self, operator, w, bias, **options):
        signature = inspect.signature(lambda x, out=None: None)
        modes = dict.fromkeys(signature.parameters, _core.OPERAND)
        super().__init__(operator._definition, signature, modes, parent=operator)
        self._weights = Weights(w=w, bias=bias)
        self._template = operator.problem(hc.TensorSpec(()), w, bias, **options)

    def _problem(self, key):
        x, out = key.values()
        return self._template.with_values(x=x, out=out, packed=True)

    def _runner(self, plan):
        return runner.build("layer", plan, {"x": 0, "out": 1}, self._weights)


def _as_layer(name, arguments):
    passed = {key: arguments.pop(key) for key in ("x", "out")}
    return Layer(getattr(hc, name), **arguments), passed


conv1d = partial(_convolution, "conv1d", 1)
conv3d = partial(_convolution, "conv3d", 3)
conv_transpose1d = partial(_convolution, "conv_transpose1d", 1)
conv_transpose2d = partial(_convolution, "conv_transpose2d", 2)
conv_transpose3d = partial(_convolution, "conv_transpose3d", 3)
