import sys

import pytest


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, PyTorch's threads spend seconds waiting for each other."""
    torch = sys.modules["torch"]
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
