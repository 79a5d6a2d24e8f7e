"""Trials on a device: after a fault in a kernel, and with results too large to download."""

import gc

import numpy as np
import pytest

import heurcache as hc
from cuda_support.gpu import channels_last, get, put, whole_numbers
from cuda_support.stand_ins import libcuda
from heurcache.arrays.layout import spec_of
from heurcache.backends import for_device
from heurcache.model.settings import current
from heurcache.opkit.cuda import survey
from heurcache.opkit.trials import GeneratedTrials
from heurcache.planner import tuner
from heurcache.planner.choose import Chooser
from heurcache.planner.sampling import Look

A, B = whole_numbers(20, 24), whole_numbers(24, 12)


@pytest.fixture(autouse=True)
def _recover():
    gc.collect()
    yield
    libcuda.emu_clear_errors()


@pytest.fixture
def faulty_direct(monkeypatch):
    """Make the trials of `cuda_direct` use an illegal address."""
    prepare = GeneratedTrials.prepare

    def sabotaged(self, plan):
        run = prepare(self, plan)
        if plan.candidate.name == "cuda_direct":
            libcuda.emu_fault_in_next_launch()
        return run

    monkeypatch.setattr(GeneratedTrials, "prepare", sabotaged)


def task_of(operator, *arrays, **options):
    definition, specs = operator._definition, map(spec_of, arrays)
    return definition.analyse(operator.problem(*specs, **options), current())


def candidate_of(task, name):
    return next(candidate for candidate in Chooser().eligible(task) if candidate.name == name)


def test_a_fault_stays_with_its_own_device():
    a, b, elsewhere = put(A), put(B), (put(A, 1), put(B, 1))
    libcuda.emu_fault_in_next_launch()
    hc.matmul.using("cuda_direct")(a, b)
    assert for_device("cuda").lost()
    with pytest.raises(hc.Error, match="error 700"):
        hc.matmul.using("cuda_direct")(a, b)
    np.testing.assert_array_equal(get(hc.matmul.using("cuda_direct")(*elsewhere), 1), A @ B)
    libcuda.emu_clear_errors()  # Or PyCUDA complains as it frees the arrays.


def test_a_fault_ends_the_search_and_only_its_candidate_is_blamed(store, faulty_direct):
    a, b = put(A), put(B)
    with hc.settings(mode="tune", budget=600):
        with pytest.raises(hc.Error, match="failed in a trial of cuda_direct"):
            hc.matmul(a, b)
        libcuda.emu_clear_errors()
        hc.cache_clear()  # With that, this is like a new process.
        np.testing.assert_array_equal(get(hc.matmul(a, b)), A @ B)
        rows = hc.matmul.explain(a, b).candidates
    assert [row.name for row in rows if "device failed" in str(row.rejected)] == ["cuda_direct"]
    assert sum(bool(row.seconds) for row in rows) > 3


def test_a_fault_ends_a_look_at_rivals(faulty_direct):
    task = task_of(hc.matmul, put(A), put(B))
    look = Look(task, task.problem.owner.trials(task, None))
    with pytest.raises(hc.Error, match="failed in a trial of cuda_direct"):
        look.add(candidate_of(task, "cuda_direct"))
    with pytest.raises(hc.Error, match="failed before a trial"):
        look.add(candidate_of(task, "blas"))
    assert [entrant.candidate.name for entrant in look.failures()] == ["cuda_direct"]


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1"])
def test_a_large_result_is_poisoned_and_checked_where_it_lies(monkeypatch, dtype):
    monkeypatch.setattr(survey, "SMALLEST_BYTES", 0)
    monkeypatch.setattr(survey, "_BLOCKS", 2)
    x = channels_last(whole_numbers(1, 2, 101, 99, dtype=dtype))
    task = task_of(hc.conv_bias, put(x), put(whole_numbers(21, 2, 1, 1, dtype=dtype)))
    trials, backend = task.problem.owner.trials(task, None), for_device("cuda")
    run = trials.prepare(tuner.for_trial(task, candidate_of(task, "cuda_direct")))
    before = libcuda.emu_transferred_bytes()
    trials.reset()
    result = run()
    digest = trials.digest(result)
    assert trials.fault(result) is None
    assert libcuda.emu_transferred_bytes() - before < result.nbytes / 4

    right = get(result)
    trials.reset()
    poisoned = get(result)
    assert (poisoned == 2**31 - 1 if dtype == "i1" else np.isnan(poisoned)).all()
    for index, value in [((0, 20, 100, 97), poisoned.flat[0]), ((0, 0, 0, 0), 30_000)]:
        wrong = right.copy()
        wrong[index] = value
        backend.assign(result, wrong)
        assert trials.digest(result) != digest
        assert trials.fault(result)
    assert trials.digest(run()) == digest
