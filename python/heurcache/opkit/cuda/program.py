"""The kernel launches of one call, with the workspace that they pass data through."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...backends.cuda.compiler import Instance
from ...backends.cuda.device import Device
from ...model.errors import DeviceError
from ...model.specs import contiguous_strides, dtype_name
from ..contraction.task import ContractionTask
from ..tiling import ceil_div
from ..types import DType
from . import work
from .work import CHUNK, NULL, QUANT, RESIDENT, WORKSPACE, Operand, Product, Window

# Queues work on a stream, given a call's addresses. The context is current.
Run: TypeAlias = Callable[[Sequence[int], int], None]

# Kernels count in 32 bits, and round up to whole tiles as they do.
INDEX_LIMIT = 2**31 - 2**20

# The model behind estimates, for one multiprocessor: it only has to put algorithms in order.
LAUNCH_SECONDS = 4e-6
BYTES_PER_SECOND = 15e9

_RUN_THREADS = 128
_LOADS_IN_A_CAPTURE = (12, 3)  # The first version of the driver that can.


class DeviceKernel(NamedTuple):
    """Solves a task from addresses alone."""

    run: Run
    workspace: int = 0
    # For a layer: packs the weights into `resident` bytes, which every later run reads.
    setup: Run | None = None
    resident: int = 0


class Launch(NamedTuple):
    instance: Instance
    product: Product
    grid: tuple[int, int]
    block: tuple[int, int]
    shared_bytes: int = 0
    # Which way threads run through the result, where not along its own fastest axis.
    rows_fastest: bool | None = None
    fastest: int | None = None


def source_type(dtype: DType) -> str:
    return work.SOURCE_TYPES[dtype_name(dtype)]


def kernel_type(task: ContractionTask) -> str:
    return work.SOURCE_TYPES[work.KERNEL_TYPES[dtype_name(task.types.promoted)]]


def run_instance(template: str, arguments: str) -> Instance:
    """Return a kernel that has a thread for each run."""
    return Instance(template, arguments, _RUN_THREADS, blocks=2)


class Program:
    """Collects launches. Building one is cheap, and nothing is compiled until `bind`."""

    def __init__(self, task: ContractionTask, device: Device) -> None:
        self.task, self.device = task, device
        self.launches: list[Launch] = []
        self.setup: list[Launch] = []
        self.sizes = {WORKSPACE: 0, RESIDENT: 0}
        self.seconds = 0.0
        self._used = 0

    def add(self, launch: Launch, seconds: float) -> None:
        """Add a launch that would take one multiprocessor `seconds`."""
        if launch.product.out.slot == RESIDENT:
            self.setup.append(launch)
            return
        self.launches.append(launch)
        sharing = min(self.device.multiprocessors, math.prod(launch.grid))
        self.seconds += LAUNCH_SECONDS + seconds / sharing

    def add_by_runs(
        self, instance: Instance, product: Product, seconds: float, rows_fastest: bool | None = None
    ) -> None:
        grid = ceil_div(product.run_count, instance.threads), 1
        self.add(Launch(instance, product, grid, (instance.threads, 1), 0, rows_fastest), seconds)

    def transfer(self, product: Product) -> None:
        """Add a launch that passes `a` through the epilogue into `out`."""
        size = product.a.dtype.itemsize * product.splits + product.out.dtype.itemsize
        seconds = product.run_count * work.RUN * size / BYTES_PER_SECOND
        # A run of scattered elements is efficient only if its neighbours' lie next to them.
        rows_fastest = product.a.rows_fastest or product.out.rows_fastest
        self.add_by_runs(
            run_instance("transfer", kernel_type(self.task)), product, seconds, rows_fastest
        )

    def temporary(
        self, dtype: DType, shape: Sequence[int], slot: int = WORKSPACE
    ) -> tuple[Operand, int]:
        """Return dense memory of six axes whose rows start on whole chunks, and its size."""
        *leading, cols = shape
        padded = ceil_div(cols * dtype.itemsize, CHUNK) * CHUNK
        *strides, _ = contiguous_strides((*leading, padded), 1)
        size = math.prod(leading) * padded
        outer, inner, image, y, x = (s * (n > 1) for n, s in zip(leading, strides, strict=True))
        offset = self.reserve(size, slot)
        return Operand(
            slot, offset, dtype, CHUNK, (outer, inner), (image, y, x), dtype.itemsize
        ), size

    def reserve(self, size: int, slot: int = WORKSPACE) -> int:
        """Return the offset of `size` more bytes, a multiple of a chunk."""
        if slot == RESIDENT:
            offset = self.sizes[slot]
        else:
            offset, self._used = self._used, self._used + size
        self.sizes[slot] = max(self.sizes[slot], offset + size)
        return offset

    def reuse_workspace(self) -> None:
        """Declare that the temporaries so far are not needed by later launches."""
        self._used = 0

    def pack(
        self, source: Operand, dtype: DType, batch: Sequence[int], rows: Sequence[int], depth: int
    ) -> Operand:
        """Return a dense copy whose rows are padded with zeros to whole chunks.

        A layer's weights are packed once, outside the workspace.
        """
        outer, inner = (size if step else 1 for size, step in zip(batch, source.batch, strict=True))
        first, second, third = rows
        slot = RESIDENT if self.task.packed and source.slot == 1 else WORKSPACE
        cols = ceil_div(depth * dtype.itemsize, CHUNK) * CHUNK // dtype.itemsize
        copy, _ = self.temporary(dtype, (outer, inner, *rows, cols), slot)
        shape = (outer, inner), (first, second, third), cols
        self.transfer(Product(source, None, copy, *shape, depth, Window(second, third)))
        return copy

    def fits(self) -> bool:
        """Whether every index that a kernel forms fits its 32 bits."""
        for launch in (*self.setup, *self.launches):
            product = launch.product
            sizes = product.run_count, product.cols, product.terms, launch.grid[0]
            if max(sizes) > INDEX_LIMIT:
                return False
        return True

    def bind(self) -> DeviceKernel:
        device = self.device
        loaded = all(device.has_loaded(each.instance) for each in (*self.setup, *self.launches))
        if (
            not loaded
            and device.driver.version < _LOADS_IN_A_CAPTURE
            and self.task.backend.busy(())
        ):
            raise DeviceError(
                f"{self.task.problem.operator}: a driver before CUDA 12.3 cannot load a kernel "
                "during a graph capture; make the same call before it"
            )
        with device.current():
            run = device.launches(map(self._described, self.launches))
            setup = device.launches(map(self._described, self.setup)) if self.setup else None
        return DeviceKernel(run, self.sizes[WORKSPACE], setup, self.sizes[RESIDENT])

    def _described(self, launch: Launch) -> tuple[Any, ...]:
        """Return a launch as `Launches` takes it."""
        product, epilogue = launch.product, launch.product.epilogue
        rows_fastest = (
            product.out.rows_fastest if launch.rows_fastest is None else launch.rows_fastest
        )
        operands = product.a, product.b, product.out, epilogue.bias, epilogue.z
        buffers = [(operand.slot, operand.offset) if operand else (NULL, 0) for operand in operands]
        buffers.append((QUANT if epilogue.quantised else NULL, 0))
        shape = launch.grid, launch.block, launch.shared_bytes
        parameters = product.parameters(rows_fastest, launch.fastest)
        return self.device.kernel(launch.instance), *shape, buffers, parameters
