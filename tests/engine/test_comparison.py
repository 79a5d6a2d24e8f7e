"""A comparison is not fooled by scale, memory or hidden state, and accepts equal results."""

import array
import copy
import ctypes
import dataclasses
import http
import itertools
import math
import types
from collections import OrderedDict, deque
from datetime import date

import numpy as np
import pytest

import heurcache as hc
from support import ramp, verdict

RANDOM = np.random.default_rng(0)
X = ramp(4, 6)


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.97])
@pytest.mark.parametrize("sentinel", [-1e4, -1e9, 1e30])
@pytest.mark.parametrize("how", ["replaced", "added", "rounded"])
def test_a_sentinel_does_not_set_the_scale(dtype, share, sentinel, how):
    scores, mask = RANDOM.standard_normal(3000).astype(dtype), RANDOM.random(3000) < share

    def masked(values, error):
        hidden = {"replaced": sentinel, "added": values + sentinel, "rounded": sentinel * error}
        return np.where(mask, hidden[how], values).astype(dtype)

    error = 1 + 2 * float(np.finfo(dtype).eps)
    assert verdict(lambda s: masked(s / 4, 1), lambda s: masked(s / 3.9, error), scores)
    assert not verdict(lambda s: masked(s / 3, 1), lambda s: masked(s * (1 / 3), error), scores)


def test_sums_that_an_outlier_spoils_far_away_are_rejected():
    def by_differences(x):
        sums = np.cumsum(np.r_[0, x])
        return sums[5:] - sums[:-5]

    x = RANDOM.random(500)
    x[100] = 1e17
    assert verdict(lambda x: np.convolve(x, np.ones(5), "valid"), by_differences, x)


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("signal", ["half", "impulse", "bright point"])
def test_a_right_fft_beside_exact_zeros_passes(dtype, signal):
    x, kernel = np.zeros(1000, dtype), np.ones(9, dtype)
    x[500:] = RANDOM.random(500) * 1000 * (signal == "half")
    x[300] = 1e6 if signal == "bright point" else 1
    if signal == "bright point":
        kernel = np.exp(-(np.arange(-40, 41, dtype=dtype) ** 2) / 30)

    def by_fft(x):
        size = len(x) + len(kernel) - 1
        return np.fft.irfft(np.fft.rfft(x, size) * np.fft.rfft(kernel, size), size).astype(dtype)

    assert verdict(lambda x: np.convolve(x, kernel), by_fft, x) is None
    assert verdict(by_fft, lambda x: np.convolve(x, kernel), x) is None


def test_only_a_case_tells_a_dropped_small_column_from_cancellation():
    def by_log(x):
        return np.log(1 + x)

    def dropping(x):
        return np.c_[by_log(x[:, :-1]), np.zeros_like(x[:, -1])]

    even = np.random.default_rng(0).random((50, 4), np.float32)
    x = even * np.float32([1, 1, 1, 1e-8])
    assert by_log(x).tobytes() == dropping(x).tobytes()
    assert verdict(lambda x: np.log1p(x), by_log, x, cases=[(even,)]) is None
    assert "cases[0]" in verdict(lambda x: np.log1p(x), dropping, x, cases=[(even,)])


def reusing(count, view=lambda array: array):
    buffers = itertools.cycle([np.empty_like(X) for _ in range(count)])
    return lambda x: view(np.multiply(x, 2, out=next(buffers)))


@pytest.mark.parametrize(
    "candidate", [reusing(1), reusing(5), reusing(1, lambda array: array[:][:])]
)
def test_a_reused_buffer_is_rejected(candidate):
    assert "later call" in verdict(lambda x: x * 2, candidate, X)


def test_a_reused_buffer_is_found_in_a_tuple_a_list_or_a_tensor():
    inner, kept = reusing(1), []
    assert "result[1]" in verdict(lambda x: (1, x * 2), lambda x: (1, inner(x)), X)
    assert verdict(lambda x: [1.0], lambda x: kept.__init__([1.0]) or kept, X)
    torch = pytest.importorskip("torch")
    x, buffer = torch.ones(4, 6), torch.empty(4, 6)
    assert verdict(lambda x: x * 2, lambda x: torch.add(x, x, out=buffer).view(4, 6), x)
    assert verdict(lambda x: x * 2, lambda x: torch.from_numpy(inner(x.numpy())), x)
    assert not verdict(lambda x: x * 2, lambda x: torch.from_numpy(x.numpy() * 2), x)


