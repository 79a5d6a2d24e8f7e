"""A network's operators against PyTorch's, on values that are not finite too; and their errors."""

import numpy as np
import pytest

import heurcache as hc
from heurcache.dispatch.registry import lookup

torch = pytest.importorskip("torch")
F = torch.nn.functional

_VECTOR = torch.linspace(-1, 2, 6)
_MASK = torch.arange(9)[:, None] > torch.arange(9)  # Its first query sees nothing.

# Each operator's arguments after `x`, and PyTorch's function of `x`.
CALLS = [
    ("softmax", (1,), lambda x: x.softmax(1)),
    ("layer_norm", (None, None, -1, 0.1), lambda x: F.layer_norm(x, (11,), eps=0.1)),
    ("group_norm", (3, _VECTOR, -_VECTOR), lambda x: F.group_norm(x, 3, _VECTOR, -_VECTOR)),
    ("avg_pool2d", (3, 2, 1, True), lambda x: F.avg_pool2d(x, 3, 2, 1, True)),
    ("avg_pool2d", (4, 3, 1, True, False), lambda x: F.avg_pool2d(x, 4, 3, 1, True, False)),
    (
        "avg_pool2d",
        (2, None, 0, True, True, 5),
        lambda x: F.avg_pool2d(x, 2, None, 0, True, True, 5),
    ),
    ("adaptive_avg_pool2d", ((4, 13),), lambda x: F.adaptive_avg_pool2d(x, (4, 13))),
    ("adaptive_max_pool2d", (4,), lambda x: F.adaptive_max_pool2d(x, 4)),
    ("resize", ((13, 7),), lambda x: F.interpolate(x, (13, 7))),
    (
        "resize",
        ((13, 7), "nearest-exact"),
        lambda x: F.interpolate(x, (13, 7), mode="nearest-exact"),
    ),
    ("resize", ((9, 22), "bilinear"), lambda x: F.interpolate(x, (9, 22), mode="bilinear")),
    (
        "resize",
        ((17, 6), "bilinear", True),
        lambda x: F.interpolate(x, (17, 6), mode="bilinear", align_corners=True),
    ),
    (
        "resize",
        ((15, 18), "bilinear", False, (1.7, 1.7)),
        lambda x: F.interpolate(x, None, 1.7, "bilinear"),
    ),
    ("pad", ([0, 0, (3, 0), (1, 2)], "reflect"), lambda x: F.pad(x, (1, 2, 3, 0), "reflect")),
    ("pad", ([0, 0, (3, 0), (1, 2)], "circular"), lambda x: F.pad(x, (1, 2, 3, 0), "circular")),
    ("elementwise", (torch.ones(11), None, "maximum"), lambda x: x.maximum(torch.ones(11))),
]


@pytest.mark.parametrize("algorithm", ["direct", "reference"])
@pytest.mark.parametrize("target", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("length", [1, 7, 70])
def test_elementwise_mixes_float32_with_16_bits_and_rounds_once(algorithm, target, length):
    a = torch.arange(-20.0 * length, 20 * length).reshape(length, 40).bfloat16().T
    b, c = torch.arange(40).half()[:, None], torch.arange(length) / 4
    for out in torch.empty(40, length, dtype=target), torch.empty(length, 40, dtype=target).T:
        lookup("heurcache.elementwise").using(algorithm)(a, b, c, activation="relu", out=out)
        assert torch.equal(out, (a.float() * b + c).relu().to(target))


def _input(spoiled):
    x = torch.randn(2, 6, 9, 11, generator=torch.Generator().manual_seed(0))
    if spoiled:
        x[0, 0, 1, 2], x[0, 3, 5, 7], x[1, 5, 8, 4] = np.nan, np.inf, -np.inf
    return x


def _assert_matches(name, arguments, expected, **options):
    for algorithm in ("direct", "reference"):
        found = lookup(f"heurcache.{name}").using(algorithm)(*arguments, **options)
        torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("name", "arguments", "function"), CALLS)
def test_results_are_pytorchs(name, arguments, function, order):
    x = _input(spoiled=True).contiguous(memory_format=order)
    _assert_matches(name, (x, *arguments), function(x))


@pytest.mark.parametrize(("mask", "causal"), [(None, False), (_MASK, False), (None, True)])
def test_attention_is_pytorchs(mask, causal):
    q = _input(spoiled=False)
    operands = q, q.flip(0), q.flip(3), mask
    expected = F.scaled_dot_product_attention(*operands, is_causal=causal)
    _assert_matches("attention", operands, expected, causal=causal)


def test_a_long_line_far_from_zero_is_normalised_accurately():
    x = 100 + torch.randn(1, 1, 1 << 20, generator=torch.Generator().manual_seed(0))
    expected = F.layer_norm(x.double(), x.shape[2:]).float()
    _assert_matches("layer_norm", (x,), expected)
    _assert_matches("group_norm", (x, 1), expected)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("softmax", (4,), "axis is 4.*4 axes"),
        ("layer_norm", (_VECTOR,), r"weight.shape is \(6,\).*\(11,\)"),
        ("group_norm", (4,), "groups is 4.*6 channels"),
        ("elementwise", (_VECTOR,), "b.shape.*broadcasts"),
        ("elementwise", (torch.ones(11).double(),), "b.dtype.*float32"),
        ("attention", (torch.ones(2, 6, 9, 4),) * 2, "k.shape"),
        ("linear", (torch.ones(3, 4),), "w.shape"),
        ("pad", ([(0, 1)],), "widths.*4 pairs"),
        ("resize", (3, "cubic"), "mode is 'cubic'"),
        ("avg_pool2d", (2, None, 0, False, True, 0), "divisor is 0"),
    ],
)
def test_a_bad_argument_is_named(name, arguments, message):
    with pytest.raises(hc.Error, match=message):
        lookup(f"heurcache.{name}")(_input(spoiled=False), *arguments)
