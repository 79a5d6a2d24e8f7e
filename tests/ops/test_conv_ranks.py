"""`conv1d`, `conv3d` and the transposed convolutions. The conformance suite checks their sums."""

import itertools
import pickle
import re
import sys
import tracemalloc

import numpy as np
import pytest

import heurcache as hc
from conformance.conv import correlate
from conformance.suite import forced

RANKS = {"conv1d": 1, "conv3d": 3} | {f"conv_transpose{rank}d": rank for rank in (1, 2, 3)}
random = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _heuristic_mode():
    hc.configure(mode="heuristic")


def normal(*shape):
    return random.standard_normal(shape, "f4")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "rank"), RANKS.items())
def test_arguments_in_pytorchs_order_give_its_result_or_an_error_where_it_has_one(name, rank):
    torch = pytest.importorskip("torch")
    x, w, bias = map(
        torch.from_numpy, (normal(4, *[5] * rank), normal(4, 2, *[2] * rank), normal(4))
    )
    if "transpose" in name:  # Stride, padding, output padding, groups and dilation.
        choices = (1, [2]), (0, (1,) * rank, 4, -1, "same"), (0, 1, 2), (2, 3), (1, 3)
    else:  # Stride, padding, dilation and groups.
        choices = (1, 0), (0, [2], -1, "valid", "same", "full"), ((1,) * rank, 3, 6), (1, 2)
    solved = 0
    for options in itertools.product(*choices):
        try:
            expected = getattr(torch.nn.functional, name)(x, w, bias, *options)
        except (RuntimeError, TypeError):
            with pytest.raises((hc.ArgumentError, hc.ArgumentTypeError), match=name):
                getattr(hc, name)(x, w, bias, *options)
        else:
            found = getattr(hc, name)(x, w, bias, *options)
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
            solved += 1
    assert solved >= 9


@pytest.mark.parametrize(
    ("name", "x", "w", "options", "message"),
    [
        ("conv1d", (9,), (2, 1, 3), {}, "(batch, channels, length)"),
        ("conv1d", (1, 3, 9), (2, 4, 3), {}, "4 channels"),
        ("conv1d", (1, 3, 2), (2, 3, 3), {}, "x's length"),
        ("conv1d", (1, 3, 9), (2, 3, 3), {"padding": (1, 2)}, "(before, after)"),
        ("conv3d", (1, 3, 4, 4, 4), (2, 3, 3, 3), {}, "(out, in/groups, depth, height, width)"),
        ("conv3d", (1, 3, 4, 4, 4), (2, 3, 1, 1, 1), {"stride": (1, 2)}, "or 3 of them"),
        ("conv_transpose1d", (1, 2, 9), (3, 2, 3), {}, "3 channels"),
        ("conv_transpose1d", (1, 3, 0), (3, 2, 3), {}, "x's length"),
        ("conv_transpose1d", (1, 3, 9), (3, 2, 3), {"groups": 2}, "w's 3 input channels"),
        ("conv_transpose1d", (1, 3, 9), (3, 2, 3), {"bias": np.ones(3)}, "(2,)"),
        ("conv_transpose2d", (3, 2, 2), (3, 2, 3, 3), {"padding": 3}, "before it is cut, 4"),
        (
            "conv_transpose2d",
            (3, 2, 2),
            (3, 2, 3, 3),
            {"output_padding": 1},
            "less than the stride",
        ),
    ],
)
def test_an_error_says_what_is_allowed(name, x, w, options, message):
    with pytest.raises(hc.ArgumentError, match=f"{name}.*{re.escape(message)}"):
        getattr(hc, name)(normal(*x), normal(*w), **options)


@pytest.mark.parametrize(("name", "rank"), RANKS.items())
def test_a_warm_call_runs_no_python_and_keeps_the_memory_order(name, rank):
    operator, w = getattr(hc, name), normal(8, 8, *[3] * rank)
    x = np.moveaxis(normal(2, *[6] * rank, 8), -1, 1)
    operator(x, w, activation="gelu")
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        result = operator(x, w, activation="gelu")
    finally:
        sys.setprofile(None)
    assert "call" not in events
    assert np.moveaxis(result, 1, -1).flags.c_contiguous
    assert pickle.loads(pickle.dumps(operator)) is operator


