"""Helpers that several test files share."""

import collections
import os
import subprocess
import sys
import textwrap
import warnings

import numpy as np

import heurcache as hc


def ramp(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


def candidates(report):
    return {candidate.name: candidate for candidate in report.candidates}


def verdict(reference, candidate, *args, **options):
    """Return why a candidate is rejected, or None."""
    op = hc.operator(name="judged", **options)(reference)
    op.algorithm(name="candidate")(candidate)
    with warnings.catch_warnings(action="ignore", category=hc.HeurcacheWarning):
        report = op.tune(*args)
    assert report.note is None
    rejected = candidates(report)["candidate"].rejected
    # It has then passed its check, and only a busy machine has held it up.
    return None if rejected and rejected.startswith("too slow") else rejected


def python(code, *arguments, wait=True, **environment):
    """Run code in a new interpreter and return its output, or with wait=False the process."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    env = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    if not wait:
        return subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE)
    done = subprocess.run(command, env=env, text=True, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Doubler:
    """An operator that doubles an array, whose algorithms take chosen times on an injected clock.

    A time is in seconds, or a function of the array.
    """

    def __init__(self, clock, reference=0.004, name="double", options=None, **times):
        self.clock = clock
        self.times = {}
        self.runs = collections.Counter()
        self.op = hc.operator(name=name, **options or {})(self._body("reference", reference))
        for algorithm, seconds in times.items():
            self.add(algorithm, seconds)

    def add(self, name, seconds, **options):
        self.op.algorithm(name=name, **options)(self._body(name, seconds))

    def _body(self, name, seconds):
        self.times[name] = seconds

        def body(x):
            self.runs[name] += 1
            self.last = name
            cost = self.times[name]
            self.clock.spend(cost(x) if callable(cost) else cost)
            return x * 2

        return body

    def served_by(self, x):
        np.testing.assert_array_equal(self.op(x), x * 2)
        return self.last
