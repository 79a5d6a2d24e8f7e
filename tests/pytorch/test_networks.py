"""Whole networks, and each spelling of the operators in them."""

import math

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

import architectures  # noqa: E402
import resnets  # noqa: E402
from heurcache.torch import accelerate, explain  # noqa: E402
from torch_models import checked, image, left_to_pytorch, model_of  # noqa: E402

NETWORKS = {
    "resnet": lambda: nn.Sequential(*list(resnets.ResNet(18, width=8).children())[:6]),
    "mobilenet_v3": lambda: architectures.mobilenet_v3(shrink=12),
    "efficientnet": lambda: architectures.efficientnet_b0(shrink=4)[:3],
    "convnext": lambda: architectures.convnext_tiny(shrink=3)[:6],
    "densenet": lambda: architectures.densenet121(shrink=6)[:6],
    "vit": lambda: architectures.VisionTransformer(shrink=6, side=64),
}


def operations(model, *args):
    return [step.operation for step in explain(checked(model, *args), *args).steps]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_runs_whole_and_without_python(name):
    x = image(2, 3, 64, 64)
    fast = checked(architectures.calibrate(NETWORKS[name](), x), x)
    assert left_to_pytorch(fast, x, among=None) == set()
    steps = explain(fast, x).steps
    assert sum(step.operation == "copy" for step in steps) <= 1


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def heads(x):
    return x, x.sigmoid(), x * 2


SPELLINGS = {
    "activations": lambda m, x: [
        *(f(x) for f in (F.relu6, F.silu, F.gelu, F.hardsigmoid, torch.tanh, F.leaky_relu)),
        *(F.gelu(x, approximate="tanh"), F.hardtanh(x), x.clamp(min=0), x.clip(max=0.5)),
        *(F.prelu(x, m.a.bias), F.leaky_relu(x * 1, 0.3, True), (x * 1).clamp_(0, 6)),
    ],
    "arithmetic": lambda m, x: [
        *(1 - x, x / 3, 2 / (x * x + 1), -x, x**2, x.pow(3), torch.maximum(x, x[:1])),
        *(x.sub(x[0, 0], alpha=2), x * m.a.bias[:, None, None], x + m.a.weight.sum()),
    ],
    "counted": lambda m, x: (torch._C._log_api_usage_once("test"), x.addcmul(x, x[0]))[1],
    "pooling": lambda m, x: [
        *(F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x[0], (2, 3), dilation=2)),
        *(F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, 2, divisor_override=3)),
        *(F.adaptive_avg_pool2d(x, (None, 3)), F.adaptive_max_pool2d(x, 2), x.amax((2, 3))),
        *(x.mean([-2, -1], keepdim=True), x.mean(1), tokens(x).mean(dim=1), x.mean((0, 3))),
    ],
    "rows": lambda m, x: [
        *(F.max_pool1d(x[0], 3, 2, 1), F.avg_pool1d(x[0, 0], 2), F.adaptive_avg_pool1d(x[0], 1)),
        *(x.roll((-2, 7), (2, 3)), torch.roll(x, 1, 1)),
    ],
    "norms": lambda m, x: [
        *(F.layer_norm(x, (6, 7)), F.layer_norm(tokens(x), [4], m.a.bias, m.b.bias, 0.1)),
        *(F.group_norm(x, 2, m.a.bias).relu(), F.instance_norm(x), m.bn(x).relu()),
        *(x.softmax(1), F.softmax(x, dim=-1), F.group_norm(x[..., None], 4)),
    ],
    "resampling": lambda m, x: [
        *(F.interpolate(x, scale_factor=1.7), F.interpolate(x, (3, 9), mode="nearest-exact")),
        F.interpolate(x, scale_factor=2, mode="bilinear"),
        F.interpolate(x, size=5, mode="bilinear", align_corners=True),
        *(F.pad(x, (1, 2), value=3), F.pad(x, (1, 1, 2, 0), "reflect"), F.pixel_shuffle(x, 2)),
    ],
    "views": lambda m, x: [
        y + 1
        for y in (
            *(
                x[1],
                x[..., None, 1:6:2],
                x[:, -1, :, 2],
                x.mT,
                x.movedim(1, -1),
                x.narrow(2, -3, 2),
            ),
            *(*x.chunk(3, 3), *x.split([1, 3], dim=1), *x.unbind(), x.select(-1, -2)),
            *(x[:1].expand(3, -1, -1, -1), x.transpose(1, 3).reshape(2, -1), x.flatten(1).t()),
        )
    ],
    "joining": lambda m, x: [
        torch.cat([y := m.a(x), x, y], 1),
        torch.cat([torch.cat([m.b(x), y], -1), y], dim=3),
        torch.stack([y, x], -2),
        F.channel_shuffle(y, 2),
    ],
    "products": lambda m, x: [
        *(x @ x.mT, torch.bmm(x[0], x[1].mT), tokens(x) @ m.a.weight[:, :, 0, 0]),
        torch.addmm(m.a.bias, tokens(x)[0], m.b.weight[:, :, 1, 1]),
        F.linear(x[None], x[0, 0]),
        F.conv2d(x, x[:, :, :3, :3]),
    ],
    "ranks": lambda m, x: [
        F.conv1d(x[0].transpose(0, 1), m.a.weight[:, :, 0], m.a.bias, 2, 1).relu(),
        F.conv3d(x[..., None], m.a.weight[..., None], padding="same"),
        m.bn(F.conv_transpose2d(x, m.a.weight, m.a.bias, 2, 1, 1)).relu(),
        m.bn(F.conv_transpose2d(x, m.a.weight[:, :2], groups=2)),
        F.conv_transpose1d(x[0, :, 0], m.a.weight[:, :, 0]),
    ],
    "attention": lambda m, x: [
        F.scaled_dot_product_attention(*heads(x), is_causal=True),
        F.scaled_dot_product_attention(*heads(x[0]), x[0, 0, :, :6], scale=0.2),
        F.scaled_dot_product_attention(*heads(x), torch.ones(6, 6, dtype=bool).tril()),
    ],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_these_calls_join_the_network(name):
    assert left_to_pytorch(checked(model_of(SPELLINGS[name])), image(), among=None) == set()


