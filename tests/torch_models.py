"""Small PyTorch models, and comparisons with PyTorch's run: values, strides and side effects."""

import copy

import torch
from torch import nn

import resnets
from heurcache.torch import accelerate

FOLDED = {"conv2d", "batch_norm", "add", "add_", "relu", "relu_", "sigmoid", "hardswish"}


def conv(**options):
    return nn.Conv2d(4, 4, 3, **{"padding": 1, **options})


def image(*shape):
    return torch.randn(shape or (2, 4, 6, 7))


def block():
    return resnets.with_statistics(resnets.Basic(4, 4, 1))


def model_of(forward, **members):
    """Return a module with this `forward`, convolutions `a` and `b`, and a batch norm `bn`."""
    model = type("Model", (nn.Module,), {"forward": forward})()
    for name, value in {"a": conv(), "b": conv(), "bn": nn.BatchNorm2d(4), **members}.items():
        setattr(model, name, value)
    return resnets.with_statistics(model)


def left_to_pytorch(model, *args, among=FOLDED):
    """Return which of some operations PyTorch runs in a warm call; for None, of all."""
    with torch.no_grad():
        model(*copy.deepcopy(args))
        with torch.autograd.profiler.profile() as profile:
            model(*args)
    events = (event.name for event in profile.function_events)
    names = {name.removeprefix("aten::") for name in events if name.startswith("aten::")}
    return names & among if among else names - {"resolve_neg", "lift_fresh"}


def assert_same(model, fast, *args, **kwargs):
    results = []
    for module in (model, fast):
        given = copy.deepcopy(args)
        torch.manual_seed(1)
        with torch.no_grad():
            results.append((module(*given, **kwargs), [x for x in given if torch.is_tensor(x)]))
    expected, result = results
    # Sums in another order may round to the next bfloat16.
    within = 2e-2 if getattr(expected[0], "dtype", None) == torch.bfloat16 else 1e-4
    torch.testing.assert_close(result, expected, rtol=within, atol=within, equal_nan=True)
    assert type(result[0]) is type(expected[0])
    if torch.is_tensor(expected[0]):
        assert strides(result[0]) == strides(expected[0])


def strides(x):
    return [step for length, step in zip(x.shape, x.stride(), strict=True) if length > 1] * all(
        x.shape
    )


def compiled(model, **options):
    """Dynamo would remember, for the model's whole class, what earlier tests made it do."""
    torch.compiler.reset()
    return torch.compile(model, backend="heurcache", **options)


def checked(model, *args):
    fast = accelerate(model)
    for _ in range(2):
        assert_same(model, fast, *args or (image(),))
    return fast
