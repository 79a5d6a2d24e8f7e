"""A shape that has never been seen is planned natively, and gets what Python would give it."""

import gc
import itertools
import weakref

import numpy as np
import pytest

import heurcache as hc
from heurcache.dispatch.dispatcher import Dispatcher
from heurcache.opkit import routes
from heurcache.planner.due import task_to_measure
from heurcache.planner.state import family_of

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _heuristic_mode():
    """Replaces this folder's fixture, since only the default mode has routes."""


@pytest.fixture(autouse=True)
def planned(monkeypatch):
    """Lists the calls that Python plans. Nothing is measured, and the two analyses must agree."""
    hc.configure(max_searches=0, threads=1)
    calls, miss, kernels = [], Dispatcher._plan_call, routes._kernels

    def checked_kernels(dispatcher, arguments, views):
        task = task_to_measure(dispatcher._task(arguments)[1])
        assert views == routes._views(task, family_of(task)[1]), task.problem
        return kernels(dispatcher, arguments, views)

    monkeypatch.setattr(Dispatcher, "_plan_call", lambda *given: calls.append(1) or miss(*given))
    monkeypatch.setattr(routes, "_kernels", checked_kernels)
    return calls


def floats(*shape, dtype="f4"):
    return rng.standard_normal(shape).astype(dtype)


def laid_out(shape, dtype, style):
    if style == "reversed":
        return floats(*shape[::-1], dtype=dtype).T
    if style == "channels_last" and len(shape) > 2:
        return np.moveaxis(floats(*shape[:-3], *shape[-2:], shape[-3], dtype=dtype), -1, -3)
    if style == "gaps":
        return floats(*shape[:-1], 2 * shape[-1] + 2, dtype=dtype)[..., :-2:2]
    return floats(*shape, dtype=dtype)


def pick(*options):
    return options[rng.integers(len(options))]


def style():
    return pick("dense", "dense", "reversed", "channels_last", "gaps")


def outcome(call):
    try:
        return call()
    except hc.Error as error:
        return type(error), str(error)


def assert_as_in_python(op, *args, **kwargs):
    with hc.settings(mode="heuristic"):
        expected = outcome(lambda: op(*args, **kwargs))
    found = outcome(lambda: op(*args, **kwargs))
    if isinstance(expected, tuple):
        assert found == expected
        return None
    assert type(found) is type(expected)
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.strides) == (expected.dtype, expected.strides)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    return expected


def assert_out_is_filled(op, args, kwargs, expected, layout):
    if expected is not None and expected.ndim:
        out = laid_out(expected.shape, expected.dtype, layout)
        assert op(*args, **kwargs, out=out) is out
        np.testing.assert_allclose(out, expected, atol=1e-3)


def test_generated_convolutions_give_what_python_gives():
    for _ in range(40):
        dtype, rank, flat, groups = pick("f4", "f4", "f8"), pick(2, 3, 4), pick(0, 1), pick(1, 1, 2)
        styles, biased, added = [style() for _ in range(3)], pick(0, 1), pick(0, 0, 1)
        options = {
            "stride": pick(1, 1, 2, (1, 3)),
            "padding": pick(0, 1, "same", ((0, 2), (1, 0))),
            "dilation": pick(1, 1, (2, 1)),
            "layout": pick("NCHW", "NHWC"),
            "flip": pick(False, True),
            "activation": pick(None, "relu"),
            "groups": 1 if flat or rank == 2 else groups,
        }
        for _ in range(5):
            channels = 1 if rank == 2 else options["groups"] * rng.integers(1, 4)
            image, taps = rng.integers(1, 14, 2), rng.integers(1, 5, 2)
            shape = (channels, *image) if options["layout"] == "NCHW" else (*image, channels)
            x = laid_out(image if rank == 2 else (pick(2, 3), *shape)[-rank:], dtype, styles[0])
            filters = channels if flat else options["groups"] * rng.integers(1, 4)
            depth = channels // options["groups"] + (rng.random() < 0.05)
            w = laid_out(taps if flat else (filters, depth, *taps), dtype, styles[1])
            args = x, w, floats(pick(filters, filters, 1, 7), dtype=dtype) if biased else None
            expected = assert_as_in_python(hc.conv_bias, *args, **options)
            if added and expected is not None:
                z = laid_out(expected.shape, dtype, styles[2])
                assert_as_in_python(hc.conv_bias, *args, **options, z=z)
            else:
                assert_out_is_filled(hc.conv_bias, args, options, expected, styles[2])
    assert hc.conv_bias._routed > 40


