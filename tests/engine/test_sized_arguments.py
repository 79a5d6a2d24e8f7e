"""Arguments that are not arrays, and count by their sizes."""

import collections
import json

import numpy as np
import pytest
import scipy.sparse

import heurcache as hc
from heurcache.dispatch import recorder
from heurcache.model.algorithm import Untunable
from heurcache.model.codec import clean_arguments, describe
from heurcache.offline.inputs import arguments_for
from heurcache.offline.problems import pose
from heurcache.store.machines import cpu_identity
from heurcache.store.workload import Entry
from support import ramp

TEXT = "a private text " * 10


class Shaped:
    def __init__(self, shape):
        self.shape = shape


class Raising:
    @property
    def shape(self):
        raise RuntimeError("not computed yet")


def sparse(density, form="csr", dtype="f8", shape=(40, 50)):
    return scipy.sparse.random(*shape, density=density, format=form, dtype=dtype)


def features(op, *args):
    return op._definition.features(op._task(op._arguments(args, {}))[1])


@pytest.fixture
def op():
    return hc.operator(name="identity")(lambda a: a)


@pytest.mark.parametrize(
    ("small", "large", "sizes"),
    [
        (sparse(0.001), sparse(0.8), [40, 50, 1600]),
        (scipy.sparse.coo_array(np.eye(3)), scipy.sparse.coo_array(np.eye(9)), [9, 9, 9]),
        (Shaped((3, 2)), Shaped([np.int64(70), 2]), [70, 2]),
        (list(range(33)), list(range(50_000)), [50_000]),
        ((0.5,) * 40, (1.5,) * 90, [90]),
        ([[1, 2]] * 40, [[1, 2, 3]] * 50, [3, 50]),
        ([ramp(2)] * 40, [ramp(7)] * 50, [7, 50]),
        ({}, dict.fromkeys(range(7)), [7]),
        ({1}, {1, 2}, [2]),
        (b"a", b"abc", [3]),
        (collections.deque(), collections.deque("ab"), [2]),
        (TEXT, TEXT * 3, [450]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_sizes_tell_the_problems_of_one_family_apart(op, small, large, sizes):
    assert op.problem(small) != op.problem(large)
    assert hc.make_key(op.name, small) != hc.make_key(op.name, large)
    assert features(op, large) == (features(op, small)[0], sizes)
    written = op.problem(large).to_json()
    assert clean_arguments(written) == written
    assert pose(Entry(op.name, written)) == op.problem(large)
    assert describe(op.name, op.problem(large).text).count(str(sizes[-1])) >= 1


def test_formats_dtypes_and_types_of_item_are_families_of_their_own(op):
    values = sparse(0.1), sparse(0.1, "csc"), sparse(0.1, dtype="f4"), [1] * 40, [1.0] * 40
    assert len({features(op, value)[0] for value in values}) == len(values)


def test_a_repeated_call_with_other_contents_is_a_hit(op):
    hc.configure(mode="heuristic")
    for value in (sparse(0.1), sparse(0.1), [1] * 99, [2] * 99, TEXT, TEXT.upper()):
        assert op(value) is value
    assert op.cache_info()[:2] == (3, 3)


def test_frames_count_by_shape_and_their_values_stay_private(op):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"dtype": range(5), "nnz": ["private"] * 5})
    assert features(op, frame) == (features(op, frame[:3])[0], [5, 2])
    assert op.problem(frame["dtype"]) != op.problem(frame["dtype"] / 2)
    assert "private" not in op.problem(frame["nnz"].astype("category")).text


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors_count_by_layout_shape_and_elements_and_can_be_generated(op):
    torch = pytest.importorskip("torch")
    coo, csr = torch.eye(6).to_sparse(), torch.eye(6).to_sparse_csr()
    assert features(op, coo) == (features(op, torch.ones(2, 2).to_sparse())[0], [6, 6, 6])
    assert features(op, coo)[0] != features(op, csr)[0]
    for tensor in (coo, csr):
        assert op.problem(*generated(op, op.problem(tensor).to_json())) == op.problem(tensor)


@pytest.mark.parametrize(
    "value",
    [Raising(), *map(Shaped, [None, "round", (), (None, 3), (-1,), (2**70,), (np.nan,), [1] * 99])],
)
def test_an_object_with_an_odd_shape_counts_by_its_type(op, value):
    assert op(value) is value
    assert op.problem(value).to_json()["a"].keys() == {"type"}


def test_a_long_list_that_holds_itself_is_refused(op):
    items = [0] * 50
    items[0] = items
    with pytest.raises(hc.ArgumentError, match="contains itself"):
        op(items)


def test_a_long_list_of_arrays_keeps_its_place_in_the_dispatch_table(op):
    op.algorithm(name="single", dtypes="float32")(lambda a: a)
    assert "single" in op.algorithms([(ramp(2), 1)] * 40)
    assert op.algorithms([ramp(2, dtype="f8")] * 40) == ["reference"]


def test_hooks_receive_contents_and_types_even_if_added_after_a_call():
    op = hc.operator(name="three")(lambda items, text, matrix, other=None: 0)
    arguments, seen = (list(range(99)), TEXT, sparse(0.1), TEXT), []
    pinned = op.using("reference")
    op(*arguments), pinned(*arguments)
    op.algorithm(name="own", when=lambda items, text, matrix: seen.append((items, text, matrix)))(
        lambda: 0
    )
    op.algorithms(*arguments)
    assert seen[0] == (arguments[0], TEXT, type(arguments[2]))
    names = op.problem(*arguments).to_json()
    assert ["sized" in names[name] for name in ("matrix", "other")] == [True, True]
    assert pinned._key(arguments).values()[0] == arguments[0]


def test_a_key_of_no_operator_holds_contents():
    assert hc.make_key("no operator", [1] * 99) != hc.make_key("no operator", [2] * 99)
    assert hc.make_key("no operator", TEXT) != hc.make_key("no operator", TEXT.upper())


def test_short_texts_count_by_length_once_they_prove_to_be_data():
    op = hc.operator(name="find")(lambda text, how: len(text))
    for number in range(100, 300):
        assert op(f"line {number}", ("left", "both")[number % 2]) == 8
    assert op.cache_info().misses < 40
    assert op.problem("private", "left").to_json() == {
        "text": {"sized": "str", "sizes": [7]},
        "how": "left",
    }


def test_a_long_text_reaches_no_store_workload_or_report(op, store, tmp_path):
    op.algorithm(name="copy")(lambda a: a[:1] + a[1:])
    with hc.settings(mode="tune", record=tmp_path / "work.jsonl", budget=0.01):
        op(TEXT)
        report = op.explain(TEXT)
    recorder.flush()
    assert report.origin == "measured"
    for written in (store.read_bytes(), (tmp_path / "work.jsonl").read_bytes()):
        assert b"sized" in written
        assert b"private" not in written
    assert "private" not in str(report) + repr(op.problem(TEXT))


def generated(op, arguments):
    entry = Entry(op.name, arguments)
    return arguments_for(entry, pose(entry))


@pytest.mark.parametrize(
    "value",
    [
        *(sparse(0.1, form, "f4") for form in ("csr", "csc", "coo", "lil")),
        *([item] * 40 for item in (1, 0.5, "word", (1, 2), ramp(3))),
        *(TEXT, b"abc"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_offline_trials_get_values_of_the_recorded_sizes(op, value):
    assert op.problem(*generated(op, op.problem(value).to_json())) == op.problem(value)


def test_other_values_need_a_generator_which_is_told_their_sizes(op):
    arguments = op.problem(Shaped((3, 4))).to_json()
    with pytest.raises(Untunable, match=r"Shaped for .*inputs="):
        generated(op, arguments)
    op = hc.operator(name="identity", inputs=lambda sizes: (Shaped(sizes["a"]),))(lambda a: a)
    assert generated(op, arguments)[0].shape == (3, 4)


RELEASED_NAMES = [
    (sparse(0.1), {"type": f"{type(sparse(0.1)).__module__}.csr_matrix"}),
    (({"k": 1}, 5), [{"type": "dict"}, 5]),
    (list(range(50)), {"list": list(range(50))}),
    ((0.5,) * 50, [{"type": "float"}] * 50),
    ([ramp(2)] * 50, {"list": [{"shape": [2], "dtype": "float32"}] * 50}),
    (TEXT, TEXT),
]


@pytest.mark.parametrize(("value", "name"), RELEASED_NAMES, ids=range(len(RELEASED_NAMES)))
def test_a_workload_of_the_release_can_be_given_arguments(value, name):
    options = {"inputs": lambda: (value,)} if "type" in name or isinstance(value, tuple) else {}
    op = hc.operator(name="identity", **options)(lambda a: a)
    assert op.problem(*generated(op, {"a": name})) == op.problem(value)


@pytest.mark.parametrize(
    ("value", "name"),
    [*RELEASED_NAMES, ("short", {"sized": "str", "sizes": [5]})],
    ids=range(len(RELEASED_NAMES) + 1),
)
def test_a_frozen_plan_serves_a_problem_that_it_names_otherwise(op, tmp_path, value, name):
    op.algorithm(name="planned")(lambda a: a)
    stamp = op._definition.kernels.named("planned")[0].format_1_stamp
    outcome = {"name": "planned", "version": stamp, "status": "timed", "seconds": 1}
    problem = {"operator": op.name, "family": "", "sizes": [], "outcomes": [outcome]}
    problems = [{**problem, "arguments": {"a": each}} for each in (name, "left")]
    machine = {"identity": json.loads(cpu_identity()), "problems": problems}
    (tmp_path / "plan.json").write_text(json.dumps({"format": 1, "machines": [machine]}))
    hc.configure(mode="frozen", plan=tmp_path / "plan.json", on_miss="error")
    assert op(value) is value
    assert (op.explain(value).chosen, op.explain(value).origin) == ("planned", "stored")
    for other in ("both", [1] * 51, ["word"] * 50, {1}):
        with pytest.raises(hc.PlanError, match="is not in"):
            op(other)
