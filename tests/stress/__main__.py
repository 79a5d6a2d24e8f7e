import argparse
import os
import time

import heurcache as hc
from heurcache.dispatch.registry import BUILT_INS

from . import faults, host, kills, memory, threads


def numerics(seed, short):
    problems = 500 if short else 10_000
    os.environ["HEURCACHE_TEST_SEED"] = str(seed)
    from conformance import check_operator

    runs = [check_operator(name, problems=problems) for name in BUILT_INS]
    total = sum(sum(counts.values()) for counts in runs)
    candidates = sum(map(len, runs))
    return f"{len(runs) * problems} problems, {total} runs of {candidates} candidates, all right"


PARTS = {
    "kills": kills.run,
    "threads": threads.run,
    "memory": memory.run,
    "host": host.run,
    "faults": faults.run,
    "numerics": numerics,
}

parser = argparse.ArgumentParser(prog="stress")
parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
parser.add_argument("--short", action="store_true")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
for name in options.parts or PARTS:
    hc.configure(store="none", mode=None, max_entries=None)
    hc.cache_clear()
    start = time.monotonic()
    figures = PARTS[name](options.seed, options.short)
    print(f"{name}: {figures} ({time.monotonic() - start:.0f} s)", flush=True)
