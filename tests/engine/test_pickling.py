"""An operator travels to other processes as its function would."""

import copy
import pickle
import subprocess
import sys

import cloudpickle
import pytest

import heurcache as hc
from heurcache.dispatch.registry import operators
from support import ramp

SCRIPT = """
import concurrent.futures, multiprocessing
import dask, joblib, numpy as np, heurcache as hc

GAIN = 2

@hc.operator
def total(a, depth=1):
    return GAIN * a.sum() if depth == 0 else total(a, depth - 1)

@total.algorithm(when=lambda a: a.ndim == 1, space={"block": iter([2, 4])})
def blocked(a, depth=1, *, block):
    return total(a, 0)

def through_a_global(a):
    return float(total(a)), total.name, total.algorithms(a)

if __name__ == "__main__":
    a, parallel = np.arange(4.0), joblib.Parallel(2)
    functions = total, total.using("blocked[block=4]"), through_a_global
    *sums, described = parallel(joblib.delayed(f)(a) for f in functions)
    assert (sums, described) == ([12, 12], through_a_global(a))
    assert parallel([joblib.delayed(blocked)(a, block=2)]) == [12]
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(total, a).result() == 12
        GAIN = 3
        assert dask.delayed(total)(a).compute(scheduler="processes", pool=pool) == 18
    assert parallel([joblib.delayed(total)(a)]) == [18]
"""


class Model:
    @hc.operator
    def triple(self, a):
        return 3 * a


def test_a_scripts_operator_works_under_joblib_dask_and_multiprocessing(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True, timeout=120)


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
@pytest.mark.parametrize("protocol", [2, 5])
def test_an_importable_operator_goes_by_reference(pickler, protocol):
    for op in (Model.triple, hc.matmul):
        assert pickle.loads(pickler.dumps(op, protocol)) is op is copy.deepcopy(op)
    assert pickle.loads(pickler.dumps(Model().triple, protocol))(2) == 6


def test_a_local_operator_goes_by_value_with_its_options_and_can_go_on():
    @hc.operator(key={"step": None})
    def double(a, step):
        return a * 2

    double.algorithm(name="added", version=3)(lambda a: a + a)
    with pytest.raises((pickle.PicklingError, AttributeError), match="local"):
        pickle.dumps(double)
    twin = pickle.loads(cloudpickle.dumps(pickle.loads(cloudpickle.dumps(double))))
    assert isinstance(twin, hc.Operator)
    assert twin is not double is copy.copy(double)
    assert twin.using("added")(ramp(2), 1).tolist() == twin(ramp(2), 1).tolist() == [2, 4]
    assert twin.problem(ramp(2), 7) == double.problem(ramp(2), 8)
    assert twin._definition.basis == double._definition.basis
    assert operators[double.name] is double
