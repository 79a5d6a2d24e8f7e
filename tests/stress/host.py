"""Throws signals, forks and memory limits at random moments of a cold process.

Each process runs `main`, which meets its first calls, lazy imports and tunings under the attack.
"""

import collections
import json
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings

import numpy as np

import heurcache as hc

X, W, A = np.ones((1, 8, 48, 48), "f"), np.ones((8, 8, 3, 3), "f"), np.ones((160, 160), "f")
operators = {}


def doubled(x):
    if "double" not in operators:
        op = hc.operator(name="double")(lambda x: x * 2)
        op.algorithm(name="added")(lambda x: x + x)
        operators["double"] = op
    return operators["double"](x)


CALLS = (
    lambda n: (doubled(A[n:]) == 2).all(),
    lambda n: np.allclose(hc.conv2d(X[..., n:], W), 72),
    lambda n: (hc.matmul(A[n:], A) == 160).all(),
)


def work(rng, counts):
    counts["wrong results"] += not rng.choice(CALLS)(rng.randrange(4))


class Alarm(TimeoutError):
    pass


def signals(rng, counts):
    places = []

    def handler(number, frame):
        places.append(frame.f_code.co_filename)
        raise Alarm

    signal.signal(signal.SIGALRM, handler)
    sys.unraisablehook = lambda _: places.append("finaliser")
    for _ in range(60):
        places.clear()
        try:
            signal.setitimer(signal.ITIMER_REAL, 10 ** rng.uniform(-4, -1.3))
            while not places:
                work(rng, counts)
            # Python drops what a finaliser raises, and its importer and os.path drop any OSError.
            by_python = places[-1] == "finaliser" or places[-1].startswith("<frozen")
            counts["signals that Python dropped" if by_python else f"lost in {places[-1]}"] += 1
        except Alarm:
            counts["signals raised"] += 1


def forks(rng, counts):
    def busy():
        while not done:
            work(rng, counts)

    done, children, thread = False, [], threading.Thread(target=busy)
    thread.start()
    for _ in range(4):
        time.sleep(10 ** rng.uniform(-2.5, -0.7))
        if not (child := os.fork()):
            try:
                signal.alarm(100)
                os._exit(not all(call(0) for call in CALLS))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        children.append(child)
    done = True
    thread.join()
    for child in children:
        counts["children failed" if os.waitpid(child, 0)[1] else "children right"] += 1


def limits(rng, counts):
    kind, field = rng.choice([(resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)])
    with hc.settings(mode="heuristic"):  # What the program needs without tuning is its own affair.
        assert all(call(n) for call in CALLS for n in range(4))
    for _ in range(rng.choice([0, 0, 3])):
        work(rng, counts)
    with open("/proc/self/statm") as status:
        used = int(status.read().split()[field]) * resource.getpagesize()
    resource.setrlimit(kind, (used + int(2 ** rng.uniform(22, 29)), resource.RLIM_INFINITY))
    for _ in range(30):
        work(rng, counts)
    counts["limits kept"] += 1


ATTACKS = {"signals": signals, "forks": forks, "limits": limits}
HARMLESS = {"signals raised", "signals that Python dropped", "children right", "limits kept"}


def main(attack, seed):
    rng, counts = random.Random(seed), collections.Counter()
    warnings.simplefilter("error", hc.HeurcacheWarning)  # As when a candidate is blamed.
    hc.configure(mode=rng.choice(["auto", "tune", "tune"]), budget=0.05)
    ATTACKS[attack](rng, counts)
    for _ in range(10):
        work(rng, counts)
    print(json.dumps(counts))


def run(seed, short):
    counts, rounds = collections.Counter(), 2 if short else 40
    for turn in range(rounds):
        for attack in ATTACKS:
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, "-P", __file__, attack, f"{seed}-{turn}"]
                environment = {**os.environ, "HEURCACHE_STORE": f"{folder}/store.sqlite"}
                done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, timeout=300)
            failure = {f"{attack} ended process {turn}": 1}
            counts += collections.Counter(failure if done.returncode else json.loads(done.stdout))
    figures = ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
    assert counts.keys() <= HARMLESS, figures
    return f"{rounds * len(ATTACKS)} cold processes: {figures}"


if __name__ == "__main__":
    main(*sys.argv[1:])
