import logging
import sys

import pytest

import heurcache as hc


@pytest.fixture(autouse=True)
def repeatable_on_one_thread():
    """On a busy machine, PyTorch's threads spend seconds waiting for each other."""
    torch = sys.modules["torch"]
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    # pytest listens to a logger that does not propagate, and Dynamo then writes out every graph.
    logging.getLogger("torch.__trace").propagate = True
    torch.manual_seed(0)
    hc.configure(mode="heuristic", threads=1)
    yield
    torch.set_num_threads(before)
