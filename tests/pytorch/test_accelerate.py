"""Each model is compared with PyTorch's own run of it: values, strides and side effects."""

import copy
import inspect
import io
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import heurcache as hc

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.nn.utils import parametrizations, prune  # noqa: E402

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


def helper(y, x):
    return F.relu(y + x, inplace=True)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: torch.relu(m.bn(m.a(x))),
        lambda m, x: F.hardswish(x + m.bn(m.a(x))),
        lambda m, x: torch.add(m.a(x), m.b(x)).sigmoid(),
        lambda m, x: m.a(x).add_(x).relu_(),
        lambda m, x: m.a(x).relu() + m.b(x),
        lambda m, x: m.b(x) + m.a(x).relu(),
        lambda m, x: helper(m.a(x), x),
        lambda m, x: m.bn(m.a(m.bn(m.b(m.a(x).relu())))),
        lambda m, x, mask=None: m.a(x).relu() if mask is None else x,
        lambda m, x: m.bn(m.a(x)).view(x.size(0), -1),
        lambda m, x: {"maps": [m.a(x).relu(), x], "count": 2},
    ],
)
def test_these_are_folded(forward):
    assert left_to_pytorch(checked(model_of(forward)), image()) == set()


def used_twice(m, x):
    y = m.a(x)
    return m.bn(y).relu() + y, y + y


def adds_into_its_input(m, x):
    alias = x
    x += m.a(x)
    return alias.relu()


def adds_into_a_kept_value(m, x):
    kept = y = m.a(x)
    y += m.b(x)
    return kept, y


def changes_the_input_before_the_add(m, x):
    y = m.a(x)
    x.mul_(2)
    return y + x


def changes_the_input_with_an_activation(m, x):
    return m.a(x) + F.relu(x, inplace=True)


def activates_without_using_the_result(m, x):
    y = m.a(x)
    y.relu_()
    return y


def writes_through_a_view(m, x):
    y = m.a(x)
    y.flatten(1).mul_(2)
    return m.b(y)


def writes_through_a_flat_alias(m, x):
    y = m.a(x)
    y.flatten(1).relu_()
    return m.b(y)


def writes_to_a_slice(m, x):
    y = m.a(x)
    y[:, 0] = 0
    return y.relu()


def counts_on_a_copy(m, x):
    rows = more = x.size(2)
    more += 1
    return m.a(x) * rows + more


def catches(m, x):
    try:
        return m.a(x).view(5, -1)
    except RuntimeError:
        return m.b(x)


def autocasts(m, x):
    with torch.autocast("cpu"):
        return m.a(x).relu()


@pytest.mark.parametrize(
    "forward",
    [
        used_twice,
        adds_into_its_input,
        adds_into_a_kept_value,
        changes_the_input_before_the_add,
        changes_the_input_with_an_activation,
        activates_without_using_the_result,
        writes_through_a_view,
        writes_through_a_flat_alias,
        writes_to_a_slice,
        counts_on_a_copy,
        catches,
        autocasts,
        lambda m, x: m.bn(m.a(x).relu()),
        lambda m, x: m.bn(m.a(x) + x),
        lambda m, x: m.a(x).relu() + x,
        lambda m, x: m.a(x) + x + m.b(x),
        lambda m, x: torch.add(m.a(x), x, alpha=2).relu(),
        lambda m, x: x.add(m.a(x), alpha=-1),
        lambda m, x: torch.add(m.a(x), x, out=x),
        lambda m, x: (m.a(x) + 1).relu() + (2 - m.b(x)),
        lambda m, x: (x.size(1) + m.a(x)).relu(),
        lambda m, x: (x[:1, :, :1] + m.a(x)).relu(),
        lambda m, x: (x + m.a(x[:1])).relu(),
        lambda m, x: (x.double() + m.a(x)).relu(),
        lambda m, x: (x[:1].expand(2, -1, -1, -1) + m.a(x)).relu(),
        lambda m, x: m.a(x) + torch.randn(7),
        lambda m, x: m.a(x) * m.b.bias[0],
        lambda m, x: m.a(x) if isinstance(x, torch.Tensor) else x,
        lambda m, x: m.a(x) if torch.is_tensor(x) else x,
        lambda m, x: m.a(x) if x.dtype is torch.float32 else x,
        lambda m, x: m.a(x) if x.grad is None else x,
        lambda m, x: m.a(x) if x.sum() > 0 else m.b(x),
        lambda m, x: m.a(input=x).relu(),
        lambda m, x: torch.relu(input=m.a(x)),
        lambda m, x: F.max_pool2d(m.b(m.a(x)), 2).view(2, -1),
        lambda m, x: torch.cat([m.a(x), m.b(x)], 1).view(-1),
        lambda m, x: m.b(x[:, :, :1, :1] * m.a(x)).view(-1),
        lambda m, x: F.interpolate(m.b(F.adaptive_avg_pool2d(m.a(x), 1)), 3).view(-1),
        lambda m, x: m.a(x).as_strided((5,), (3,)),
        lambda m, x: (
            m.b(m.a(x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)))
            .permute(0, 2, 3, 1)
            .view(-1)
        ),
    ],
)
def test_these_keep_their_meaning(forward):
    checked(model_of(forward))


