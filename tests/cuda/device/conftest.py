import pytest

import heurcache as hc
from heurcache.backends.cuda import compiler

CUBINS = compiler.cache_folder()


@pytest.fixture(autouse=True)
def _shared_cubins(monkeypatch):
    """Every other cache is a test's own, but processes should not compile the same kernels."""
    monkeypatch.setattr(compiler, "cache_folder", lambda: CUBINS)


@pytest.fixture(autouse=True)
def _heuristic_mode():
    with hc.settings(mode="heuristic"):
        yield