def test_generated_products_give_what_python_gives():
    for _ in range(40):
        dtype, ranks = pick("f4", "f8"), rng.integers(1, 5, 2)
        styles = [style() for _ in range(3)]
        options = {"transpose_a": pick(False, True), "transpose_b": pick(False, True)}
        for _ in range(5):
            (m, k, n), batch = rng.integers(1, 9, 3), rng.integers(1, 4, 2)
            sides = (m, k), (k + (rng.random() < 0.05), n)
            args = [
                laid_out(
                    (*(pick(size, size, size, 1) for size in batch), *side[:: 1 - 2 * turned])[
                        -rank:
                    ]
                    if rank > 1
                    else (k,),
                    dtype,
                    layout,
                )
                for side, turned, rank, layout in zip(
                    sides, options.values(), ranks, styles, strict=False
                )
            ]
            expected = assert_as_in_python(hc.matmul, *args, **options)
            assert_out_is_filled(hc.matmul, args, options, expected, styles[2])
    assert hc.matmul._routed > 40


@pytest.mark.parametrize(
    ("channels", "w", "options"),
    [
        (32, (32, 32, 3, 3), {"flip": True}),
        (16, (16, 1, 3, 3), {"groups": 16, "activation": ("leaky_relu", 0.25)}),
        (3, (16, 3, 5, 5), {"stride": 2}),
        (3, (9, 9), {"flip": True}),
    ],
)
def test_a_layer_packs_its_weights_for_whichever_kernel_a_new_shape_gets(channels, w, options):
    layer = hc.Conv2d(floats(*w), padding="same", layout="NHWC", **options)
    for size in (3, 5, 8, 13, 21, 34, 55):
        assert_as_in_python(layer, floats(1, size, size + 1, channels))
    assert (layer._routed, layer._misses) == (6, 7 + 1)


def routed_calls():
    kernel, w, bias = floats(5, 5), floats(6, 4, 3, 3), floats(6)
    layer = hc.Conv2d(w, bias, padding=1, flip=True, activation="relu")
    return {
        "conv2d": lambda n: (hc.conv2d, floats(1, 4, n, 9), w, bias),
        "filter": lambda n: (hc.conv2d, floats(40, 40, dtype="f8")[:n, :20], kernel.astype("f8")),
        "layer": lambda n: (layer, floats(2, 4, 9, n)),
        "matmul": lambda n: (hc.matmul, floats(n, 7), floats(7, 5)),
    }


@pytest.mark.parametrize("kind", ["numpy", "torch"])
@pytest.mark.parametrize("name", list(routed_calls()))
def test_only_the_first_shape_of_a_family_is_planned_in_python(planned, name, kind):
    convert = pytest.importorskip("torch").from_numpy if kind == "torch" else np.asarray
    make = routed_calls()[name]
    for size in range(6, 30):
        op, *args = make(size)
        for _ in range(3):
            assert_as_in_python(op, *map(convert, args))
    assert len(planned) == 24 + 1  # Each shape under mode="heuristic", and the first.


def test_an_out_that_is_wrong_or_overlaps_an_input_is_left_to_python():
    for size in (4, 5):
        hc.matmul(floats(size, size), floats(size, size), out=floats(size, size))
    a, b, frozen = floats(6, 6), floats(6, 6), floats(7, 7)
    expected = a @ b
    np.testing.assert_allclose(hc.matmul(a, b, out=a), expected, atol=1e-4)
    frozen.flags.writeable = False
    with pytest.raises(hc.ArgumentError, match="writeable"):
        hc.matmul(floats(7, 7), floats(7, 7), out=frozen)
    with pytest.raises(hc.ArgumentError, match=r"out\.shape"):
        hc.matmul(floats(8, 8), floats(8, 8), out=floats(8, 7))


