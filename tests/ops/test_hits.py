"""A hit on tensors or quantised operands runs no Python code, and refuses what a miss does."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import heurcache as hc
from heurcache import Quantized, QuantType

torch = pytest.importorskip("torch")


def hit(call):
    """Return the result of a second call, having checked that it entered no Python code of ours."""
    call()
    package, entered = os.path.dirname(hc.__file__), []

    def profile(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            entered.append(frame.f_code.co_qualname)

    sys.setprofile(profile)
    try:
        result = call()
    finally:
        sys.setprofile(None)
    assert entered == []
    return result


def integers(*shape, dtype=torch.float32):
    return torch.randint(-5, 6, shape, generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("with_out", [False, True])
@pytest.mark.parametrize("operator", ["matmul", "conv2d", "conv_bias", "layer"])
def test_tensors_enter_no_python_code(operator, with_out):
    x, w, bias = integers(1, 8, 6, 6), integers(8, 1, 3, 3), integers(8)
    z, a, b = integers(1, 8, 4, 4), integers(4, 3), integers(3, 5)
    sums = torch.nn.functional.conv2d(x, w, bias, groups=8)
    layer = hc.Conv2d(w, bias, groups=8)
    call, expected = {
        "matmul": (lambda: hc.matmul(a, b, out=out), a @ b),
        "conv2d": (lambda: hc.conv2d(x, w, bias, groups=8, out=out), sums),
        "conv_bias": (lambda: hc.conv_bias(x, w, bias, groups=8, z=z, out=out), sums + z),
        "layer": (lambda: layer(x, z, out), sums + z),
    }[operator]
    out = torch.empty_like(expected) if with_out else None
    found = hit(call)
    assert type(found) is torch.Tensor
    assert (found is out) == with_out
    assert torch.equal(found, expected)


def test_a_parameter_without_gradients_enters_no_python_code_and_poses_a_tensors_problem():
    a = integers(4, 4)
    weights = torch.nn.Parameter(a.clone())
    hc.matmul(a, a)
    misses = hc.matmul.cache_info().misses
    with torch.no_grad():
        found = hit(lambda: hc.matmul(a, weights))
    assert torch.equal(found, a @ a)
    assert not found.requires_grad
    assert hc.matmul.cache_info().misses == misses


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("requantised", [False, True])
@pytest.mark.parametrize("operator", ["matmul", "conv2d", "conv_bias", "layer"])
def test_quantised_operands_enter_no_python_code_though_their_scales_change(
    operator, requantised, kind
):
    shapes = [(8, 16), (16, 16)] if operator == "matmul" else [(1, 16, 6, 6), (16, 16, 3, 3)]
    x, w = (kind(integers(*shape, dtype=torch.int8).numpy()) for shape in shapes)
    w = Quantized(w, QuantType("int8", np.linspace(0.5, 1, 16)))
    inputs = [Quantized(x, QuantType("int8", scale, 1)) for scale in (0.5, 0.25)]
    options = {"out_dtype": QuantType("int8", 2.0, 3)} if requantised else {}
    if operator == "layer":
        function, rest, keywords = hc.Conv2d(w, **options), (), {}
    else:
        function, rest, keywords = getattr(hc, operator), (w,), options
    remaining = iter(inputs)
    found = hit(lambda: function(next(remaining), *rest, **keywords))
    reference = hc.matmul if operator == "matmul" else hc.conv_bias
    expected = reference.using("reference")(inputs[1], w, **options)
    assert (type(found), type(found.values)) == (Quantized, type(x))
    assert found.qtype == expected.qtype
    assert_array_equal(found.values, expected.values)
    assert_array_equal(found.dequantize(), expected.dequantize())


def test_a_hit_refuses_wrong_scales_and_axes():
    values = np.ones((4, 4), np.int8)
    a, per_channel = Quantized(values, QuantType("int8", 0.5)), QuantType("int8", [1.0, 2, 3, 4])
    b = Quantized(values, per_channel, axis=1)
    out = hc.matmul(a, b)
    assert hit(lambda: hc.matmul(a, b, out=out)) is out
    with pytest.raises(ValueError, match="b's axis"):
        hc.matmul(a, Quantized(values, per_channel, axis=0))
    with pytest.raises(ValueError, match="out's scale"):
        hc.matmul(a, b, out=Quantized(out.values, QuantType("int32", [1.0, 2, 3, 4])))


def under_make_fx(**options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return lambda f, a: make_fx(f, **options)(a)


def with_a_tangent(f, a):
    with torch.autograd.forward_ad.dual_level():
        f(torch.autograd.forward_ad.make_dual(a, a))


def under_a_fake_mode(f, a):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        f(a)


def under_a_functional_mode(f, a):
    with torch._subclasses.functional_tensor.FunctionalTensorMode():
        f(a)


REFUSED = {
    "requires_grad": (lambda f, a: f(a.clone().requires_grad_()), "gradient"),
    "Parameter": (lambda f, a: f(torch.nn.Parameter(a)), "gradient"),
    "sparse": (lambda f, a: f(a.to_sparse()), "sparse"),
    "nested": (lambda f, a: f(torch.nested.nested_tensor(list(a))), "nested"),
    "quantised": (lambda f, a: f(torch.quantize_per_tensor(a, 1, 0, torch.qint8)), "quantised"),
    "meta": (lambda f, a: f(a.to("meta")), "meta"),
    "no memory": (lambda f, a: f(torch._efficientzerotensor(4, 4)), "no memory"),
    "subclass": (lambda f, a: f(torch.masked.masked_tensor(a, a > 0)), "plain tensor"),
    "vmap": (lambda f, a: torch.vmap(f)(a[None]), "vmap"),
    "jit": (lambda f, a: torch.jit.trace(f, a), "torch.jit.trace"),
    "tangent": (with_a_tangent, "tangent"),
    "make_fx": (under_make_fx(), "make_fx"),
    "make_fx before dispatch": (under_make_fx(pre_dispatch=True), "make_fx"),
    "fake mode": (under_a_fake_mode, "constant"),
    "functional mode": (under_a_functional_mode, "constant"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", REFUSED)
def test_a_hit_refuses_tensors_whose_meaning_would_be_lost(case):
    a, (attempt, message) = integers(4, 4), REFUSED[case]
    hit(lambda: hc.matmul(a, a))
    with pytest.raises(hc.Error, match=message):
        attempt(lambda x: hc.matmul(x, a), a)


def test_a_mode_that_only_observes_lets_misses_and_hits_run():
    from torch.utils.flop_counter import FlopCounterMode

    a, out = integers(4, 4), torch.empty(4, 4)
    with FlopCounterMode(display=False):
        found = [hc.matmul(a, a), hc.matmul(a, a), hc.matmul(a, a, out=out)]
        with pytest.raises(hc.Error, match="make_fx"):
            under_make_fx()(lambda x: hc.matmul(x, a), a)
    assert all(torch.equal(each, a @ a) for each in found)


def test_a_hit_resolves_lazy_views_and_refuses_them_as_out():
    a = integers(4, 4)
    c = torch.complex(a, a.T)
    for plain, lazy in (a, a._neg_view()), (c, c.conj()):
        hc.matmul(plain, plain, out=hc.matmul(plain, plain))
        assert torch.equal(hc.matmul(lazy, plain), lazy @ plain)
        with pytest.raises(ValueError, match="lazily"):
            hc.matmul(plain, plain, out=lazy)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", ["bfloat16", "complex32"])
def test_a_result_keeps_a_type_that_numpy_lacks(name):
    if not hasattr(pytest.importorskip("ml_dtypes"), name):
        pytest.skip(f"this ml_dtypes has no {name}")
    a, dtype = integers(4, 4), getattr(torch, name)
    for _ in "miss", "hit":
        found = hc.matmul(a.to(dtype), a.to(dtype))
        assert found.dtype == dtype
        assert found.tolist() == (a @ a).tolist()


def test_a_default_device_does_not_move_the_result():
    a = integers(4, 4)
    hc.matmul(a, a)
    with torch.device("meta"):
        found = hc.matmul(a, a)
    assert torch.equal(found, a @ a)


@pytest.mark.parametrize("algorithm", ["tiny", "blas", "reference"])
def test_a_hit_minds_the_version_the_overlap_and_the_flags_of_out(algorithm):
    matmul, a, out = hc.matmul.using(algorithm), integers(4, 4), torch.empty(4, 4)
    matmul(a, a, out=out)
    for target in out, a:
        expected, version = a @ a, target._version
        assert matmul(a, a, out=target) is target
        assert torch.equal(target, expected)
        assert target._version == version + 1
    array = np.empty((4, 4), np.float32)
    matmul(a, a, out=array)
    array.flags.writeable = False
    with pytest.raises(ValueError, match="writeable"):
        matmul(a, a, out=array)
    with torch.inference_mode():
        assert torch.equal(matmul(a, a, out=torch.empty(4, 4)), a @ a)


def test_tensors_work_without_the_exchange_api():
    code = """if True:
        import torch, heurcache as hc
        torch.Tensor.__dlpack_c_exchange_api__ = None
        a, out = torch.arange(16.0).view(4, 4), torch.empty(4, 4)
        for count in 1, 2:
            assert torch.equal(hc.matmul(a, a), a @ a)
            assert torch.equal(hc.matmul(a, a, out=out), a @ a) and out._version == count
    """
    environment = {**os.environ, "HEURCACHE_MODE": "heuristic"}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment, timeout=120)