def test_side_effects_happen_on_every_call():
    def forward(m, x):
        m.seen.append(m.a(x))
        return m.seen[-1].relu()

    assert len(checked(model_of(forward, seen=[])).seen) == 2


def test_a_child_may_return_none():
    def forward(m, x):
        extra = m.child(x)
        return m.a(x) if extra is None else m.b(x)

    checked(model_of(forward, child=model_of(lambda m, x: x if x.sum() > 1e9 else None)))


def test_what_a_child_leaves_on_itself_is_read_afresh():
    def remember(m, x):
        m.total = float(x.sum())
        return x

    child = model_of(remember, total=0.0)
    checked(model_of(lambda m, x: m.a(m.child(x)) * m.child.total, child=child))


def test_a_child_may_add_to_its_parents_list():
    def child(m, maps):
        maps.append(m.a(maps[0]) if maps[0].sum() > 0 else m.b(maps[0]))

    def parent(m, x):
        maps = [x]
        m.child(maps)
        return torch.cat(maps)

    checked(model_of(parent, child=model_of(child)))


def test_other_arguments_than_tensors_take_the_original_path():
    model = model_of(lambda m, x, skip=None: m.a(x) if skip is None else m.a(x) + skip)
    fast = checked(model, image(), image())
    assert_same(model, fast, image(), None)
    assert_same(model, fast, image(), skip=image())


def test_the_children_of_an_untraceable_parent_are_fused():
    model = model_of(lambda m, x: m.a(m.child(x)) if x.sum() < 1e9 else x, child=block())
    assert left_to_pytorch(checked(model), image()) == set()


def test_fusing_goes_on_round_an_untraceable_child():
    child = model_of(lambda m, x: m.a(x).view(-1).view(x.shape) if x.sum() < 1e9 else x)
    model = model_of(lambda m, x: m.bn(m.b(m.child(m.a(x).relu()))), child=child)
    assert left_to_pytorch(checked(model), image()) == set()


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


def test_statistics_changed_after_the_convolution_count():
    def forward(self, x):
        y = self.a(x)
        self.bn.running_mean.add_(1)
        return self.bn(y)

    checked(model_of(forward))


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