def test_the_next_kernel_serves_values_that_the_best_declines(planned):
    w = floats(32, 64, 3, 3)
    for size in (49, 50, 50, 50):
        x = floats(1, 64, size, size)
        x[0, 0, 0, 0] = np.inf if size == 50 else 0
        result = hc.conv2d(x, w)
    assert hc.conv2d.explain(x, w).path.startswith("default/winograd")
    assert np.isfinite(result).sum() == result.size - 32
    assert len(planned) == 1


@pytest.mark.parametrize("settings", [{}, {"precision": "strict"}, {"workspace_limit": 60_000}])
@pytest.mark.parametrize("learnt", [False, True])
def test_the_kernel_is_the_one_that_python_would_choose(planned, settings, learnt):
    hc.configure(**settings, max_searches=None, budget=0.02)
    for channels in (4, 24) if learnt else ():
        hc.conv2d.tune(floats(1, channels, 24, 24), floats(16, channels, 3, 3))
    hc.configure(budget=0)
    compared = 0
    for size in range(5, 25):
        x, w = floats(1, size + 3, size + 15, 34), floats(16, size + 3, 3, 3)
        path, before = hc.conv2d.explain(x, w).path, len(planned)
        result = hc.conv2d(x, w)
        if len(planned) == before and "im2col" not in path and "reference" not in path:
            np.testing.assert_array_equal(result, hc.conv2d.using(path)(x, w), err_msg=path)
            compared += 1
    assert compared >= 5


def test_ever_new_shapes_pay_for_a_search_and_a_recurring_one_is_tuned():
    hc.configure(max_searches=None, budget=0.005)
    b, tall = floats(200, 200), floats(1200, 200)
    for rows, columns in itertools.product(range(1000, 1200), range(180, 200)):
        hc.matmul(tall[:rows], b[:, :columns])
        if hc.matmul.cache_info().tunings:
            break
    assert hc.matmul.cache_info().tunings
    for _ in range(200):
        for _ in range(200):
            hc.matmul(tall[:99], b)
        if hc.matmul.explain(tall[:99], b).origin == "measured":
            break
    assert hc.matmul.explain(tall[:99], b).origin == "measured"


def test_a_route_does_not_keep_its_layer_alive():
    layer = hc.Conv2d(floats(4, 4, 3, 3))
    for size in (5, 6, 6, 6):
        layer(floats(1, 4, size, size))
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


def test_generated_filters_give_what_python_gives():
    for _ in range(40):
        ndim, dtype, styles = pick(1, 2, 3), pick("f4", "f8"), [style() for _ in range(3)]
        axes = tuple(map(int, rng.permutation(ndim)[: rng.integers(1, ndim + 1)]))
        options = {"axes": axes, "flip": pick(False, True), "origin": pick(0, 0, -1)}
        options |= {"border": pick("reflect", "constant"), "cval": pick(0, 2.5)}
        factors = pick(None, tuple(floats(rng.integers(1, 5)) for _ in axes))
        mode, call = pick("full", "same", "valid"), pick("convolve", "correlate", "fftconvolve")
        for _ in range(5):
            x = laid_out(rng.integers(1, 14, ndim), dtype, styles[0])
            kernel = factors or laid_out(rng.integers(1, 5, len(axes)), dtype, styles[1])
            expected = assert_as_in_python(hc.linear_filter, x, kernel, **options)
            assert_out_is_filled(hc.linear_filter, (x, kernel), options, expected, styles[2])
            other = laid_out([rng.integers(1, size + 1) for size in x.shape], dtype, styles[1])
            assert_as_in_python(getattr(hc.signal, call), x, other, mode)


def test_the_drop_ins_plan_new_sizes_without_python(planned):
    def filter_sizes(sizes):
        for size in sizes:
            hc.ndimage.gaussian_filter(floats(size, size + 3), 1.5)
            hc.ndimage.convolve(floats(size, 20), floats(3, size // 4))
            hc.signal.convolve(floats(10 * size), floats(size))

    filter_sizes(range(20, 26))
    planned.clear()
    filter_sizes(range(26, 60))
    assert not planned
