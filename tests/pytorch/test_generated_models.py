"""Random `forward` methods, full of shared values and in-place writes, against PyTorch's run."""

import os
import random

import pytest

torch = pytest.importorskip("torch")

import resnets  # noqa: E402
from heurcache.torch import accelerate  # noqa: E402
from torch_models import left_to_pytorch  # noqa: E402

MODELS = int(os.environ.get("HEURCACHE_TEST_PROBLEMS", 12))
SEED = int(os.environ.get("HEURCACHE_TEST_SEED", 0))

STATEMENTS = [
    *3 * ["{c} = self.a({a})", "{c} = self.bn(self.b({a}))", "{c} = {a} + {b}"],
    *2 * ["{a} += {b}; {c} = {a}", "{c} = {a}.relu_()"],
    "{c} = self.bn({a})",
    "{c} = self.act({a})",
    "{c} = {a}.sigmoid()",
    "{c} = {a}.add({b}, alpha=2)",
    "{c} = {a}.mul_(0.5)",
    "{c} = {a}.mean((2, 3), keepdim=True) * {b}",
    "{c} = {a}.reshape(-1).view({a}.shape)",
    "{a}.flatten(1).relu_(); {c} = {a}",
    "{c} = self.same({a})",
    "{c} = self.pool({a})",
    "{c} = torch.cat([{a}, {b}], 1)[:, 8:24]",
    "{c} = torch.cat(({a} + 1).chunk(2, 1)[::-1], 1)",
    "{c} = {a}.permute(0, 2, 3, 1).softmax(-1).permute(0, 3, 1, 2)",
    "{c} = {a}.unflatten(1, (2, 8)).transpose(1, 2).reshape({a}.shape)",
    "{c} = {a}.contiguous()",
    "{c} = {a}.clone()",
    "{c} = {a}.sin()",
    "{a}[:, :3] = 1; {c} = {a}",
]


def generate(rng):
    names, lines = ["x"], ["def forward(self, x):"]
    for place in range(rng.randint(2, 9)):
        a, b = (rng.choice(names[-rng.choice((1, 2, 9)) :]) for _ in range(2))
        names.append(f"v{place}")
        lines.append(rng.choice(STATEMENTS).format(a=a, b=b, c=names[-1]))
    return "\n    ".join([*lines, f"return {names[-1]}, {rng.choice(names)}"])


def test_generated_models_are_fused_and_keep_their_values_strides_and_aliases():
    torch.manual_seed(SEED)
    rng, nn = random.Random(SEED), torch.nn
    for _ in range(MODELS):
        source, methods = generate(rng), {"torch": torch}
        exec(source, methods)
        model = type("Model", (nn.Module,), {"forward": methods["forward"]})()
        model.a, model.b = nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 16, 1)
        model.bn, model.act = nn.BatchNorm2d(16), nn.Hardswish(inplace=True)
        model.same, model.pool = nn.Identity(), nn.MaxPool2d(3, 1, 1)
        resnets.with_statistics(model)
        x = torch.randn(2, 16, 4, 5)
        fast = accelerate(model)
        with torch.no_grad():
            expected = (*model(given := x.clone()), given)
            result = (*fast(given := x.clone()), given)
        torch.testing.assert_close(
            result, expected, rtol=1e-3, atol=1e-3, check_stride=True, msg=source
        )
        assert (result[0] is result[1]) == (expected[0] is expected[1]), source

        assert not left_to_pytorch(fast, x, among={"conv2d", "batch_norm", "max_pool2d"}), source
