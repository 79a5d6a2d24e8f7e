"""All that needs a real GPU, in one command that takes under eight minutes and no network.

    python benchmarks/gpu.py [--output gpu.json] [section ...]

It needs PyCUDA, a CUDA build of PyTorch and heurcache's `test` group; it uses CuPy, NVRTC and
compute-sanitizer if they are installed. Each section has its own process and time limit, so a crash
costs only that section, and is saved as it ends.
The checks run side by side, and then the timings one at a time.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.util import find_spec
from pathlib import Path

from harness import at_least

from heurcache.backends.cuda import diagnose

HERE = Path(__file__).resolve().parent
TESTS = HERE.parent / "tests" / "cuda" / "device"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
CHECKS = [sys.executable, HERE / "gpu_checks.py"]
SPEED = [sys.executable, HERE / "gpu_speed.py"]
TESTING = "pytest", "hypothesis", "scipy", "ml_dtypes"
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]

# Each section's command, and the modules or programs without which it cannot run.
CHECK_SECTIONS = {
    "compilers": ([*CHECKS, "compilers"], ()),
    "torch_first": ([*CHECKS, "streams", "torch", "pycuda.driver"], ("torch",)),
    "torch_last": ([*CHECKS, "streams", "pycuda.driver", "torch"], ("torch",)),
    "cupy_first": ([*CHECKS, "streams", "cupy", "pycuda.driver"], ("cupy",)),
    "cupy_last": ([*CHECKS, "streams", "pycuda.driver", "cupy"], ("cupy",)),
    "graph": ([*CHECKS, "graph"], ("torch",)),
    "fused": ([*CHECKS, "fused"], ("torch",)),
    "kernels": ([*PYTEST, TESTS / "test_kernels.py"], TESTING),
    "calls": ([*PYTEST, TESTS / "test_calls.py"], TESTING),
    "conformance_conv": ([*PYTEST, TESTS / "test_conformance.py", "-k", "conv_bias"], TESTING),
    "conformance_matmul": ([*PYTEST, TESTS / "test_conformance.py", "-k", "matmul"], TESTING),
    "conformance_ranks": (
        [*PYTEST, TESTS / "test_conformance.py", "-k", "1d or 2d or 3d"],
        TESTING,
    ),
    "memcheck": ([*SANITIZER, *CHECKS, "every_algorithm"], ("compute-sanitizer",)),
    "racecheck": (
        [*SANITIZER, "--tool", "racecheck", *CHECKS, "every_algorithm"],
        ("compute-sanitizer",),
    ),
}
# With the time to start, these limits come to under eight minutes.
CHECK_SECONDS = 180
SPEED_SECONDS = {"host_time": 20, "large": 40, "tiny": 70, "layers": 140}


def is_installed(name: str) -> bool:
    return bool(shutil.which(name) if "-" in name else find_spec(name))


def run(command: list, needs: tuple[str, ...], seconds: int) -> dict:
    """Return a section's outcome, and the figures that it wrote before it ended."""
    if absent := [name for name in needs if not is_installed(name)]:
        return {"status": f"not run: needs {', '.join(absent)}"}
    start = time.monotonic()
    with tempfile.NamedTemporaryFile("r") as figures, tempfile.TemporaryFile("w+") as log:
        variables = {"HEURCACHE_TEST_CUDA": "1", "HEURCACHE_STORE": "none", "FIGURES": figures.name}
        environment = {**os.environ, "PYTHONUNBUFFERED": "1", "LIMIT": str(seconds), **variables}
        try:
            ended = subprocess.run(
                command, env=environment, stdout=log, stderr=log, timeout=seconds
            )
            status = f"failed with status {ended.returncode}" if ended.returncode else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        log.seek(0)
        output, rows = log.read(), [json.loads(line) for line in figures]
    if status == "passed" and re.search("PyCUDA WARNING|could not be cleaned up", output):
        status = "failed to exit cleanly"
    elapsed = round(time.monotonic() - start, 1)
    return {"status": status, "seconds": elapsed, "figures": rows, "output": output[-20_000:]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    known = [*CHECK_SECTIONS, *SPEED_SECONDS]
    parser.add_argument("sections", nargs="*", metavar="section", help=", ".join(known))
    parser.add_argument("--output", type=Path, default=Path("gpu.json"))
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(known):
        parser.error(f"no section {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    wanted, machine = arguments.sections or known, diagnose()
    for part, line in machine.items():
        print(f"{part}: {line}")
    if any(machine[part].startswith("missing") for part in ("driver", "PyCUDA", "compiler")):
        print("Nothing was run.")
        return 1

    sections: dict[str, dict] = {}

    def record(name: str, outcome: dict) -> None:
        sections[name] = outcome
        print(f"\n== {name}: {outcome['status']}")
        if name in SPEED_SECONDS or outcome["status"] != "passed":
            print(outcome.get("output", ""), end="")
        arguments.output.write_text(
            json.dumps({"machine": machine, "sections": sections}, indent=1)
        )

    checks = [name for name in CHECK_SECTIONS if name in wanted]
    with ThreadPoolExecutor(len(CHECK_SECTIONS)) as pool:
        names = {pool.submit(run, *CHECK_SECTIONS[name], CHECK_SECONDS): name for name in checks}
        for finished in as_completed(names):
            record(names[finished], finished.result())
    for name, seconds in SPEED_SECONDS.items():
        if name in wanted and machine["cuda:0"].startswith("Emulated"):
            record(name, {"status": "not run: the emulator's timings mean nothing"})
        elif name in wanted:
            record(name, run([*SPEED, name], ("torch",), seconds))

    tuned = [
        row["tuned"] for s in sections.values() for row in s.get("figures", ()) if "tuned" in row
    ]
    if tuned:
        at_least(f"tuned choice against PyTorch, worst of {len(tuned)} shapes", min(tuned), 0.95)
    return any(not s["status"].startswith(("passed", "not run")) for s in sections.values())


if __name__ == "__main__":
    sys.exit(main())
