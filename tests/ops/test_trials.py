import numpy as np
import pytest

import heurcache as hc
from conformance import cases
from conformance.suite import generator_of
from heurcache.backends import for_device
from heurcache.model.algorithm import Plan, Untunable
from heurcache.model.settings import current
from heurcache.opkit.algorithm import Bound, Kernel


def trials_for(operator, *args, **kwargs):
    problem = operator.problem(*args, **kwargs)
    task = problem.owner.analyse(problem, current())
    return task, problem.owner.trials(task, None)


def fault_of(task, trials, spoil=None):
    """Try the reference, with `spoil(out, earlier contents)` run after it."""
    reference = task.problem.owner.host_reference
    choice = Plan(task, reference.candidates[0], (), 0, "pinned")
    run = choice.kernel.kernel.run

    def spoilt(*operands):
        earlier = operands[-2].copy()
        run(*operands)
        if spoil:
            spoil(operands[-2], earlier)

    vars(choice)["kernel"] = Bound(task, Kernel(spoilt))
    call = trials.prepare(choice)
    trials.reset()
    return trials.fault(call())


@pytest.mark.parametrize("name", ["conv_bias", "matmul"])
def test_right_results_pass_for_every_kind_of_problem(name):
    for number in range(150):
        case = generator_of(name)(cases.Generator([1, number]))
        assert fault_of(*trials_for(getattr(hc, name), **case.arguments)) is None, number


def problems():
    x, w = np.zeros((2, 8, 20, 20), np.int8), np.zeros((8, 8, 3, 3), np.int8)
    qtype = hc.QuantType("int8", 1)
    yield (x.astype("f4"), w.astype("f4")), {}
    yield (x.astype("f2"), w.astype("f2")), {"activation": "relu"}
    yield (x, w), {}
    yield (hc.Quantized(x, qtype), hc.Quantized(w, qtype)), {"out_dtype": qtype}


@pytest.mark.parametrize(("args", "kwargs"), list(problems()))
def test_one_unwritten_output_is_found(args, kwargs):
    def skip(out, earlier):
        out[1, 3, 7, 11] = earlier[1, 3, 7, 11]

    assert "unwritten" in fault_of(*trials_for(hc.conv_bias, *args, **kwargs), skip)


@pytest.mark.parametrize(("args", "kwargs"), list(problems()))
def test_a_wrong_edge_is_found_though_the_callers_data_is_all_zeros(args, kwargs):
    def repeat_a_row(out, earlier):
        out[:, :, -1] = out[:, :, -2]

    assert "is right" in fault_of(*trials_for(hc.conv_bias, *args, **kwargs), repeat_a_row)


@pytest.mark.parametrize(("precision", "passes"), [("strict", False), ("default", True)])
def test_the_check_follows_the_precision(precision, passes):
    def blur(out, earlier):
        out += 1e-3

    with hc.settings(precision=precision):
        trial = trials_for(hc.matmul, hc.TensorSpec((8, 64)), hc.TensorSpec((64, 8)))
    assert (fault_of(*trial, blur) is None) == passes


def test_trials_that_would_not_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr(type(for_device("cpu")), "free_memory", lambda self: 1 << 20)
    with pytest.raises(Untunable, match="more memory than is free"):
        trials_for(hc.matmul, hc.TensorSpec((4096, 4096)), hc.TensorSpec((4096, 4096)))
