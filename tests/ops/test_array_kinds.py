import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import heurcache as hc


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_same(found, expected):
    assert (type(found), found.dtype, found.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    assert found.allclose(expected, rtol=1e-2 if found.itemsize == 2 else 1e-5, atol=1e-5)


class Producer:
    """An array that speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Importer(Producer):
    @classmethod
    def from_dlpack(cls, array):
        return cls(np.from_dlpack(array))


def test_lists_convert_as_in_numpy():
    assert_array_equal(hc.matmul([[1, 2]], [[3], [4]]), np.array([[11]]), strict=True)
    assert_array_equal(hc.conv2d([[1, 2, 3]], [[1, 0.5]], 1), np.array([[3, 4.5]]), strict=True)


def test_memory_maps_are_read_and_written(normal, tmp_path):
    a = normal(6, 6)
    np.save(tmp_path / "a.npy", a)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=(6, 6))
    assert type(hc.matmul(mapped, mapped)) is np.ndarray
    assert hc.matmul(mapped, mapped, out=out) is out
    assert_allclose(out, a @ a, atol=1e-5)


def test_dlpack_producers_come_back_as_their_own_kind(normal):
    a, out = normal(4, 5), np.empty((4, 4), np.float32)
    found = hc.matmul(Importer(a), Producer(a.T))
    assert isinstance(found, Importer)
    assert_allclose(found.array, a @ a.T, atol=1e-5)
    assert type(hc.matmul(Producer(a), a.T)) is np.ndarray
    hc.matmul(a, a.T, out=Producer(out))
    assert_allclose(out, a @ a.T, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "complex64"])
@pytest.mark.parametrize("memory", ["contiguous_format", "channels_last"])
def test_tensors_match_pytorch(torch, normal, dtype, memory):
    dtype, memory = getattr(torch, dtype), getattr(torch, memory)
    x, w, bias = (torch.tensor(normal(*s)).to(dtype) for s in [(2, 8, 9, 9), (6, 4, 3, 3), (6,)])
    x = x.contiguous(memory_format=memory)
    found = hc.conv2d(x, w, bias, 2, 1, 1, 2)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    expected = torch.nn.functional.conv2d(x.to(wide), w.to(wide), bias.to(wide), 2, 1, 1, 2)
    assert_same(found, expected.to(dtype))
    assert found.is_contiguous(memory_format=memory)


def test_the_first_argument_decides_the_kind(torch, normal):
    a = normal(3, 3)
    assert type(hc.matmul(torch.tensor(a), a)) is torch.Tensor
    assert type(hc.matmul(a, torch.tensor(a))) is np.ndarray
    assert hc.matmul(torch.tensor(a[0]), a[0]).shape == ()
    assert hc.matmul(torch.tensor(a), a, out_dtype=torch.bfloat16).dtype == torch.bfloat16


def test_a_tensor_as_out_is_written_in_place(torch):
    a, whole = torch.ones(3, 3), torch.zeros(3, 6)
    out = whole[:, ::2]
    assert hc.matmul(a, a, out=out) is out
    assert whole[0].tolist() == [3, 0, 3, 0, 3, 0]


def test_a_tensor_stays_resizable(torch):
    a = torch.ones(3, 3)
    hc.matmul(a, a)
    assert a.resize_(100).shape == (100,)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "int8"])
def test_a_kernels_result_is_an_ordinary_tensor_that_outlives_the_call(torch, dtype):
    a = torch.arange(-3, 3).reshape(1, 2, 3).to(getattr(torch, dtype))
    results = [hc.matmul.using("packed")(a, a.mT) for _ in range(3)]
    row = results.pop()[0, 1]
    results[0].zero_()
    assert (row.tolist(), results[1].tolist()) == ([-4, 5], [[[14, -4], [-4, 5]]])
    assert (row.dtype, results[1].stride()) == (
        torch.int32 if dtype == "int8" else a.dtype,
        (4, 2, 1),
    )
    assert torch.equal(results[1].clone(), results[1].share_memory_())


def test_a_gradient_is_never_dropped_silently(torch):
    a = torch.ones(3, 3)
    hc.matmul(a, a)
    a.requires_grad_()
    with pytest.raises(hc.ArgumentError, match="matmul: a is a tensor that requires a gradient"):
        hc.matmul(a, a)
    with torch.no_grad():
        assert hc.matmul(a, torch.nn.Parameter(a)).tolist() == [[3] * 3] * 3


def test_lazy_conjugates_are_resolved(torch):
    a = torch.full((2, 2), 1j)
    assert_same(hc.matmul(a.conj(), a), a.conj() @ a)


def test_a_layer_detaches_a_modules_weights(torch):
    module, x = torch.nn.Conv2d(3, 4, 3), torch.ones(1, 3, 6, 6)
    layer = hc.Conv2d(module.weight, module.bias)
    assert_same(layer(x), module(x).detach())


def test_quantised_tensors_stay_tensors(torch):
    a = hc.Quantized(torch.full((2, 2), 3), hc.QuantType("int8", torch.tensor(0.5)))
    assert_same(hc.matmul(a, a).dequantize(), torch.full((2, 2), 4.5))


def test_autograd_learns_that_out_was_overwritten(torch):
    a, saved = torch.ones(3, 3), torch.ones(3, 3)
    loss = (torch.ones(3, 3, requires_grad=True) * saved).sum()
    hc.matmul(a, a, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert hc.matmul(a, a, out=torch.empty(3, 3)).tolist() == [[3] * 3] * 3


@pytest.mark.filterwarnings("ignore")
def test_tensors_whose_meaning_would_be_lost_are_errors(torch):
    a = torch.ones(3, 3)
    hc.matmul(a, a)
    with pytest.raises(hc.Error, match="a is a traced tensor"):
        torch.jit.trace(lambda x: hc.matmul(x, a), a.clone())
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(hc.Error, match="b is a tensor with a tangent"):
        hc.matmul(a, forward.make_dual(a, a))
    with pytest.raises(hc.Error, match="a is a MaskedTensor; expected a plain tensor"):
        hc.matmul(torch.masked.masked_tensor(a, a > 0), a)
    with pytest.raises(hc.Error, match="whose memory can be read"):
        hc.matmul(a.to("meta"), a)
    with pytest.raises(hc.Error, match="expected one that PyTorch has"):
        hc.matmul(a, a, out_dtype=np.longdouble)
    with pytest.raises(hc.Error, match="matmul: a is"):
        hc.matmul([torch.ones(3, requires_grad=True)], a)


@pytest.mark.parametrize("flagged", [False, True])
def test_an_out_that_exports_a_copy_is_an_error(normal, flagged):
    class Copier(Producer):
        def __dlpack__(self, **options):
            if flagged:
                return self.array.__dlpack__(**options, copy=True)
            return self.array.copy().__dlpack__(**options)

    a = normal(4, 4)
    assert_allclose(hc.matmul(a, Copier(a)), a @ a, atol=1e-5)
    with pytest.raises(ValueError, match="not a copy"):
        hc.matmul(a, a, out=Copier(a.copy()))


class Flagged(np.ndarray):
    """Carries a mask without deriving from NumPy's masked array, as astropy's Masked does."""

    mask = property(lambda self: np.asarray(self) > 0)


class Variable:
    def __array__(self, dtype=None, copy=None):
        return np.ma.masked_equal(np.eye(2), 0)


@pytest.mark.parametrize(
    "masked", [np.eye(2).view(Flagged), Variable(), list(np.ma.masked_equal(np.eye(2), 0))]
)
def test_any_input_that_carries_a_mask_is_an_error(masked):
    with pytest.raises(TypeError, match="without a mask"):
        hc.matmul(masked, np.eye(2))
