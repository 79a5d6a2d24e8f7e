"""`torch.compile`, changing sizes and weights, and a network's problems in the planner."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import heurcache as hc
from heurcache.cli import main
from heurcache.dispatch.recorder import flush

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch._dynamo.utils import counters  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from heurcache.graph import layer  # noqa: E402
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
)


def classifier():
    def forward(m, x):
        y = F.max_pool2d(m.bn(m.a(x)).relu(), 2)
        return m.fc(m.b(y).view(x.shape[0], 4, -1).mean(2) / y.shape[-1])

    return model_of(forward, fc=nn.Linear(4, 3))


@pytest.mark.parametrize("dynamic", [None, True])
def test_torch_compile_finds_the_backend_by_name(dynamic):
    model = classifier()
    fast = compiled(model, dynamic=dynamic)
    assert_same(model, fast, image())
    with torch.no_grad():
        assert all(step.algorithm for step in explain(fast, image()).steps)


def test_a_compiled_model_keeps_its_gradients():
    model, x = block(), image()
    gradients = (torch.autograd.grad(m(x).sum(), m.conv1.weight) for m in (model, compiled(model)))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("whole", [True, False])
def test_a_wrong_input_does_not_slow_later_calls_or_other_models(whole):
    def forward(m, x):
        y = m.bn(x).relu()
        return y if whole or y.sum() < 1e9 else x

    model = model_of(forward)
    fast, other = accelerate(model), compiled(model)
    with pytest.raises(ValueError, match="4D"):
        fast(image(4, 6, 7))
    assert not left_to_pytorch(fast if whole else accelerate(model), image())
    assert not left_to_pytorch(other, image())


@pytest.mark.parametrize("speed_up", [accelerate, compiled])
def test_new_sizes_need_no_new_capture(speed_up):
    model = classifier()
    fast = speed_up(model)
    for shape in ((2, 4, 6, 7), (3, 4, 8, 9), (1, 4, 10, 12)):
        assert_same(model, fast, image(*shape))
    before = counters["stats"]["unique_graphs"]
    for shape in ((5, 4, 9, 6), (17, 4, 8, 8), (1, 4, 90, 100), (1, 4, 7, 20)):
        assert_same(model, fast, image(*shape))
    assert left_to_pytorch(fast, image(4, 4, 11, 5), among=None) == set()
    assert counters["stats"]["unique_graphs"] == before
    assert torch.backends.mkldnn.enabled


def step(optimiser):
    def write(model):
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimiser(model.parameters(), lr=0.5, fused=True).step()

    return write


WRITES = {
    "fused SGD": step(torch.optim.SGD),
    "fused Adam": step(torch.optim.Adam),
    "statistics": lambda m: F.batch_norm(
        image(), m.bn.running_mean, m.bn.running_var, training=True
    ),
    "data": lambda m: m.fc.weight.data[1].mul_(3),
    "numpy": lambda m: m.b.bias.detach().numpy().fill(2),
    "transposition": lambda m: m.a.weight.transpose_(2, 3),
}


@pytest.mark.parametrize("shared", [False, True])
def test_every_write_to_a_weight_counts(shared):
    model = classifier()
    fast = accelerate(model)
    twin = compiled(fast.share_memory() if shared else fast)
    for name, write in WRITES.items():
        if shared and not name.startswith("fused"):
            continue  # Shared memory cannot be watched, so only versions and optimisers count.
        assert_same(model, fast, image())
        for module in (model, fast):
            torch.manual_seed(2)
            with torch.no_grad():
                write(module)
        assert_same(model, fast, image())
        assert_same(model, twin, image())


def test_a_model_still_runs_on_heurcache_after_any_number_of_changes():
    model = nn.Sequential(conv(), nn.LeakyReLU(0.1)).eval()
    fast = checked(model)
    for change in (
        lambda m: m.to(memory_format=torch.channels_last),
        lambda m: setattr(m[0], "dilation", (2, 2)),
        lambda m: m.append(nn.Tanh()),
        lambda m: m.to(memory_format=torch.contiguous_format),
    ):
        change(model), change(fast)
        assert_same(model, fast, image())
        assert left_to_pytorch(fast, image(), among=None) == set()


def test_reading_the_weights_packs_nothing_again():
    fast = checked(classifier())
    before = set(layer._shared)
    assert all(parameter.data_ptr() for parameter in fast.parameters())
    fast(image())
    assert set(layer._shared) <= before


def test_a_result_has_pytorchs_strides_where_they_can_be_seen():
    position = nn.Parameter(torch.randn(1, 4, 6, 7))
    model = model_of(lambda m, x: (m.position + m.a(x)).view(1, -1), position=position)
    checked(model, image(1, 4, 6, 7).contiguous(memory_format=torch.channels_last))


def test_modules_that_share_a_capture_keep_their_own_weights():
    first, second, x = block(), block(), image()
    run = compiled(lambda module, x: module(x))
    for model in (first, second, first):
        assert_same(model, lambda x, model=model: run(model, x), x)


def test_a_dropped_model_frees_its_weights():
    gc.collect()
    before = len(layer._shared)
    fast = checked(classifier())
    weight = weakref.ref(fast.a.weight.untyped_storage())
    del fast
    gc.collect(), gc.collect()
    assert weight() is None and len(layer._shared) <= before


def test_a_submodule_is_captured_when_called_by_itself():
    model = nn.Sequential(block()).eval()
    fast = accelerate(model)
    assert_same(model[0], fast[0], image())
    assert left_to_pytorch(fast[0], image(), among=None) == set()


def test_a_hook_that_keeps_results_causes_no_new_capture_and_may_be_removed():
    fast, seen = checked(nn.Sequential(block(), nn.ReLU()).eval()), []
    with fast[0].conv1.register_forward_hook(lambda module, x, y: seen.append(y)):
        assert not any(left_to_pytorch(fast, image(), among={"conv2d"}) for _ in range(2))
        before = counters["stats"]["unique_graphs"]
        with torch.no_grad():
            fast(image())
        assert counters["stats"]["unique_graphs"] == before and len(seen) == 5
    assert left_to_pytorch(fast, image(), among=None) == set()


def test_a_kernel_that_declines_leaves_the_result_right():
    model, x = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Conv2d(64, 8, 1)).eval(), image(1, 64, 30, 30)
    fast = checked(model, x)
    assert explain(fast, x).steps[0].algorithm.startswith("winograd")
    x[0, 0, 9, 9] = torch.nan
    assert_same(model, fast, x)


def test_a_network_is_tuned_as_its_calls_pay_for_it_while_threads_share_it():
    model, x = nn.Sequential(nn.Conv2d(16, 16, 3), nn.ReLU()).eval(), image(1, 16, 20, 20)
    hc.configure(mode="auto", budget=0.002)
    fast, right = accelerate(model), model(x).detach()
    assert explain(fast, x).steps[0].remark != "measured"

    def call(_):
        return all(torch.allclose(fast(x), right, atol=1e-4) for _ in range(100))

    with ThreadPoolExecutor(2) as pool:
        for _ in range(500):
            assert all(pool.map(call, range(2)))
            if explain(fast, x).steps[0].remark == "measured":
                return
    pytest.fail("the layer was never measured")


def test_a_plan_of_convolutions_alone_still_serves_a_whole_model(store):
    model, x = nn.Sequential(conv(), nn.Flatten(), nn.Linear(168, 3)).eval(), image(1, 4, 6, 7)
    with hc.settings(mode="tune", budget=0.005):  # As release 0.1 posed it.
        first = hc.Conv2d(model[0].weight, model[0].bias, (1, 1), (1, 1), (1, 1))
        first(x.numpy(), None, x.numpy().copy())
    hc.cache_clear()
    with hc.settings(mode="frozen", on_miss="error"):
        fast = checked(model, x)
        with pytest.raises(hc.PlanError, match="conv_bias"):
            fast(image())


def test_a_networks_problems_are_recorded_tuned_and_frozen(tmp_path):
    model, x = classifier(), image()
    workload, plan = str(tmp_path / "workload.json"), str(tmp_path / "plan.json")
    fast = checked(model, x)
    with hc.settings(record=workload, budget=0.005):
        assert_same(model, fast, x)
    flush()
    assert main(["tune", workload, "-o", plan]) == 0
    with hc.settings(mode="frozen", plan=plan, on_miss="error"):
        assert_same(model, fast, x)
        with pytest.raises(hc.PlanError):
            fast(x.contiguous(memory_format=torch.channels_last))