@dataclasses.dataclass(slots=True)
class Slotted:
    held: object


def in_an_object_array(values):
    holder = np.empty(1, object)
    holder[0] = values
    return holder


WRAPPERS = {
    "memoryview": memoryview,
    "ctypes": lambda a: (ctypes.c_float * a.size).from_buffer(a),
    "array of a memoryview": lambda a: np.asarray(memoryview(a)),
    "record": lambda a: a.reshape(-1).view("f,f")[0],
    "slots": Slotted,
    "objects": lambda a: types.SimpleNamespace(inner=types.SimpleNamespace(held=memoryview(a))),
    "deque": lambda a: deque([a]),
    "object array": in_an_object_array,
    "long list": lambda a: [*range(500), a],
    "large dict": lambda a: {**dict.fromkeys(range(500)), "last": a},
    "mask": lambda a: np.ma.MaskedArray(np.ones(96), a.reshape(-1).view(bool)),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_no_wrapper_hides_a_reused_buffer_or_an_argument(wrap):
    assert "later call" in verdict(lambda x: wrap(x * 2), reusing(1, wrap), X)
    assert "shares memory" in verdict(lambda x: wrap(x.copy()), lambda x: wrap(x), X)
    assert verdict(lambda x: wrap(x * 2), lambda x: wrap(x + x), X) is None
    assert verdict(lambda x: wrap(x * 2), lambda x: wrap(x * 0), X)


class Converted:
    def __init__(self, array):
        self.get = lambda: array

    def __array__(self, dtype=None, copy=None):
        return self.get()

    def __reduce__(self):
        return Converted, (self.get().copy(),)


@pytest.mark.parametrize("kind", ["image", "images", "converted"])
def test_an_object_that_hides_its_memory_hides_no_view(kind):
    image = pytest.importorskip("PIL.Image").fromarray
    wrap = {"image": image, "images": lambda a: {"a": [image(a)]}, "converted": Converted}[kind]
    x = X.astype(np.uint8)
    seen = set()

    def doubled(x):
        seen.add(np.asarray(x).tobytes())
        return wrap(np.add(x, x))

    for given in x, image(x):
        assert verdict(lambda x: wrap(np.multiply(x, 2)), doubled, given, version=1) is None
    assert seen == {x.tobytes()}  # Other values might break a precondition.
    assert "shares memory" in verdict(lambda x: wrap(x.copy()), lambda x: wrap(x), x)
    assert verdict(lambda x: wrap(x[:]), lambda x: wrap(x), x) is None
    assert (x == X).all()


def test_an_argument_that_is_its_own_copy_is_never_altered():
    class Constant(types.SimpleNamespace):
        def __deepcopy__(self, memo):
            return self

    held = Constant(x=X.copy())
    assert not verdict(lambda h: Converted(h.x * 2), lambda h: Converted(h.x + h.x), held)
    assert (held.x == X).all()


@pytest.mark.parametrize("make", [bytearray, lambda values: array.array("B", values)])
def test_buffers_that_are_no_arrays_are_not_reused_or_returned_either(make):
    def copy(data):
        return memoryview(make(data))

    kept, data = make(b"abc"), make(b"abc")
    assert "later call" in verdict(copy, lambda data: memoryview(kept), data)
    assert "later call" in verdict(lambda data: make(data), lambda data: kept, data)
    assert "shares memory" in verdict(copy, lambda data: memoryview(data), data)
    assert verdict(copy, lambda data: memoryview(data[:]), data) is None


def test_a_constant_that_the_reference_returns_excuses_no_other_reuse():
    axis, inner = np.arange(3), reusing(1)
    assert "result[1]" in verdict(lambda x: (axis, x * 2), lambda x: (axis, inner(x)), X)
    assert verdict(lambda x: (axis, x * 2), lambda x: (axis, x + x), X) is None


@pytest.mark.parametrize(
    ("wanted", "right", "wrong"),
    [
        (1.0, [np.float64(1)], [1, True, 1 + 0j, np.int64(1), np.float32(1), np.array(1.0)]),
        (np.float32(1), [1.0], [1, np.float64(1), np.float16(1)]),
        (1, [np.int64(1), np.longlong(1)], [1.0, True, np.uint8(1), http.HTTPStatus.OK]),
        (np.int32(200), [200], [200.0, np.uint32(200), http.HTTPStatus.OK]),
        (True, [np.True_], [1, 1.0]),
        ((1, 0), [], [(1, 0.0), (1, False)]),
        ("a", [np.str_("a")], [b"a"]),
        ({1, (2,)}, [{np.int64(1), (2,)}], [{1.0, (2,)}, {1, (2.0,)}]),
    ],
)
def test_a_scalar_must_be_of_the_references_kind(wanted, right, wrong):
    def passes(found):
        return not verdict(lambda x: copy.copy(wanted), lambda x: copy.copy(found), X)

    assert [found for found in right if not passes(found)] == []
    assert [found for found in wrong if passes(found)] == []


def test_an_empty_sum_may_be_an_int():
    op = hc.operator(name="total", cases=[([],), ([1.5],)])(lambda values: sum(values))
    op.algorithm(name="exact")(lambda values: math.fsum(values))
    assert op.tune([1.0, 2.0]).candidates[1].rejected is None


def test_a_result_that_is_kept_but_never_reused_passes():
    log = []
    assert verdict(lambda x: x * 2, lambda x: log.append(x + x) or log[-1], X) is None


@pytest.mark.parametrize(
    ("reference", "candidate", "fault"),
    [
        (lambda x: x.copy(), lambda x: x, "shares memory with the argument 'x'"),
        (lambda x: x.flatten(), lambda x: x.ravel(), "shares memory with the argument 'x'"),
        (lambda x: {"a": x + 0}, lambda x: {"a": x[:]}, "shares memory with the argument 'x'"),
        (lambda x: x.ravel(), lambda x: x.flatten(), "is a copy"),
        (lambda x: x.ravel(), lambda x: x.reshape(-1), None),
        (lambda x: (x + 1, x + 1), lambda x: (x + 1,) * 2, "result[0] shares memory"),
        (lambda x: (x + 1, x + 2), lambda x: tuple(np.stack([x + 1, x + 2])), None),
        (lambda x: np.ones(5), lambda x: np.broadcast_to(1.0, 5), "read-only"),
    ],
)
def test_a_result_shares_memory_as_the_references_does(reference, candidate, fault):
    rejected = verdict(reference, candidate, X)
    assert rejected is None if fault is None else fault in rejected


class Length(np.ndarray):
    unit = None


def in_units(values, unit):
    length = np.array(values).view(Length)
    length.unit = unit
    return length


def test_the_attributes_of_an_array_subclass_count():
    assert "unit" in verdict(lambda x: in_units(x, "m"), lambda x: in_units(x, "km"), X)
    assert verdict(lambda x: in_units(x, "m"), lambda x: in_units(x, "m"), X) is None
    units = pytest.importorskip("astropy.units")
    assert "km" in verdict(lambda x: x * 2, lambda x: x.value * 2 * units.km, X * units.m)
    assert verdict(lambda x: x * x, lambda x: x.value**2 * units.m**2, X * units.m) is None


@pytest.mark.parametrize("value", [1.5, "text", (1,), [1], {"a": 1}])
def test_the_attributes_of_any_other_subclass_count(value):
    kind = type("Measured", (type(value),), {})

    def measured(unit):
        result = kind(value)
        result.unit = unit
        return result

    assert "unit" in verdict(lambda x: measured("m"), lambda x: measured("km"), X)
    assert verdict(lambda x: measured("m"), lambda x: measured("m"), X) is None


def test_a_tensor_of_inference_mode_does_not_stand_for_a_plain_one():
    torch = pytest.importorskip("torch")
    inferring = torch.inference_mode()(lambda x: x + x)
    assert "inference" in verdict(lambda x: x * 2, inferring, torch.ones(3))


def test_a_pass_in_one_unit_does_not_vouch_for_another(clock):
    op = hc.operator(name="units")(lambda x: clock.spend(0.01) or in_units(x, x.unit))
    op.algorithm(name="metres")(lambda x: in_units(x, "m"))
    assert op.tune(in_units(X, "m")).chosen == "metres"
    assert op(in_units(X, "km")).unit == "km"


def test_sparse_results_are_compared_by_their_values():
    sparse = pytest.importorskip("scipy.sparse")
    a = sparse.csr_array(RANDOM.random((30, 30)) * (RANDOM.random((30, 30)) < 0.2))
    assert verdict(lambda a: a @ a, lambda a: (a @ a).sorted_indices(), a) is None
    assert verdict(lambda a: a @ a, lambda a: sparse.csr_array(a.toarray() @ a), a) is None
    assert verdict(lambda a: a.tocoo() * 2, lambda a: a.tocsc().tocoo() * 2, a) is None
    assert verdict(lambda a: a @ a, lambda a: (a @ a).T.tocsr(), a)
    assert "csc" in verdict(lambda a: a @ a, lambda a: (a @ a).tocsc(), a)
    # Putting an argument in order changes nothing of its meaning.
    assert verdict(lambda a: a * 2, lambda a: a.sort_indices() or a * 2, a @ a) is None


def test_sparse_tensors_are_compared_by_their_values():
    torch = pytest.importorskip("torch")

    def listed(order, scale=1):
        def make(x):
            index = torch.tensor([order])
            return torch.sparse_coo_tensor(index, x[order] * scale, (9,), check_invariants=False)

        return make

    assert verdict(listed([0, 2]), listed([2, 0]), torch.arange(1.0, 4)) is None
    assert verdict(listed([0, 2]), listed([2, 0], 2), torch.arange(1.0, 4))


def test_data_frames_are_compared_by_their_labels_and_values():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"a": ramp(5), "b": ramp(5), "c": list("vwxyz")})
    frame["d"] = pd.array([1, None, 3, 4, 5], "Int64")
    frame["e"], frame["f"] = (
        frame["c"].astype("category"),
        pd.date_range("2020", periods=5, tz="UTC"),
    )

    def by_columns(frame):
        result = pd.DataFrame(index=list(frame.index))
        for name in frame:
            result[name] = frame[name] * 2 if name == "a" else frame[name]
        return result

    def reference(frame):
        return frame.assign(a=frame["a"] * 2).copy()

    assert verdict(reference, by_columns, frame) is None
    assert "['a']" in verdict(reference, lambda frame: frame.copy(), frame)
    assert verdict(reference, lambda f: by_columns(f).set_axis(range(1, 6)), frame)
    assert verdict(reference, lambda f: by_columns(f).fillna({"d": 0}), frame)
    assert verdict(lambda frame: frame.copy(), lambda frame: frame, frame)


