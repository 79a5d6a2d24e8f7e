"""Random `forward` methods, full of shared values and in-place writes, against PyTorch's run."""

import collections
import os
import random

import pytest

import heurcache as hc

torch = pytest.importorskip("torch")

import resnets  # noqa: E402
from heurcache.torch import accelerate  # noqa: E402

MODELS = int(os.environ.get("HEURCACHE_TEST_PROBLEMS", 60))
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
    "{c} = {a}.view(-1).view({a}.shape)",
    "{a}.flatten(1).relu_(); {c} = {a}",
    "{c} = self.same({a})",
    "{c} = self.pool({a})",
]


def generate(rng):
    names, lines = ["x"], ["def forward(self, x):"]
    for place in range(rng.randint(2, 9)):
        a, b = (rng.choice(names[-rng.choice((1, 2, 9)) :]) for _ in range(2))
        names.append(f"v{place}")
        lines.append(rng.choice(STATEMENTS).format(a=a, b=b, c=names[-1]))
    return "\n    ".join([*lines, f"return {names[-1]}, {rng.choice(names)}"])


class Calls(torch.overrides.TorchFunctionMode):
    """Counts the functions that PyTorch runs."""

    def __init__(self):
        self.counts = collections.Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.counts[function.__name__] += 1
        return function(*args, **kwargs or {})


def test_generated_models_are_fused_and_keep_their_values_strides_and_aliases():
    hc.configure(mode="heuristic", threads=1)
    torch.manual_seed(SEED)
    rng, nn = random.Random(SEED), torch.nn
    folded = 0
    for _ in range(MODELS):
        source, methods = generate(rng), {}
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

        with torch.no_grad(), Calls() as calls:
            fast(x)
        foldable = source.count("self.bn(self.b(")
        assert calls.counts["conv2d"] == 0, source
        assert calls.counts["batch_norm"] <= source.count("self.bn(") - foldable, source
        folded += foldable
    assert folded
