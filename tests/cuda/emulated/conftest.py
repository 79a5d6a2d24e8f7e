import pytest

import heurcache as hc


@pytest.fixture(autouse=True)
def _heuristic_mode():
    with hc.settings(mode="heuristic"):
        yield
