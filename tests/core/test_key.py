import enum
import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heurcache as hc
from support import ramp


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


def array(shape, dtype, transposed, offset):
    memory = np.zeros(4096, np.uint8)
    made = np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64 + offset)
    return made.T if transposed else made


arrays = st.builds(
    array,
    st.lists(st.integers(0, 2), max_size=3),
    st.sampled_from(["f4", ">f4", "i4", "l", "q", "M8[s]", "M8[ms]", "U1"]),
    st.booleans(),
    st.sampled_from([0, 4, 16, 32]),
)
SCALARS = [
    *(None, True, False, 0, 1, -1, 2**55, 2**55 - 1, -(2**55), 2**64, 2**64 + 1),
    *(0.5, 1.5, "", "a", "a\0", "b" * 300, "b" * 299 + "c", "\ud800", b"a", b"b", {}, {1: 2}),
    *(Colour.RED, Colour.BLUE, np.int32(1), np.int64(1), np.int64(2), np.True_, np.float32(1)),
    *(np.dtype("f4"), np.dtype("f8"), np.float32, np.float64, float),
]
values = st.recursive(
    st.sampled_from(SCALARS) | arrays,
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner),
    max_leaves=3,
)


def model(value):
    """What the documentation says that a key holds."""
    if isinstance(value, np.ndarray):
        alignment = min(value.ctypes.data & -value.ctypes.data, 16)
        return value.shape, value.strides, value.dtype.str, alignment
    if isinstance(value, tuple | list):
        return type(value), *map(model, value)
    if isinstance(value, dict) or (isinstance(value, str) and len(value) > 64):
        return type(value), len(value)
    counted = (int, str, np.integer, np.bool_, np.dtype, type)
    return type(value), repr(value) if isinstance(value, counted) else None


@settings(max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(values, values), min_size=2, max_size=25))
def test_keys_are_equal_exactly_when_problems_are_on_hits_and_misses_alike(calls):
    op = hc.operator(name="keyed")(lambda a, b: None)
    keys = {}
    with hc.settings(mode="off"):
        for call in calls * 2:
            op(*call)
            key = hc.make_key("keyed", *call)
            assert keys.setdefault(model(call), key) == key
    assert len(set(keys.values())) == len(keys) == op.cache_info().misses


def test_every_kind_of_scalar_has_its_own_key_and_plan():
    op = hc.operator(name="scalars")(lambda value: None)
    for value in SCALARS * 2:
        op(value)
    distinct = len(set(map(model, SCALARS)))
    pairs = {(model(value), hc.make_key("scalars", value)) for value in SCALARS}
    assert len({key for _, key in pairs}) == len(pairs) == distinct
    assert op.cache_info().misses == distinct


def test_shapes_that_collide_under_a_hash_combine_stay_apart():
    a, b = np.empty((1, 64, 17, 8)), np.empty((1, 64, 22, 80))
    assert hc.make_key("f", a) != hc.make_key("f", b)


def test_a_key_reads_well_and_includes_the_name_and_the_settings():
    key = hc.make_key("f", ramp(2, 3), 0.5, k=1)
    assert str(key) == "f(0=float32[2, 3], 1=<float>, k=1)"
    assert key != hc.make_key("g", ramp(2, 3), 0.5, k=1)
    with hc.settings(workspace_limit=1):
        assert key != hc.make_key("f", ramp(2, 3), 0.5, k=1)
    assert key == hc.make_key("f", ramp(2, 3) + 1, 7.0, k=1)


def test_key_options_leave_out_an_argument_or_count_a_function_of_it():
    hc.operator(name="blur", key={"step": None, "sigma": float})(lambda step, sigma: 0)
    assert hc.make_key("blur", 1, 0.5) == hc.make_key("blur", "other", np.float32(0.5))
    assert hc.make_key("blur", 1, 0.5) != hc.make_key("blur", 1, 0.25)
    op = hc.operator(name="g", key={"m": set})(lambda m: 0)
    with pytest.raises(TypeError, match="g: m cannot be part of a key"):
        op([1])


def test_a_spec_has_the_key_of_its_array():
    assert hc.make_key("f", hc.TensorSpec((2, 3), "float32")) == hc.make_key("f", ramp(2, 3))


def test_foreign_arrays_count_by_type_and_layout():
    torch = pytest.importorskip("torch")

    class Producer:
        def __init__(self, array):
            self.__dlpack__ = array.__dlpack__

        __dlpack__ = None

    tensor = torch.ones(2, 4)
    kinds = [tensor, tensor.t(), tensor.bfloat16(), tensor[:, 1:], tensor.numpy()]
    kinds += [Producer(ramp(2, 4)), Producer(ramp(4, 2)), torch.nn.Parameter(tensor)]
    op = hc.operator(name="foreign")(lambda x: 0)
    for value in kinds * 2:
        op(value)
    assert op.cache_info()[:2] == (len(kinds), len(kinds))


def test_absurd_values_get_a_quick_error():
    op = hc.operator(name="absurd")(lambda items: 0)
    endless, wide = [], [0]
    endless.append(endless)
    for _ in range(30):
        wide = [wide, wide]
    with pytest.raises(ValueError, match=r"absurd: items .*contains itself.*key="):
        op(endless)
    with pytest.raises(ValueError, match="too many items"):
        op(wide)


@pytest.mark.parametrize("mode", ["auto", "tune"])
def test_no_argument_is_kept_alive_and_hits_leak_no_references(mode):
    hc.configure(mode=mode)
    op = hc.operator(name="tidy")(lambda x, k=(1, "a"), other=None: x + 0)
    op.algorithm(name="copy")(lambda x: x.copy())
    x, k = ramp(4), (2, [Colour.RED, 2**70])
    op(x, k=k, other=0.5)
    counts = sys.getrefcount(x), sys.getrefcount(k), sys.getrefcount(op)
    for _ in range(3000):
        op(x, k=k, other=0.5)
    gc.collect()
    assert (sys.getrefcount(x), sys.getrefcount(k), sys.getrefcount(op)) == counts
    watched = weakref.ref(x)
    del x
    assert watched() is None


def test_a_hit_allocates_nothing():
    op = hc.operator(name="frugal")(lambda a, b, k=1, *, text="": None)
    a, calls = ramp(1, 2, 3, 4), iter([None] * 200)
    op(a, a, text="text")
    tracemalloc.start()
    try:
        for _ in calls:
            op(a, a, text="text")
        assert tracemalloc.get_traced_memory() == (0, 0)
    finally:
        tracemalloc.stop()
