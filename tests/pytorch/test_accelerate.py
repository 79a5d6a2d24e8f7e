"""What `accelerate` returns, the layers that it takes, and the modes in which it may be called."""

import copy
import inspect
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import heurcache as hc

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from heurcache.torch import accelerate  # noqa: E402
from torch_models import assert_same, block, checked, conv, image, left_to_pytorch, model_of  # noqa: E402


def test_the_original_is_unchanged_and_shares_nothing():
    model = block().train()
    before = copy.deepcopy(model.state_dict())
    fast = accelerate(model)
    assert_same(copy.deepcopy(model).eval(), fast, image())
    for tensor in fast.state_dict().values():
        tensor.zero_()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and type(model.conv1) is nn.Conv2d and model.conv1.weight.requires_grad


def test_the_copy_keeps_its_class_signature_and_parameter_names():
    model = block()
    fast = checked(model)
    assert type(fast) is type(model)
    assert inspect.signature(fast.forward) == inspect.signature(model.forward)
    assert list(fast.state_dict()) == list(model.state_dict())


def test_what_is_not_a_module_is_refused():
    with pytest.raises(TypeError, match=r"accelerate: model is 3; expected a torch\.nn\.Module"):
        accelerate(3)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": (2, 4), "padding": "same"},
        {"kernel_size": 3, "padding": "valid", "groups": 2, "bias": False},
        {"kernel_size": 3, "padding": (2, 1), "stride": (1, 2), "dilation": (2, 1), "groups": 4},
    ],
)
def test_every_option_of_a_convolution_is_taken(mode, options):
    model = nn.Conv2d(4, 8, **options, padding_mode=mode)
    fast = checked(model)
    assert_same(model, fast, image(4, 6, 7))
    assert_same(model, fast, image(0, 4, 6, 7))
    assert left_to_pytorch(fast, image()) == set()


def circular():
    return nn.Sequential(conv(padding_mode="circular"), nn.ReLU(), conv())


@pytest.mark.parametrize("make", [conv, block, circular])
def test_results_keep_pytorchs_memory_order(make):
    last = image().contiguous(memory_format=torch.channels_last)
    checked(make(), last)
    checked(make(), last[:, :, 1:5, 2:])
    checked(make().to(memory_format=torch.channels_last))


@pytest.mark.parametrize("x", [(2, 3, 6, 7), (6, 7), (4, 6, 7), (1, 4, 0, 5)])
def test_a_wrong_input_gets_pytorchs_error(x):
    with pytest.raises((RuntimeError, ValueError)) as expected:
        block()(image(*x))
    with pytest.raises(expected.type) as raised:
        accelerate(block())(image(*x))
    assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize("options", [{"affine": False}, {"track_running_stats": False}, {"eps": 1}])
def test_batch_norm_keeps_its_options(options):
    checked(model_of(lambda m, x: m.bn(m.a(x)).relu(), bn=nn.BatchNorm2d(4, **options)))


def test_a_batch_norm_left_in_training_mode_uses_the_batch():
    model = block()
    model.bn1.train()
    checked(model)


def test_float64_stays_pytorchs():
    model = block()
    fast = checked(model)
    assert_same(model.double(), fast.double(), image().double())


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_an_encoder_keeps_its_zeros_at_padded_positions():
    model = model_of(lambda m, x, padding: m.encoder(x, src_key_padding_mask=padding).mean(1))
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model.encoder = nn.TransformerEncoder(layer, 1).eval()
    checked(model, torch.randn(2, 5, 8), torch.arange(5) > torch.tensor([[2], [4]]))


def test_other_devices_stay_pytorchs():
    result = accelerate(block().to("meta"))(image().to("meta"))
    assert result.is_meta and result.shape == image().shape


def test_gradients_are_pytorchs():
    model, x = block(), image().requires_grad_()
    fast = checked(model)
    torch.testing.assert_close(*(torch.autograd.grad(m(x).sum(), x) for m in (model, fast)))
    assert not fast(x.detach()).requires_grad
    fast.requires_grad_()
    gradients = (torch.autograd.grad(m(x.detach()).sum(), m.conv1.weight) for m in (model, fast))
    torch.testing.assert_close(*gradients)


def test_it_works_in_inference_mode():
    model = block()
    with torch.inference_mode():
        fast = checked(model)
        for module in (model, fast):
            module.conv1.weight.mul_(2)
        assert_same(model, fast, image())
    assert_same(model, fast, image())


def test_pytorchs_own_transforms_see_the_convolutions():
    model, x = block(), image()
    fast = checked(model)
    with warnings.catch_warnings(action="ignore"):
        assert_same(model, torch.jit.trace(fast, image()), x)
        assert_same(model, torch.export.export(fast, (image(),)).module(), x)
    assert_same(model, lambda x: torch.vmap(fast)(x[:, None])[:, 0].contiguous(), x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_scripted_and_graph_modules_keep_their_results():
    checked(torch.jit.trace(block(), image()))
    checked(torch.fx.symbolic_trace(block()).eval())


def test_threads_may_share_a_model():
    model, images = block(), [image() for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(accelerate(model), images))
    torch.testing.assert_close(results, list(map(model, images)), rtol=1e-4, atol=1e-4)


def test_a_model_tuned_once_runs_frozen_from_the_store(store):
    model = block()
    with hc.settings(mode="tune", budget=0.01):
        checked(model)
    hc.cache_clear()
    with hc.settings(mode="frozen", on_miss="error"):
        fast = checked(model)
        with pytest.raises(hc.PlanError):
            fast(image(1, 4, 9, 9))
