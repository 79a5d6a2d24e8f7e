import os
import time

import pytest

import heurcache as hc

for _name in [name for name in os.environ if name.startswith("HEURCACHE_")]:
    if not _name.startswith("HEURCACHE_TEST_"):
        del os.environ[_name]

_SETTINGS = ["mode", "plan", "record", "on_miss", "workspace_limit", "reproducible", "batch_invariant", "precision", "threads", "isa", "vendor", "device", "budget", "max_searches", "max_entries"]


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    """Every test, and every process that it starts, has default settings and its own cache folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    hc.configure(store="none", **dict.fromkeys(_SETTINGS))
    hc.cache_clear()


@pytest.fixture
def store(tmp_path):
    """Turns on a store of this test's own, and returns its path."""
    path = tmp_path / "store.sqlite"
    hc.configure(store=path)
    return path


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
    return clock
