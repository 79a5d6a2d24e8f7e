"""Models in bfloat16 and under autocast, with float32 products and with narrow ones."""

import copy

import pytest

import heurcache as hc

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import architectures  # noqa: E402
import resnets  # noqa: E402
from heurcache.backends.cpu import costs  # noqa: E402
from heurcache.torch import accelerate, explain  # noqa: E402
from torch_models import (  # noqa: E402
    assert_same,
    block,
    checked,
    compiled,
    conv,
    image,
    left_to_pytorch,
    model_of,
    strides,
)


@pytest.fixture(params=[False, True], ids=["wide", "narrow"])
def narrow(request, monkeypatch):
    """Whether the processor is taken to gain by bfloat16 products. Any processor can run them."""
    monkeypatch.setattr(costs, "multiplies_bfloat16_faster", lambda isa: request.param)
    return request.param


def error(result, exact):
    return float((result.double() - exact).norm() / exact.norm())


def compared(model, x, autocast):
    """Return the steps, having checked that the result is no further from float64's than is
    PyTorch's, give or take one rounding."""
    model, x = (model, x) if autocast else (model.bfloat16(), x.bfloat16())
    with torch.no_grad():
        exact, fast = copy.deepcopy(model).double()(x.double()), accelerate(model)
        with torch.autocast("cpu", enabled=autocast):
            expected, result, steps = model(x), fast(x), explain(fast, x).steps
    assert (result.dtype, strides(result)) == (expected.dtype, strides(expected))
    assert error(result, exact) <= error(expected, exact) + 2**-8
    assert all(step.algorithm and "Python" not in step.remark for step in steps)
    return [step.operation for step in steps]


def ranks():
    return nn.Sequential(
        *(nn.Conv3d(3, 4, 3, padding=1), nn.BatchNorm3d(4), nn.ConvTranspose3d(4, 4, 2), nn.ReLU()),
        *(nn.Flatten(1, 2), nn.ConvTranspose2d(12, 32, 2, 2), nn.GroupNorm(2, 32), nn.Flatten(2)),
        *(nn.Conv1d(32, 32, 3, 2), nn.GELU(), nn.ConvTranspose1d(32, 2, 3)),
    )


MODELS = {
    "residual": (lambda: nn.Sequential(*[resnets.Basic(32, 32, 1) for _ in "ab"]), (2, 32, 6, 5)),
    "convnext": (lambda: architectures.convnext_tiny(shrink=3)[:3], (1, 3, 16, 16)),
    "vit": (lambda: architectures.VisionTransformer(shrink=6, side=32), (1, 3, 32, 32)),
    "ranks": (ranks, (1, 3, 2, 3, 4)),
}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_runs_whole_and_as_exactly_as_in_pytorch(name, autocast, narrow):
    make, shape = MODELS[name]
    operations = compared(resnets.with_statistics(make()), image(*shape), autocast)
    assert any("bfloat16" in operation for operation in operations) == narrow


def test_a_norm_is_folded_unless_that_would_round_the_weights_again(narrow):
    model = nn.Sequential(nn.Conv2d(32, 32, 1), nn.BatchNorm2d(32), nn.ReLU())
    operations = compared(resnets.with_statistics(model), image(1, 32, 3, 3), autocast=False)
    wide = ["convert", "conv2d 32×32×1×1, relu", "convert"]
    assert operations == (["conv2d 32×32×1×1 bfloat16", "batch_norm, relu"] if narrow else wide)


@pytest.mark.parametrize("narrow", [False], indirect=True)
def test_few_rows_read_many_weights_as_bfloat16_on_any_processor(narrow, monkeypatch):
    monkeypatch.setattr(costs, "CORE_CACHE", 1024)
    model = nn.Sequential(nn.Linear(40, 70), nn.GELU())
    assert compared(model, torch.randn(2, 40), autocast=False) == ["linear 70×40 bfloat16, gelu"]
    assert "linear 70×40, gelu" in compared(model, torch.randn(9, 40), autocast=False)
    fast, x = accelerate(model), torch.randn(9, 40).bfloat16()
    fast(x[:2])
    with hc.settings(batch_invariant=True):
        assert torch.equal(fast(x[:2]), fast(x)[:2])
        assert not any("bfloat16" in step.operation for step in explain(fast, x[:2]).steps)


def test_a_float32_sum_is_not_rounded_with_the_product_before_it(narrow):
    model = model_of(lambda m, x, large: m.a(x) + large, a=nn.Linear(32, 32))
    x, large = torch.randn(3, 32), torch.full((3, 32), 1001.0)
    with torch.autocast("cpu"), torch.no_grad():
        torch.testing.assert_close(accelerate(model)(x, large), model(x, large), rtol=0, atol=0.05)


def test_a_cast_that_is_spelt_out_rounds():
    def forward(m, x):
        return x - x.bfloat16().float(), (x.to(torch.bfloat16) * 3).type_as(x), x.bfloat16().mT

    model, x = model_of(forward), image()
    x[0, 0, 0, :3] = torch.tensor([torch.nan, -torch.inf, 3.4e38])
    fast = accelerate(model)
    torch.testing.assert_close(fast(x), model(x), rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert not left_to_pytorch(fast, x, among={"sub", "mul", "_to_copy"})


@pytest.mark.parametrize("make", [conv, lambda: nn.Linear(7, 2), lambda: nn.LayerNorm(7)])
def test_types_that_pytorch_will_not_mix_get_its_error(make):
    model = make().bfloat16()
    with pytest.raises(RuntimeError) as expected:
        model(image())
    with pytest.raises(RuntimeError) as raised:
        accelerate(model)(image())
    assert str(raised.value) == str(expected.value)


def test_the_compile_back_end_takes_them_too():
    model, x = block().bfloat16(), image().bfloat16()
    fast = compiled(model)
    assert_same(model, fast, x)
    assert not left_to_pytorch(fast, x)


def test_a_fused_encoder_layer_keeps_its_type_under_autocast():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    with torch.autocast("cpu"):
        checked(nn.Sequential(layer, nn.LayerNorm(8)).eval(), torch.randn(2, 5, 8))


def test_autocast_may_come_and_go():
    model, x = block(), image()
    fast = checked(model)
    with torch.autocast("cpu"):
        assert_same(model, fast, x)
        assert left_to_pytorch(model, x, among={"conv2d"})
        assert not left_to_pytorch(fast, x, among={"conv2d"})
    assert_same(model, fast, x)