def test_a_table_must_not_wrap_a_reused_buffer_or_an_argument():
    pd = pytest.importorskip("pandas")
    inner = reusing(1)

    def doubled(x):
        return pd.DataFrame(x * 2)

    assert "later call" in verdict(doubled, lambda x: pd.DataFrame(inner(x), copy=False), X)
    assert verdict(doubled, lambda x: pd.DataFrame(x + x, copy=False), X) is None
    for wrap in (
        lambda a: pd.Index(a[0], copy=False),
        lambda a: pd.Series(pd.arrays.FloatingArray(a[0], np.zeros(6, bool)), copy=False),
    ):
        assert "later call" in verdict(lambda x, wrap=wrap: wrap(x * 2), reusing(1, wrap), X)
    copy, view = (lambda x, c=c: pd.Series(x[0], copy=c) for c in (True, False))
    assert "shares memory" in verdict(lambda x: copy(x), lambda x: view(x), X)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda: {date(2020, 1, 1), date(2020, 1, 2)}, lambda: {date.min, date.max}),
        (lambda: OrderedDict(a=1, b=2), lambda: OrderedDict(b=2, a=1)),
        (lambda: np.int64(2**60 + 1), lambda: float(2**60)),
        (lambda: (1, np.datetime64("NaT", "s")), lambda: (1, np.datetime64(0, "s"))),
    ],
)
def test_results_that_are_no_arrays_are_compared_by_value(right, wrong):
    assert verdict(lambda x: right(), lambda x: right(), X) is None
    assert verdict(lambda x: right(), lambda x: wrong(), X)


