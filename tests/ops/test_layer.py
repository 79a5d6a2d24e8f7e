import copy
import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import heurcache as hc


@pytest.fixture
def arrays(normal):
    return normal(2, 16, 10, 10), normal(16, 16, 3, 3), normal(16)


def test_a_layer_computes_conv_bias(arrays, each_algorithm):
    x, w, bias = arrays
    layer = hc.Conv2d(w, bias, padding=1, activation="hswish", flip=True)
    expected = hc.conv_bias(x, w, bias, padding=1, activation="hswish", flip=True, z=x)
    for y in each_algorithm(layer, x, x):
        assert_allclose(y, expected, atol=1e-3)
    out = np.empty_like(x)
    assert layer(x, z=x, out=out) is out


def test_a_layer_owns_its_arguments(arrays):
    x, w, bias = arrays
    stride = [1, 1]
    expected = hc.Conv2d(w, bias)(x)
    layer = hc.Conv2d(w, bias, stride)
    w[...], bias[...], stride[0] = 0, 0, 2
    assert_array_equal(layer(x), expected)


def test_layers_of_one_shape_keep_their_own_weights(arrays):
    x, w, _ = arrays
    assert_allclose(hc.Conv2d(-w)(x), -hc.Conv2d(w)(x), atol=1e-3)


def test_layers_of_one_shape_share_a_tuning(arrays, tmp_path):
    x, w, _ = arrays
    with hc.settings(mode="tune", store=tmp_path / "store.db", budget=60):
        assert hc.Conv2d(w).tune(x).origin == "measured"
        before = hc.conv_bias.cache_info().tunings
        hc.Conv2d(-w)(x)
        assert hc.conv_bias.cache_info().tunings == before


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))]
)
def test_a_layer_can_be_copied(arrays, clone):
    x, w, bias = arrays
    layer = hc.Conv2d(w, bias, 2, "same", activation="relu", out_dtype=np.float64)
    assert_array_equal(layer(x), clone(layer)(x), strict=True)

    qtype = hc.QuantType("int8", 0.1)
    x, w = (hc.Quantized((10 * array).astype(np.int8), qtype) for array in (x, w))
    layer = hc.Conv2d(w, out_dtype=qtype)
    assert_array_equal(layer(x).values, clone(layer)(x).values)


def test_a_used_layer_is_freed(arrays):
    x, w, _ = arrays
    layer = hc.Conv2d(w)
    layer(x)
    references = weakref.ref(layer), weakref.ref(layer._weights.arguments["w"])
    del layer
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_inputs_of_many_sizes_share_the_packed_weights(normal):
    w, x = normal(64, 64, 3, 3), normal(1, 64, 60, 20)
    for name in hc.Conv2d(w).algorithms(x):
        run = hc.Conv2d(w, flip=True).using(name)
        run(x[:, :, :20].copy())
        tracemalloc.start()
        for height in range(21, 41):
            run(x[:, :, :height].copy())
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert grown < 10 * w.nbytes, name


def test_bad_arguments_are_refused_at_once_in_the_layers_name(arrays):
    x, w, bias = arrays
    with pytest.raises(ValueError, match="Conv2d: stride is 0"):
        hc.Conv2d(w, stride=0)
    with pytest.raises(ValueError, match=r"Conv2d: bias.shape is \(3,\)"):
        hc.Conv2d(w, bias[:3])
    with pytest.raises(ValueError, match=r"Conv2d: x.shape .* 16 channels"):
        hc.Conv2d(w)(x[:, :3])
    with pytest.raises(TypeError, match="Conv2d: x is a masked array"):
        hc.Conv2d(w)(np.ma.array(x))


def test_repr_shows_what_is_not_a_default(arrays):
    assert repr(hc.Conv2d(arrays[1], stride=2)) == "Conv2d(w=float32[16, 16, 3, 3], stride=2)"
