"""An accelerated model follows changes to its modules and weights, and survives being copied."""

import copy
import io
import pickle

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn.utils import parametrizations, prune  # noqa: E402

from heurcache.torch import accelerate  # noqa: E402
from torch_models import assert_same, block, checked, conv, image, left_to_pytorch, model_of  # noqa: E402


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


def test_weights_may_be_cut_short_or_swapped():
    model, x = nn.Linear(4, 6), torch.randn(2, 4)
    fast = checked(model, x)
    for parameter in (*model.parameters(), *fast.parameters()):
        parameter.data = parameter.data[:3]
    assert_same(model, fast, x)
    for module in (model, fast):
        torch.utils.swap_tensors(module.bias, nn.Parameter(torch.ones(3), requires_grad=False))
    assert_same(model, fast, x)


def grow_storage(weight):
    weight.untyped_storage().resize_(weight.nbytes * 2)


@pytest.mark.parametrize(
    "grow", [lambda w: w.resize_(9, 4), lambda w: w.resize_as_(torch.empty(9, 4)), grow_storage]
)
def test_a_weight_may_grow_and_then_be_written(grow):
    model, x = nn.Linear(4, 6, bias=False).requires_grad_(False), torch.randn(2, 4)
    fast = checked(model, x)
    for module in (model, fast):
        grow(module.weight)
    for value in 1, 2:
        for module in (model, fast):
            module.weight.data.fill_(value)
        assert_same(model, fast, x)


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("history", torch.ones(1))

    def forward(self, x):
        y = (x * self.history[:1]).relu()
        self.history.resize_(len(self.history) + 50).fill_(2)
        return y


@torch.no_grad()
def test_a_model_may_grow_its_own_buffer():
    fast = accelerate(Growing())
    assert [fast(torch.ones(2)).tolist() for _ in range(2)] == [[1, 1], [2, 2]]


@pytest.mark.parametrize("name", ["resize_", "resize_as_"])
def test_resizing_is_still_pytorchs_own_method(name):
    checked(nn.Linear(4, 6), torch.randn(2, 4))
    method = getattr(torch.Tensor, name)
    assert method is getattr(torch._C.TensorBase, name)
    assert pickle.loads(pickle.dumps(method)) is method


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