@pytest.fixture
def product(clock):
    """A product of tensors for which an algorithm written with NumPy has won."""
    torch = pytest.importorskip("torch")

    @hc.operator
    def product(x):
        clock.spend(0.01)
        return x @ x * torch.ones(1)

    @product.algorithm
    def with_numpy(x):
        values = np.from_dlpack(x._conj() if x.is_conj() else x)  # As its memory has them.
        return torch.from_numpy(values @ values)

    hc.configure(mode="tune")
    for dtype in torch.float32, torch.complex64:
        assert product.tune(torch.ones(3, 3, dtype=dtype)).chosen == "with_numpy"
    return product


def test_the_reference_serves_where_pytorchs_state_changes_the_meaning(product):
    import torch
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(3, 3)
    with torch.autocast("cpu"):
        assert torch.equal(product(x * 1.001), product.__wrapped__(x * 1.001))
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(product(forward_ad.make_dual(x, x))).tangent[0, 0] == 6
    assert torch.func.grad(lambda x: product(x).sum())(x)[0, 0] == 6
    assert torch.vmap(product)(x.expand(2, 3, 3))[1, 0, 0] == 3
    assert make_fx(lambda x: product(x))(x)(2 * x)[0, 0] == 12
    assert product((x * (1 + 1j)).conj())[0, 0] == -6j
    torch.set_default_dtype(torch.float64)
    try:
        assert product(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    with torch.inference_mode():
        assert product.explain(x).chosen == "with_numpy"


@pytest.mark.parametrize("holder", [dict, types.SimpleNamespace])
def test_pytorchs_state_counts_for_tensors_inside_a_dict_or_an_object(clock, holder):
    torch = pytest.importorskip("torch")

    def square(held, detach=False):
        x = (held if holder is dict else vars(held))["x"][0]
        return torch.from_numpy(x.detach().numpy() @ x.detach().numpy()) if detach else x @ x

    op = hc.operator(name="square")(lambda held: clock.spend(0.01) or square(held))
    op.algorithm(name="with_numpy")(lambda held: square(held, detach=True))
    x = torch.ones(3, 3)
    assert op.tune(holder(x=[x])).chosen == "with_numpy"
    assert op(holder(x=[x])).dtype == torch.float32
    with torch.autocast("cpu"):
        assert op(holder(x=[x])).dtype == torch.bfloat16
        assert op.explain(holder(x=[np.ones((3, 3))])).chosen == "with_numpy"
    with pytest.warns(hc.HeurcacheWarning, match="gradient"):
        assert all(op(holder(x=[x.requires_grad_()])).requires_grad for _ in range(3))


@pytest.mark.parametrize("size", [4, 40])
def test_a_sparse_result_must_not_share_its_values_with_an_argument(size):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.csr_matrix(np.diag(np.arange(1.0, size + 1)))
    assert "shares memory" in verdict(lambda a: a.copy(), lambda a: sparse.csr_matrix(a), matrix)


def test_a_pass_without_gradients_does_not_vouch_for_a_captured_parameter(clock):
    torch = pytest.importorskip("torch")
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    op = hc.operator(name="weighted")(lambda x: clock.spend(0.01) or x * weight)
    op.algorithm(name="detached")(lambda x: x * weight.detach())
    with torch.no_grad():
        assert op.tune(x).chosen == "detached"
    with pytest.warns(hc.HeurcacheWarning, match="gradient"):
        assert all(op(x).requires_grad for _ in range(3))