class Doubled(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


class Shifted(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x) + 1


CHANGES = {
    "subclass": lambda m: setattr(m, "conv1", Doubled(4, 4, 1)),
    "norm subclass": lambda m: setattr(m, "bn1", Shifted(4).eval()),
    "hook": lambda m: m.conv1.register_forward_hook(lambda _, x, y: y.view(-1).view(y.shape) + 1),
    "pre-hook": lambda m: m.bn2.register_forward_pre_hook(lambda _, x: 2 * x[0]),
    "block hook": lambda m: m.register_forward_hook(lambda _, x, y: -y),
    "forward": lambda m: setattr(m.act, "forward", torch.tanh),
    "parametrisation": lambda m: parametrizations.weight_norm(m.conv1),
    "pruning": lambda m: prune.l1_unstructured(m.conv2, "weight", 0.5),
    "norm pruning": lambda m: prune.l1_unstructured(m.bn2, "weight", 0.5),
    "shortcut": lambda m: setattr(m, "downsample", conv()),
    "shared": lambda m: setattr(m, "conv2", m.conv1),
    "loading": lambda m: m.load_state_dict(block().state_dict()),
    "assigning": lambda m: m.load_state_dict(block().state_dict(), assign=True),
    "new data": lambda m: setattr(m.conv1.weight, "data", torch.randn(4, 4, 3, 3)),
    "option": lambda m: setattr(m.bn1, "eps", 1.0),
    "training": lambda m: m.train(),
    "more training": lambda m: (m.train()(image()), m.eval()),
}


@pytest.mark.parametrize("before", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_counts_before_or_after_accelerating(change, before):
    model = nn.Sequential(block()).eval()
    changed = [model] if before else [model, checked(model)]
    for module in changed:
        torch.manual_seed(2)
        CHANGES[change](module[0])
    assert_same(model, accelerate(model) if before else changed[1], image())


def test_an_attribute_may_change_before_every_call():
    model = model_of(lambda m, x: m.a(x) * m.gain, gain=1)
    fast = accelerate(model)
    for model.gain in range(12):
        fast.gain = model.gain
        assert_same(model, fast, image())


def test_a_global_hook_sees_every_module():
    fast, seen = checked(block()), []
    with nn.modules.module.register_module_forward_hook(lambda m, x, y: seen.append(m)):
        fast(image())
    assert set(seen) == set(fast.modules())


def test_float64_stays_pytorchs():
    model = block()
    fast = checked(model)
    assert_same(model.double(), fast.double(), image().double())


def test_bfloat16_convolutions_are_ours():
    model, x = block().to(memory_format=torch.channels_last), image().bfloat16()
    fast = checked(model)
    assert_same(model.bfloat16(), fast.bfloat16(), x)
    assert not left_to_pytorch(fast, x, among={"conv2d"})


@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_signals_and_linear_layers_are_ours(autocast):
    model = nn.Sequential(
        nn.Conv1d(3, 4, 3, 2, 1), nn.Linear(5, 6), nn.Flatten(0), nn.Linear(48, 2)
    )
    x = torch.randn(2, 9, 3).mT
    model, x = (model, x) if autocast else (model.bfloat16(), x.bfloat16())
    with torch.autocast("cpu", enabled=autocast):
        assert not left_to_pytorch(checked(model, x), x, among={"conv1d", "linear"})


def test_a_fused_encoder_layer_keeps_its_type_under_autocast():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    with torch.autocast("cpu"):
        checked(nn.Sequential(layer, nn.LayerNorm(8)).eval(), torch.randn(2, 5, 8))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_an_encoder_keeps_its_zeros_at_padded_positions():
    model = model_of(lambda m, x, padding: m.encoder(x, src_key_padding_mask=padding).mean(1))
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model.encoder = nn.TransformerEncoder(layer, 1).eval()
    checked(model, torch.randn(2, 5, 8), torch.arange(5) > torch.tensor([[2], [4]]))


def test_weights_may_be_cut_short_or_swapped():
    model, x = nn.Linear(4, 6), torch.randn(2, 4)
    fast = checked(model, x)
    for parameter in (*model.parameters(), *fast.parameters()):
        parameter.data = parameter.data[:3]
    assert_same(model, fast, x)
    for module in (model, fast):
        torch.utils.swap_tensors(module.bias, nn.Parameter(torch.ones(3), requires_grad=False))
    assert_same(model, fast, x)


def test_autocast_may_come_and_go():
    model, x = block(), image()
    fast = checked(model)
    with torch.autocast("cpu"):
        assert_same(model, fast, x)
        assert left_to_pytorch(model, x, among={"conv2d"})
        assert not left_to_pytorch(fast, x, among={"conv2d"})
    assert_same(model, fast, x)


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


def test_a_child_that_counts_its_calls_leaves_its_parent_fused():
    def count(m, x):
        m.calls += 1
        return x

    fast = accelerate(model_of(lambda m, x: m.a(m.child(x)).relu(), child=model_of(count, calls=0)))
    with torch.no_grad():
        for _ in range(3):
            fast(image())
    assert not any(left_to_pytorch(fast, image()) for _ in range(6))
    assert fast.child.calls == 15


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), saved_and_loaded, accelerate]
)
def test_a_copy_is_independent_and_still_fused(clone):
    model = nn.Sequential(block(), conv())
    fast = checked(model.eval())
    fast[1](image())
    twin = clone(fast)
    for parameter in fast.parameters():
        parameter.zero_()
    assert_same(model, twin, image())
    assert left_to_pytorch(twin, image()) == set()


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
