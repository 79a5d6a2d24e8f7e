"""How much of this machine the process may use: affinity masks and container limits included."""

import math
import os
import resource
from collections.abc import Iterator
from functools import cache

from .interrupts import propagate, suppress

_CGROUP_ROOT = "/sys/fs/cgroup"
_OWN_CGROUPS = "/proc/self/cgroup"

# What a control group cannot give up on demand, as it can the page cache: in version 2, and in 1.
_HELD = ("anon", "shmem", "unevictable", "slab_unreclaimable", "kernel_stack", "pagetables", "sock")
_HELD_1 = ("total_rss", "total_shmem", "total_unevictable")

_UNLIMITED = 1 << 60  # Version 1 writes a huge number for no limit.

# Each limit on the address space, with the field of /proc/self/statm that counts against it.
_LIMITS = ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5))

# Left free under such a limit, for what no trial declares: lazy imports, and for each thread a
# stack and a buffer of the BLAS. OpenBLAS ends the process if it cannot have that.
_RESERVE, _RESERVE_PER_CPU = 64 << 20, 40 << 20


def read(path: str) -> str:
    """Return the text of a system file, or nothing where the system has no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError as error:
        propagate(error)
        return ""


def own_threads() -> list[str]:
    """Return the native ids of this process's threads, where the system lists them."""
    with suppress(OSError):
        return os.listdir("/proc/self/task")
    return []


def is_running(thread: int | str) -> bool:
    """Return whether a thread of this process, given by its native id, has or wants a processor."""
    return read(f"/proc/self/task/{thread}/stat").rpartition(") ")[2][:1] == "R"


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
    """Return the bytes that can be allocated without swapping, throttling or passing a limit."""
    available = read("/proc/meminfo").partition("MemAvailable:")[2].split(maxsplit=1)
    if not available:  # Other systems give only the total.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    free = min(int(available[0]) * 1024, _address_space())
    for folder in _cgroups("memory"):
        texts = [read(f"{folder}/memory.{n}").strip() for n in ("max", "high", "limit_in_bytes")]
        if limits := [int(text) for text in texts if text.isdigit() and int(text) < _UNLIMITED]:
            stats = dict(line.split()[:2] for line in read(f"{folder}/memory.stat").splitlines())
            held = sum(int(stats.get(name, 0)) for name in (_HELD if "anon" in stats else _HELD_1))
            free = min(free, min(limits) - held)
    return max(free, 0)


def is_cramped() -> bool:
    """Return whether a limit on the address space leaves nothing to spare."""
    return _address_space() <= 0


def resident_memory() -> int | None:
    """Return the bytes of this process that are in memory, where the system says."""
    return _own_bytes(1)


def _address_space() -> int:
    free = 1 << 62
    for kind, field in _LIMITS:
        limit = resource.getrlimit(kind)[0]
        if limit != resource.RLIM_INFINITY and (used := _own_bytes(field)) is not None:
            free = min(free, limit - used - _RESERVE - _RESERVE_PER_CPU * _cpus_at_first_limit())
    return free


def _own_bytes(field: int) -> int | None:
    pages = read("/proc/self/statm").split()
    return int(pages[field]) * resource.getpagesize() if pages else None


_cpus_at_first_limit = cache(cpu_count)


def _cgroups(controller: str) -> Iterator[str]:
    """Yield the folders of this process's control group and its ancestors, version 1 or 2."""
    for line in read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = f"{_CGROUP_ROOT}/{controller}" if controllers else _CGROUP_ROOT
            parts = [part for part in path.split("/") if part]
            for depth in range(len(parts) + 1):
                yield "/".join([root, *parts[:depth]])
