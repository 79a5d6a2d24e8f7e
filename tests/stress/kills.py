"""Kills tuning processes at random moments. No finished result may be lost."""

import os
import random
import signal
import sqlite3
import tempfile
import time
import traceback
import warnings
from contextlib import closing

import numpy as np

import heurcache as hc


@hc.operator(name="stress.double")
def double(x):
    return x * 2


@double.algorithm
def added(x):
    return x + x


def start_tuning(first):
    """Fork a process that tunes ever new sizes, and reports each once its call has returned."""
    reading, writing = os.pipe()
    if pid := os.fork():
        os.close(writing)
        return pid, os.fdopen(reading)
    try:
        for size in range(first, first + 100):
            double(np.ones(size, np.float32))
            os.write(writing, b"%d\n" % size)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def run(seed, short):
    rng, kills, finished, interrupted = random.Random(seed), 20 if short else 200, [], 0
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error", hc.HeurcacheWarning)  # A fault of the store would warn.
        hc.configure(mode="tune")
        double(np.ones(1))  # Loads what the children need.
        path = f"{folder}/store.sqlite"
        hc.configure(store=path)
        for turn in range(0, kills, 2):  # Two at a time, so that they contend for the file.
            children = [start_tuning(100 * (turn + i) + 1) for i in range(2)]
            for pid, pipe in children:
                time.sleep(rng.uniform(0, 0.12))
                os.kill(pid, signal.SIGKILL)
                assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) in (0, -signal.SIGKILL)
                with pipe:
                    finished += map(int, pipe)
                interrupted += os.path.exists(f"{path}-journal")
            hc.cache_clear()
            for size in finished[-20:] if turn + 2 < kills else finished:
                assert double.explain(np.ones(size, np.float32)).origin == "stored", size
        with closing(sqlite3.connect(path)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert finished
    return f"{kills} kills, {interrupted} during a write; all {len(finished)} results kept"