@pytest.mark.parametrize(("name", "rank"), RANKS.items())
def test_empty_batches_and_channels_and_an_out_that_is_the_input(name, rank):
    operator, sizes, ones = getattr(hc, name), [4] * rank, [1] * rank
    assert operator(normal(0, 2, *sizes), normal(2, 2, *ones)).shape == (0, 2, *sizes)
    w = normal(0, 2, *ones) if "transpose" in name else normal(2, 0, *ones)
    assert (operator(normal(1, 0, *sizes), w, np.float32([3, 3])) == 3).all()
    x, w = normal(1, 2, *sizes), normal(2, 2, *[3] * rank)
    expected = operator(x, w, padding=1)
    assert operator(x, w, padding=1, out=x) is x
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(("name", "rank"), RANKS.items())
def test_tuning_rejects_no_algorithm(name, rank):
    x, w = normal(2, 8, *[9] * rank), normal(8, 4, *[3] * rank)
    with hc.settings(mode="tune"):
        report = getattr(hc, name).tune(x, w, normal(8), 2, 1, groups=2, dilation=rank)
    assert report.origin == "measured"
    tried = getattr(hc, name).algorithms(x, w, None, 2, 1, groups=2, dilation=rank)
    assert [c.rejected for c in report.candidates if c.name in tried] == [None] * len(tried)


def test_a_weight_that_is_not_finite_spoils_only_the_outputs_that_it_adds_to():
    x, w = np.ones((1, 1, 40), "f4"), np.float32([[[np.inf, 1, 1, 1]]])
    for name in hc.conv_transpose1d.algorithms(x, w, stride=2):
        result = hc.conv_transpose1d.using(name)(x, w, stride=2)
        assert result[0, 0].tolist() == [np.inf, 1, *[np.inf, 2] * 39, 1, 1], name


def test_a_stride_far_longer_than_the_kernel_leaves_the_bias_between_the_inputs():
    x, w = np.ones((1, 1, 3), "f4"), np.float32([[[2]]])
    result = hc.conv_transpose1d(x, w, np.float32([1]), stride=5000)[0, 0]
    assert result.tolist() == [3, *[1] * 4999] * 2 + [3]


@pytest.mark.parametrize("kernel", [(3,), (5,), (11,), (3, 3, 3), (1, 4, 4), (1, 5, 5)])
@pytest.mark.parametrize("stride", [1, 2])
def test_winograd_meets_the_contract_where_all_channels_are_alike(kernel, stride):
    """Their rounding errors then add up, which random channels would hide."""
    rank, channels = len(kernel), 512
    operator = hc.conv1d if rank == 1 else hc.conv3d
    x = np.sign(normal(1, 1, *((400,) if rank == 1 else (3, 29, 29)))) * np.float32(1.1)
    w = normal(16, 1, *kernel)
    steps = (stride,) * rank, ((0, 0),) * rank, (1,) * rank, 1
    exact = channels * correlate(x.astype("f8"), w.astype("f8"), *steps)
    bound = 1e-4 * 1.1 * channels * np.abs(w).reshape(16, -1).sum(1).max()
    x, w = x.repeat(channels, 1), w.repeat(channels, 1)
    names = [name for name in operator.algorithms(x, w, stride=stride) if "winograd" in name]
    assert names
    for name in names:
        assert np.abs(forced(operator, name, x, w, stride=stride) - exact).max() <= bound / 2, name


def test_scales_for_each_channel_need_an_axis_of_the_output_channels():
    x = hc.Quantized(np.ones((1, 4, 5), "i1"), hc.QuantType("int8", 1.0))
    w = hc.Quantized(np.ones((4, 2, 3), "i1"), hc.QuantType("int8", [1.0, 2.0, 3.0, 4.0]))
    with pytest.raises(hc.ArgumentError, match="no axis of w has the output channels"):
        hc.conv_transpose1d(x, w, groups=2)


@pytest.mark.parametrize("name", ["conv3d", "conv_transpose3d"])
def test_the_reference_keeps_to_a_workspace_limit(name):
    run = getattr(hc, name).using("reference")
    x, w = normal(1, 8, 24, 24, 24), normal(8, 8, 2, 2, 2)
    expected = run(x, w)
    out = np.empty_like(expected)
    with hc.settings(workspace_limit=100_000):
        run(x, w, out=out)
        tracemalloc.start()
        run(x, w, out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 100_000 + 2 * np.getbufsize() * x.itemsize < out.nbytes
    np.testing.assert_allclose(out, expected, atol=1e-4)


@pytest.mark.parametrize(("name", "rank"), RANKS.items())
def test_an_image_has_the_same_bits_in_any_batch(name, rank):
    operator, x, w = getattr(hc, name), normal(5, 20, *[7] * rank), normal(20, 20, *[3] * rank)
    with hc.settings(batch_invariant=True):
        for algorithm in operator.algorithms(x, w, stride=2):
            run = operator.using(algorithm)
            np.testing.assert_array_equal(run(x, w, stride=2)[3], run(x[3], w, stride=2), algorithm)
