"""How much of this machine the process may use: affinity masks and container limits included."""

import math
import os
from collections.abc import Iterator

from .interrupts import propagate

_CGROUP_ROOT = "/sys/fs/cgroup"
_OWN_CGROUPS = "/proc/self/cgroup"


def read(path: str) -> str:
    """Return the text of a system file, or nothing where the system has no such file."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError as error:
        propagate(error)
        return ""


def cpu_count() -> int:
    """Return the number of threads that can run at once."""
    has_mask = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        fields = read(f"{folder}/cpu.max").split() or [
            read(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
        ]
        if len(fields) == 2 and all(map(str.isdigit, fields)) and int(fields[1]):
            count = min(count, math.ceil(int(fields[0]) / int(fields[1])))
    return max(count, 1)


def free_memory() -> int:
    """Return the bytes that can be allocated without swapping or passing a container's limit."""
    available = read("/proc/meminfo").partition("MemAvailable:")[2].split(maxsplit=1)
    if not available:  # Other systems give only the total.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    free = int(available[0]) * 1024
    for folder in _cgroups("memory"):
        limit = (read(f"{folder}/memory.max") or read(f"{folder}/memory.limit_in_bytes")).strip()
        if limit.isdigit():
            # The page cache counts as used but is given up on demand, so take anonymous memory.
            stats = dict(line.split()[:2] for line in read(f"{folder}/memory.stat").splitlines())
            free = min(free, int(limit) - int(stats.get("anon") or stats.get("total_rss") or 0))
    return max(free, 0)


def _cgroups(controller: str) -> Iterator[str]:
    """Yield the folders of this process's control group and its ancestors, version 1 or 2."""
    for line in read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = f"{_CGROUP_ROOT}/{controller}" if controllers else _CGROUP_ROOT
            parts = [part for part in path.split("/") if part]
            for depth in range(len(parts) + 1):
                yield "/".join([root, *parts[:depth]])
