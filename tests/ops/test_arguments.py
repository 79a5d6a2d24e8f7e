import numpy as np
import pytest

import heurcache as hc

X, W = np.ones((1, 4, 8, 8), np.float32), np.ones((6, 4, 3, 3), np.float32)
RESULT = np.ones((1, 6, 6, 6), np.float32)
INTEGERS = {"x": X.astype(np.int8), "w": W.astype(np.int8)}


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"x": None}, TypeError, "x is None; expected an array"),
        ({"out": RESULT.tolist()}, TypeError, "out is a list; expected an array to write to"),
        ({"padding": 2**31}, ValueError, "expected an int from 0 to 2147483647"),
        ({"x": "image.png"}, TypeError, "x is 'image.png'"),
        ({"x": [[1, 2], [3]]}, ValueError, "x is .*expected an array"),
        ({"x": X[0, 0, 0]}, ValueError, r"x.shape is \(8,\)"),
        ({"x": X[:, :3]}, ValueError, "4 channels in layout NCHW"),
        ({"x": X[..., :2]}, ValueError, "x's width is 2; expected at least 3"),
        ({"x": X.astype(object)}, TypeError, "x.dtype is 'object'"),
        ({"x": np.ma.array(X)}, TypeError, "x is a masked array"),
        ({"w": W[0]}, ValueError, r"w.shape is \(4, 3, 3\)"),
        ({"w": W[..., :0]}, ValueError, "kh and kw from 1 up"),
        ({"w": W[0, 0], "groups": 2}, ValueError, "groups is 2; expected 1 or 4"),
        ({"bias": np.ones(5)}, ValueError, r"bias.shape is \(5,\); expected \(6,\)"),
        ({"bias": np.ones(6, complex)}, TypeError, "bias.dtype is 'complex128'"),
        ({**INTEGERS, "bias": np.ones(6)}, TypeError, "bias.dtype is 'float64'; expected int32"),
        ({"stride": 0}, ValueError, "stride is 0"),
        ({"stride": 1.5}, TypeError, "stride is 1.5"),
        ({"stride": True}, TypeError, "stride is True"),
        ({"stride": (1, 1, 1)}, ValueError, r"stride is \(1, 1, 1\)"),
        ({"dilation": 2**70}, ValueError, "dilation is 1180591620717411303424"),
        ({"padding": -1}, ValueError, "padding is -1"),
        ({"padding": "full"}, ValueError, "padding is 'full'.*'same'"),
        ({"padding": (1, 1, 1, 1)}, ValueError, r"padding is \(1, 1, 1, 1\)"),
        ({"padding": ((1, -1), 0)}, ValueError, r"padding is \(\(1, -1\), 0\)"),
        ({"padding": None}, TypeError, "padding is None"),
        ({"padding": 2**31 - 1}, ValueError, "the result's shape"),
        ({"groups": 0}, ValueError, "groups is 0"),
        ({"groups": 4}, ValueError, "a divisor of w's 6 filters"),
        ({"layout": "HWC"}, ValueError, "layout is 'HWC'; expected one of 'NCHW', 'NHWC'"),
        ({"flip": "yes"}, TypeError, "flip is 'yes'"),
        ({"out_dtype": "real"}, TypeError, "out_dtype is 'real'"),
        ({"out_dtype": str}, TypeError, "out_dtype is"),
        ({"out": RESULT[0]}, ValueError, r"out.shape is \(6, 6, 6\)"),
        ({"out": RESULT.astype("f8")}, TypeError, "out's type is 'float64'"),
        ({"out": RESULT.tolist()}, TypeError, "an array to write to"),
        ({"out": read_only(RESULT)}, ValueError, "out.flags.writeable is False"),
        ({"out": np.broadcast_to(RESULT[:, :1], RESULT.shape)}, ValueError, "out.strides"),
    ],
)
@pytest.mark.parametrize("name", ["conv2d", "conv_bias"])
def test_convolution_errors_name_the_operator_and_the_argument(name, changes, kind, message):
    with pytest.raises(kind, match=f"^{name}: .*{message}") as caught:
        getattr(hc, name)(**{"x": X, "w": W, **changes})
    assert isinstance(caught.value, hc.Error)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"z": RESULT[0]}, r"z.shape is \(6, 6, 6\)"),
        ({"activation": "mish"}, "activation is 'mish'.*'hswish'"),
        ({"activation": "leaky_relu"}, "activation is 'leaky_relu'.*finite slope"),
        ({"activation": ("leaky_relu", np.inf)}, "activation is .*finite slope"),
        ({**INTEGERS, "activation": "sigmoid"}, "None or 'relu' for integers"),
        ({"x": X.astype(complex), "activation": "relu"}, "None for complex"),
    ],
)
def test_a_bad_epilogue_is_refused(changes, message):
    with pytest.raises(hc.ArgumentError, match=f"^conv_bias: .*{message}"):
        hc.conv_bias(**{"x": X, "w": W, **changes})


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        ((), (3,), {}, r"a.shape is \(\)"),
        ((2, 3), (4, 5), {}, r"b.shape is \(4, 5\); expected 3 rows"),
        ((2, 3), (3, 5), {"transpose_b": True}, "3 columns"),
        ((2, 2, 3), (4, 3, 5), {}, "batch axes that broadcast"),
        ((2, 3), (3, 5), {"transpose_a": 2}, "transpose_a is 2"),
        ((2, 3), (3, 5), {"out": read_only(np.ones((2, 5)))}, "out.flags.writeable"),
    ],
)
def test_matmul_errors_name_the_argument(a, b, options, message):
    with pytest.raises(hc.Error, match=f"^matmul: .*{message}"):
        hc.matmul(np.ones(a), np.ones(b), **options)


def test_a_spec_in_place_of_an_array_is_refused():
    hc.conv2d(X, W)
    with pytest.raises(hc.ArgumentTypeError, match="conv2d: a call needs arrays"):
        hc.conv2d(hc.TensorSpec(X.shape), W)


def test_arrays_on_two_devices_are_refused():
    with pytest.raises(hc.ArgumentError, match="b's device is 'cuda:0'; expected 'cpu'"):
        hc.matmul.explain(hc.TensorSpec((2, 2)), hc.TensorSpec((2, 2), device="cuda:0"))
