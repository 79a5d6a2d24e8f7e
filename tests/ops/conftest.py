import numpy as np
import pytest

import heurcache as hc


@pytest.fixture(autouse=True)
def _heuristic_mode():
    with hc.settings(mode="heuristic"):
        yield


@pytest.fixture
def normal():
    """Return a maker of random arrays."""
    random = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: random.standard_normal(shape).astype(dtype)


@pytest.fixture
def each_algorithm():
    """Return a function that yields the result of each algorithm that takes a call."""

    def results(operator, *args, **kwargs):
        names = operator.algorithms(*args, **kwargs)
        assert names
        for name in names:
            yield operator.using(name)(*args, **kwargs)

    return results
