"""The native entry for planning: what it refuses, and what it reports of the processor."""

import re
from pathlib import Path

import numpy as np
import pytest

from heurcache import _cpu

ISA = _cpu.instruction_sets()[0]
CONV = {
    "x": ("float32", (1, 1, 4, 4), (16, 16, 4, 1)),
    "w": ("float32", (1, 1, 3, 3), (9, 9, 3, 1)),
    "bias": None,
    "z": None,
    "out": ("float32", (1, 1, 2, 2), (4, 4, 2, 1)),
}


def plan_conv(operands=None, **attributes):
    tensors = list((CONV | (operands or {})).values())
    return _cpu.plan("conv", "implicit_gemm", ISA, 1, tensors, attributes)


def test_attributes_may_be_left_out_or_given_as_any_kind_of_integer():
    assert isinstance(plan_conv(), _cpu.NativeKernel)
    kernel = plan_conv(stride=np.ones(2, int), dilation=[1, 1], groups=np.int8(1), flip=True)
    assert isinstance(kernel, _cpu.NativeKernel)


@pytest.mark.parametrize(
    ("operands", "attributes", "reason"),
    [
        ({"x": ("float32", (1, 1, 4, 4), (0, 0, 2**62, 1))}, {}, "too large"),
        ({"x": ("float32", (1, 1, 4, 4), (0, 0, 2**70, 1))}, {}, "too large"),
        ({"x": ("float32", (1,) * 9, (1,) * 9)}, {}, "too large"),
        ({"x": ("float32", (0, 1, 4, 4), (16, 16, 4, 1))}, {}, "empty"),
        ({"x": None}, {}, "do not fit"),
        ({"out": ("float32", (1, 1, 3, 2), (6, 6, 2, 1))}, {}, "do not fit"),
        ({"w": ("complex64", (1, 1, 3, 3), (9, 9, 3, 1))}, {}, "float32"),
        ({"sixth": None}, {}, "number of operands"),
        ({}, {"dilation": (2**40, 1)}, "too large"),
        ({}, {"dilation": (1,) * 17}, "too large"),
        ({}, {"groups": 0}, "do not fit"),
        ({}, {"groups": 1.5}, "'groups' must hold integers"),
        ({}, {"stride": (1, 1, 1)}, "'stride' has the wrong length"),
        ({}, {"strides": (1, 1)}, "no attribute 'strides'"),
        ({}, {"activation": len(_cpu.ACTIVATIONS)}, "activation is unknown"),
        ({}, {"activation": -1}, "activation is unknown"),
    ],
)
def test_planning_refuses_what_a_kernel_could_not_run(operands, attributes, reason):
    assert reason in plan_conv(operands, **attributes)


def test_a_kernel_belongs_to_one_operator():
    assert "no native kernel" in _cpu.plan("matmul", "implicit_gemm", ISA, 1, [], {})


@pytest.mark.parametrize("kernel", ["few_rows", "gemv", "packed", "tiny"])
@pytest.mark.parametrize("dtype", ["bool", "int16", "int32", "uint64", "complex64", "object"])
def test_products_refuse_the_types_that_they_cannot_sum(kernel, dtype):
    assert "needs" in _cpu.plan("matmul", kernel, ISA, 1, [(dtype, (1, 1), (1, 1))] * 3, {})


@pytest.mark.parametrize("isa", _cpu.instruction_sets())
def test_max_pooling_ignores_padding_and_keeps_nan(isa):
    x = -np.arange(1, 10, dtype=np.float32).reshape(1, 1, 3, 3)
    x[0, 0, 2, 2] = np.nan
    out = np.empty((1, 1, 2, 2), np.float32)
    operands = [("float32", x.shape, (9, 9, 3, 1)), ("float32", out.shape, (4, 4, 2, 1))]
    attributes = {"window": (2, 2), "stride": (2, 2), "pad_before": (1, 1)}
    assert _cpu.plan("max_pool", "direct", isa, 1, operands, attributes)(x, out)
    np.testing.assert_array_equal(out[0, 0], [[-1, -2], [-4, np.nan]])


def test_cuda_kernels_number_the_activations_as_the_cpu_kernels_do():
    source = (Path(__file__).parents[2] / "src/kernels/cuda/work.cuh").read_text()
    _, *names = re.findall(r"k(\w+)", re.search(r"enum Activation[^}]*", source)[0])
    assert [name.lower() for name in names] == [
        name.replace("_", "") for name in _cpu.ACTIVATIONS[1 : 1 + len(names)]
    ]


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_features_are_those_that_the_operating_system_reports():
    flags = Path("/proc/cpuinfo").read_text()
    flags = flags.replace("asimddp", "dotprod").replace("amx_tile", "amx").split()
    known = {"avx_vnni", "avx512_vnni", "avx512_bf16", "dotprod", "amx"}
    assert set(_cpu.features()) == known.intersection(flags)
