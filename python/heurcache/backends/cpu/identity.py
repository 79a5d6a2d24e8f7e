"""What tells one kind of machine from another, as far as timings go."""

import platform
import re
import sys
from collections.abc import Mapping
from functools import cache

import numpy as np

from ... import _cpu
from ...model import machine

# A cap allows every set of at most its vector width, so one setting suits a mixed fleet.
WIDTHS = {"baseline": 0, "neon": 128, "avx2": 256, "avx512": 512}


@cache
def instruction_set(cap: str | None) -> str:
    available: list[str] = list(_cpu.instruction_sets())
    return next(name for name in available if cap is None or WIDTHS[name] <= WIDTHS[cap])


@cache
def describe(isa: str, threads: int) -> Mapping[str, str]:
    build = np.show_config(mode="dicts") or {}
    blas = build.get("Build Dependencies", {}).get("blas", {})
    return {
        "backend": "cpu",
        "cpu": _model(),
        "isa": isa,
        "threads": str(threads),
        # Patch releases do not move timings enough to be worth losing every ranking.
        "numpy": _minor(np.__version__),
        "blas": f"{blas.get('name', 'unknown')} {_minor(blas.get('version', ''))}".strip(),
    }


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


@cache
def _model() -> str:
    if sys.platform == "darwin":
        import subprocess

        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        if brand := subprocess.run(command, capture_output=True, text=True).stdout.strip():
            return brand
    first = machine.read("/proc/cpuinfo").partition("\n\n")[0]
    fields = dict(re.findall(r"^(.*?)\s*: (.*)$", first, re.MULTILINE))
    name = fields.get("model name") or platform.machine()
    # Hypervisors give many generations one name; the numbers tell them apart.
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    numbers = "/".join(fields[key] for key in keys if key in fields)
    return f"{name} ({numbers})" if numbers else name
