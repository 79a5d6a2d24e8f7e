"""What runs on a cluster's worker. As on one machine, all device work is in child processes."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .. import __version__
from ..model import machine
from ..model.errors import DeviceError, Error
from ..store import machines
from ..store.workload import Entry
from .isolation import Job, Result, Worker
from .placement import Gpu, Node

_SURVEY_SECONDS = 120

# CUdevice_attribute: the PCI domain, bus and device. Ordinals differ from worker to worker.
_PCI_ADDRESS = (50, 33, 34)


@dataclass(frozen=True)
class Order:
    """All that a worker needs of the command. `sources` has the text of some imports, by path."""

    job: Job = field(repr=False)
    folder: str
    sources: Mapping[str, bytes] = field(repr=False)
    wants_gpu: bool
    version: str = __version__


class Session:
    """One command's trials on one worker.

    It is a task's result, so Dask drops it, and with it the child process, when the command ends or
    is killed.
    """

    def __init__(self, order: Order) -> None:
        if order.version != __version__:
            raise Error(f"it has heurcache {__version__}, and this command {order.version}")
        self._order = order
        self._copies = tempfile.TemporaryDirectory(prefix="heurcache-")
        paths = os.pathsep.join([order.folder, *filter(None, sys.path)])
        self._environment = {**order.job.environment, "PYTHONPATH": paths}
        imports = tuple(map(self._local, order.job.imports))
        self._worker = Worker(replace(order.job, imports=imports, environment=self._environment))
        weakref.finalize(self, _close, self._worker, self._copies)

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self._order,)  # Dask moves results to disk, and off a retiring worker.

    def survey(self) -> Node:
        environment = {**os.environ, **self._environment}
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, *["gpus"] * self._order.wants_gpu],
            env={name: value for name, value in environment.items() if value is not None},
            capture_output=True,
            text=True,
            timeout=_SURVEY_SECONDS,
        )
        if done.returncode:
            raise Error(done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}")
        name, cpu, threads, cores, gpus = json.loads(done.stdout.splitlines()[-1])
        return Node(name, cpu, threads, frozenset(cores), tuple(Gpu(*gpu) for gpu in gpus))

    def tune(self, entry: Entry, budget: float) -> Result:
        return self._worker.tune(entry, budget)

    def _local(self, name: str) -> str:
        """Prefer a module's original, on a shared disk: the files that it reads lie beside it."""
        if (source := self._order.sources.get(name)) is None:
            return name
        with suppress(OSError):
            if Path(name).read_bytes() == source:
                return name
        copy = Path(self._copies.name, Path(name).name)
        copy.write_bytes(source)
        return str(copy)


def _close(worker: Worker, copies: tempfile.TemporaryDirectory[str]) -> None:
    worker.close()
    copies.cleanup()


def _bus(ordinal: int) -> str:
    from ..backends.cuda import driver

    try:
        return ":".join(str(driver.load().attribute(ordinal, part)) for part in _PCI_ADDRESS)
    except DeviceError:
        return "unknown"  # All such GPUs of a host then take turns.


def _describe(with_gpus: bool) -> list[Any]:
    # Containers on one host differ in their names, but not in this.
    name = machine.read("/proc/sys/kernel/random/boot_id").strip() or platform.node()
    cpu = json.loads(machines.cpu_identity())
    threads = int(cpu.pop("threads"))
    cores = list(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0]
    gpus = enumerate(machines.gpu_identities() if with_gpus else ())
    return [name, json.dumps(cpu), threads, cores, [(gpu, _bus(at)) for at, gpu in gpus]]


if __name__ == "__main__":
    print(json.dumps(_describe("gpus" in sys.argv)))