def gelu_by_formula(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


FUSIONS = {
    "conv2d 4×4×3×3, silu": lambda m, x: (y := m.a(x)) * y.sigmoid(),
    "conv2d 4×4×3×3, hswish": lambda m, x: (y := m.bn(m.a(x))) * F.relu6(y + 3) / 6,
    "conv2d 4×4×3×3, hsigmoid": lambda m, x: (m.a(x) + 3).clamp(0, 6).div(6),
    "conv2d 4×4×3×3, gelu_tanh": lambda m, x: gelu_by_formula(m.a(x)),
    "conv2d 4×4×3×3": lambda m, x: m.a(F.pad(x, (0, 1, 0, 1))) / 2 - m.b.bias.view(4, 1, 1),
    "linear 4×4, add, relu": lambda m, x: (
        x + m.a.bias.view(-1, 1, 1) * m.fc(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    ).relu(),
    "scaled_conv 4×4×3×3, add": lambda m, x: m.a(m.bn(x).relu()) + x,
    "scaled_conv 4×4×3×3": lambda m, x: m.a(x[:, :, :1, :1] * x),
    "expand_depthwise 4×4×1×1, silu": lambda m, x: F.silu(
        F.conv2d(F.conv2d(x, m.a.weight[..., :1, :1]).relu(), m.b.weight[:, :1], groups=4)
    ),
    "attention": lambda m, x: ((x * 0.5) @ x.mT / 3 + m.a.weight.flatten()[:6]).softmax(-1) @ x,
}


@pytest.mark.parametrize("name", FUSIONS)
def test_these_become_one_step(name):
    assert operations(model_of(FUSIONS[name], fc=nn.Linear(4, 4)), image()) == [name]


def test_long_attention_is_guessed_to_be_faster_in_its_kernel():
    model, x = model_of(lambda m, x: F.scaled_dot_product_attention(x, x, x)), image(1, 1, 1500, 64)
    assert explain(accelerate(model), x).steps[0].algorithm != "reference"


def test_a_growing_concatenation_is_never_copied():
    def forward(m, x):
        first = m.a(x)
        second = m.b(first)
        third = m.wide(torch.cat([first, second], 1))
        return m.wider(torch.cat([first, second, third], 1))

    model = model_of(forward, wide=nn.Conv2d(8, 4, 1), wider=nn.Conv2d(12, 4, 1))
    assert len(operations(model, image())) == 4


@pytest.mark.parametrize("batch_first", [False, True])
def test_pytorchs_attention_modules_join_the_network(batch_first):
    def forward(m, x):
        mask = None if batch_first else x[:, 0, :5]
        return m.first(m.second(x)), m.heads(x, x, x), m.heads(x, x + 1, x, attn_mask=mask)[0]

    options = {"batch_first": batch_first}
    model = model_of(
        forward,
        heads=nn.MultiheadAttention(8, 2, **options),
        first=nn.TransformerEncoderLayer(8, 2, 12, **options),
        second=nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", norm_first=True, **options),
    )
    x = image(5, 3, 8)
    with torch.no_grad():
        steps = explain(checked(model, x), x).steps
    assert {step.operation for step in steps if not step.algorithm} <= {"transpose"}


def test_an_unknown_call_stays_pytorchs_between_two_networks():
    fast = checked(model_of(lambda m, x: m.b(F.mish(m.a(x)).cumsum(1)).relu()))
    table = explain(fast, image())
    assert [(step.name, step.operation, bool(step.algorithm)) for step in table.steps] == [
        ("a", "conv2d 4×4×3×3", True),
        ("mish", "mish", False),
        ("cumsum", "cumsum", False),
        ("b", "conv2d 4×4×3×3, relu", True),
    ]
    assert all(step.seconds > 0 for step in table.steps)
    assert "heurcache has no such operator" in str(table) and "PyTorch: 2 steps" in str(table)


def test_explain_says_why_a_whole_call_stayed_pytorchs():
    fast = checked(model_of(lambda m, x: m.a(x)))
    assert explain(fast, image().requires_grad_()).steps[0].remark == "it needs a gradient"


def test_explain_refuses_a_model_that_is_not_accelerated():
    with pytest.raises(ValueError, match=r"explain: model is 'ReLU'; expected the result of"):
        explain(nn.ReLU(), image())


def test_a_softmax_of_a_wholly_masked_row_stays_nan():
    model = model_of(lambda m, x, mask: (x @ x.mT + mask).softmax(-1) @ x)
    mask = torch.full((4, 4), -math.inf).triu()
    assert "attention" in operations(model, torch.randn(2, 4, 8), mask)


def test_a_scale_that_pytorch_rounds_gives_its_pixels():
    checked(model_of(lambda m, x: F.interpolate(x, scale_factor=(1.1, 2.1))), image(1, 2, 7, 7))


def test_a_vmap_within_a_model_leaves_the_rest_on_heurcache():
    model = model_of(lambda m, x: torch.vmap(lambda row: row.mul_(2) + x[0])(x.relu()).tanh())
    assert not left_to_pytorch(checked(model), image(), among={"relu", "tanh"})


def test_open_sizes_may_be_shared_among_arguments():
    fast = accelerate(model_of(lambda m, *parts: F.scaled_dot_product_attention(*parts)))
    for batch in ((2, 3), (3,)):
        parts = [torch.randn(*batch, 5, 8) for _ in range(3)]
        assert left_to_pytorch(fast, *parts, among=None) == set()


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), nn.MaxPool1d(2)], ids=["norm", "pool"])
def test_a_layer_that_pytorch_makes_contiguous_may_be_viewed(layer):
    model = nn.Sequential(layer, nn.ReLU()).eval()
    x = torch.randn(2, 6, 4).mT
    checked(model, x)
    checked(model_of(lambda m, x: m.layers(x).view(2, -1), layers=model), x)
