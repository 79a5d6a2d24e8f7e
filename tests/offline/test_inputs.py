import numpy as np
import pytest

import heurcache as hc
from heurcache.dispatch import recorder
from heurcache.model.algorithm import Untunable
from heurcache.offline.inputs import arguments_for
from heurcache.offline.problems import pose
from heurcache.store.workload import Entry, read_workload
from support import ramp


def regenerated(op, *args, **kwargs):
    entry = Entry(op.name, op.problem(*args, **kwargs).to_json())
    return arguments_for(entry, pose(entry))


def test_generated_arguments_pose_the_problem_of_the_real_call():
    @hc.operator(key={"sigma": float, "step": None})
    def op(a, parts, q, scale, sigma, step=4, *, eps=1e-5, **more): ...

    weights = hc.Quantized(ramp(2, 3, dtype="i1"), hc.QuantType("int8", [1, 2, 3], 1))
    parts = [np.broadcast_to(ramp(3), (2, 3)), ramp(9, dtype="c8")[1:].view(np.matrix)]
    real = ramp(6, 5).T[::-1, 1:], parts, weights, np.float32(2), 1.5
    *made, step, eps, more = regenerated(op, *real, 9, eps=0.1, flag=" a ")
    assert op.problem(*made, step, eps=eps, **more) == op.problem(*real, flag=" a ")
    assert (made[4], step, eps) == (1.5, 4, 1e-5)
    assert made[0].min() < 0 < made[0].max()


def test_generated_tensors_require_gradients_as_the_real_ones_did():
    torch = pytest.importorskip("torch")
    op = hc.operator(name="tracked")(lambda x, w, plain: None)
    real = torch.ones(3, requires_grad=True), torch.nn.Parameter(torch.ones(3)), torch.ones(3)
    assert op.problem(*regenerated(op, *real)) == op.problem(*real)


def test_what_key_hides_is_made_like_a_recorded_call_but_no_data_is_recorded(tmp_path):
    hidden = {"a": lambda a: a.shape[1], "n": int.bit_length, "tol": round, "step": None}

    @hc.operator(key={**hidden, "token": None, "weights": None})
    def op(a, n, tol, step, token, weights): ...

    with hc.settings(record=tmp_path / "work.jsonl", mode="off"):
        for step in range(3):
            op(ramp(step + 1, 5), 100, 2.25, step, "secret", [0.625, ramp(2)])
    recorder.flush()
    (line,) = (tmp_path / "work.jsonl").read_text().splitlines()
    assert "secret" not in line
    assert "0.625" not in line
    (entry,) = read_workload(tmp_path / "work.jsonl")
    a, *plain, weights = arguments_for(entry, pose(entry))
    assert (entry.calls, a.shape, plain) == (3, (3, 5), [100, 2.25, 2, None])
    assert (weights[0], weights[1].shape) == (0.75, (2,))


def test_a_generator_supplies_some_arguments_and_their_layout_is_seen_to():
    def inputs(table, rows, rng):
        return {"rows": rng.permutation(table.shape[0])[: rows.size]}

    op = hc.operator(name="take", inputs=inputs)(lambda table, rows: table[rows])
    table, rows = regenerated(op, ramp(5, 2), np.zeros(10, "i2")[::2])
    assert (table.shape, rows.dtype, rows.strides) == ((5, 2), "i2", (4,))
    assert sorted(rows) == [0, 1, 2, 3, 4]


def test_a_generator_makes_what_a_key_function_counts():
    op = hc.operator(name="lookup", key={"m": len}, inputs=lambda m: (dict.fromkeys(range(m)),))
    assert regenerated(op(lambda m: m), {"a": 1, "b": 2}) == ({0: None, 1: None},)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "cannot make a dict for 'm'; .*inputs="),
        ({"key": {"m": len}}, "key= fails .*inputs="),
        ({"inputs": lambda: 1 / 0}, "inputs= raised ZeroDivisionError"),
        ({"inputs": lambda: {"n": 1}}, "must return a tuple"),
        ({"inputs": lambda: (ramp(4), {})}, r"inputs= gave float32\[4\] for 'a', not float32\[3\]"),
    ],
)
def test_arguments_that_cannot_be_made_are_explained(options, cause):
    op = hc.operator(name="lookup", **options)(lambda a, m: a)
    with pytest.raises(Untunable, match=cause):
        regenerated(op, ramp(3), {"a": 1})


@pytest.mark.parametrize("inputs", [3, lambda a, b, c: ()])
def test_a_generator_that_cannot_be_called_is_refused_at_once(inputs):
    with pytest.raises(hc.Error, match="copy: inputs"):
        hc.operator(name="copy", inputs=inputs)(lambda a: a)
