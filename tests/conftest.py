import itertools
import os
import time

import pytest

import heurcache as hc
from heurcache.backends.cpu import contention
from heurcache.dispatch import routes
from heurcache.model.settings import _SETTINGS

for _name in [name for name in os.environ if name.startswith("HEURCACHE_")]:
    if not _name.startswith("HEURCACHE_TEST_"):
        del os.environ[_name]


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    """Each test, and each process that it starts, has default settings and its own cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    hc.configure(**{**dict.fromkeys(_SETTINGS), "store": "none"})
    hc.cache_clear()


@pytest.fixture
def store(tmp_path):
    """Turns on a store of this test's own, and returns its path."""
    path = tmp_path / "store.sqlite"
    hc.configure(store=path)
    return path


@pytest.fixture
def own_algorithms(monkeypatch):
    """Algorithms that a test adds to these built-in operators go when it ends."""
    for operator in (hc.conv_bias, hc.matmul):
        definition = operator._definition
        definition.load("cpu")
        copy = type(definition.kernels)()
        for algorithm in definition.kernels.keys:
            copy.add(algorithm)
        monkeypatch.setattr(definition, "kernels", copy)


class Clock:
    """Time that passes only when a test's algorithm says so."""

    def __init__(self):
        self.now = 0.0

    def spend(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(contention, "waited", lambda whole_process: 0.0)
    monkeypatch.setattr(routes, "_samples_taken", itertools.count(1))  # The first one is cheaper.
    return clock
