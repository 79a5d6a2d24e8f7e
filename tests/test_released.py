"""What users stored with release 0.1.0 (commit b50f0f2) loads and computes in every later version.

That release wrote the files in `fixtures/release_0_1` by running `write.py` there, on Python 3.11
with PyTorch 2.13. `program.py` and `networks.py` are the user's code that they refer to. Nothing in
that folder may be edited or written again.
"""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import heurcache as hc

FOLDER = Path(__file__).parent / "fixtures" / "release_0_1"
LAYERS = ["layer", "layer-nhwc", "layer-quantised", "layer-subclass"]
OPERATORS = ["conv2d", "conv_bias", "matmul", "operator", "method"]
PINNED = [f"pinned-{name}" for name in ("conv2d", "conv_bias", "matmul", "layer", "operator")]


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def assert_right(result, right):
    values = np.asarray(result.values if isinstance(result, hc.Quantized) else result)
    assert values.shape == right.shape
    np.testing.assert_allclose(values, right, rtol=0, atol=1e-5 * np.abs(right).max())


@pytest.mark.parametrize("name", LAYERS + OPERATORS + PINNED)
def test_a_pickled_callable_computes_and_pickles_again(name):
    function, arguments, right, _ = load(f"call-{name}")
    assert_right(function(*arguments), right)
    assert_right(pickle.loads(pickle.dumps(function))(*arguments), right)


@pytest.mark.parametrize("name", LAYERS + PINNED)
def test_a_pickled_callable_keeps_its_options_and_its_pin(name):
    function, _, _, shown = load(f"call-{name}")
    assert repr(function) == shown


@pytest.mark.parametrize("name", ["conv2d", "conv_bias", "matmul"])
def test_a_pickled_operator_is_the_public_one(name):
    assert load(f"call-{name}")[0] is getattr(hc, name)


@pytest.mark.parametrize(
    ("module", "name", "expected"),
    [
        ("settings", "configure", hc.configure),
        ("settings", "settings", hc.settings),
        ("registry", "Registry", type(hc.registry)),
    ],
)
def test_a_pickle_finds_a_public_object_in_its_released_module(module, name, expected):
    assert pickle.loads(f"cheurcache.{module}\n{name}\n.".encode()) is expected
    assert not inspect.ismodule(getattr(hc, module))


def test_pickled_quantised_types_and_arrays_keep_their_meaning():
    assert load("qtype") == hc.QuantType("uint8", 0.5, 3)
    assert load("qtype-per-channel") == hc.QuantType("int8", [0.5, 2], [1, -1])
    array = load("quantized")
    assert type(array) is hc.Quantized
    assert array.dequantize().tolist() == [[1, 2], [-4, 2]]


def test_pickled_specs_and_keys_equal_new_ones():
    spec = hc.TensorSpec((2, 3), np.float16, (2, 4), alignment=8, kind="torch.Tensor")
    assert load("spec") == spec and hash(load("spec")) == hash(spec)
    a, b = (hc.Quantized(np.ones(s, "i1"), hc.QuantType("int8", 0.1)) for s in ((2, 3), (3, 4)))
    assert hc.matmul.problem(load("spec-quantised"), b) == hc.matmul.problem(a, b)
    assert load("kernel-key") == hc.KernelKey("cpu", "channels_last", np.float32)


def test_a_pickled_report_keeps_its_candidates_and_children():
    report, shown = load("report")
    (child,) = report.children
    assert type(report) is type(child) is hc.Report
    assert report.path.startswith(f"default/{child.chosen}") and child.seconds > 0
    assert repr(report) == shown


def test_pickled_counts_and_errors_keep_their_types():
    info = load("cache-info")
    assert type(info) is type(hc.matmul.cache_info())
    assert (info.hits, info.misses, info.tunings, info.size) == (2, 1, 0, 1)
    error = load("error")
    assert type(error) is hc.PlanError and str(error) == "not in the plan"


@pytest.mark.parametrize("when", ["new", "used"])
@pytest.mark.parametrize("name", ["classifier", "branching", "conv"])
def test_a_saved_accelerated_model_computes_on_heurcache(name, when, tmp_path):
    torch = pytest.importorskip("torch")
    model, x, right = torch.load(FOLDER / f"model-{name}-{when}.pt", weights_only=False)
    model(x)  # Capturing it calls the operators, on tensors without data.
    with torch.profiler.profile() as profile:
        torch.testing.assert_close(model(x), right, rtol=1e-4, atol=1e-4)
    left_to_pytorch = {event.name for event in profile.events()}
    assert left_to_pytorch and not left_to_pytorch & {"aten::convolution", "aten::batch_norm"}
    torch.save(model, tmp_path / "again.pt")
    again = torch.load(tmp_path / "again.pt", weights_only=False)
    torch.testing.assert_close(again(x), right, rtol=1e-4, atol=1e-4)
