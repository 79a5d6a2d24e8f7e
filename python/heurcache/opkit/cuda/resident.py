"""What a plan keeps on the device between calls: a layer's packed weights, and the last scales."""

from __future__ import annotations

from typing import Any

from ...arrays.gpu import PYCUDA
from ...backends.cuda.memory import Memory
from ...backends.cuda.pycuda_backend import CudaBackend
from ...model.errors import DeviceError
from ...model.specs import TensorSpec
from ..contraction.task import ContractionTask
from ..scales import Scales
from .program import DeviceKernel
from .work import QUANT, RESIDENT

# A graph may be replayed long after the plan that it was captured from has gone.
_captured: dict[int, Any] = {}


class Resident:
    """Each is complete before it is kept, so any stream may read it. The context is current.

    Both methods fill in one of a call's addresses. They return the memory, which the caller holds
    until its work is queued, as another thread may replace it here meanwhile.
    """

    def __init__(self, task: ContractionTask, kernel: DeviceKernel) -> None:
        assert isinstance(task.backend, CudaBackend)
        self._task, self._kernel, self._backend = task, kernel, task.backend
        self._driver = task.backend.device.driver
        self._weights: dict[int, Memory] = {}  # Of threads that pack at once, the first is kept.
        self.address = 0  # Of the packed weights.
        self._scales: tuple[Scales, Any, int] | None = None

    def weights(self, addresses: list[int], stream: int) -> Any:
        kernel, capturing = self._kernel, self._driver.capturing(stream)
        memory = self._weights.get(RESIDENT)
        assert kernel.setup
        if memory is None and capturing:
            # Captured work does not run, so this packing serves the graph alone.
            library = self._backend.library(self._task.factors[0].kind)
            borrowed, addresses[RESIDENT] = library.borrow(kernel.resident)
            kernel.setup(addresses, stream)
            return borrowed
        if memory is None:
            memory = self._backend.device.pool.allocate(kernel.resident)
            addresses[RESIDENT] = memory.address
            kernel.setup(addresses, stream)
            self._driver.call("cuStreamSynchronize", stream)
            memory = self._weights.setdefault(RESIDENT, memory)
            self.address = memory.address
        if capturing:
            _captured[id(memory)] = memory
        addresses[RESIDENT] = memory.address
        return memory

    def scales(self, addresses: list[int], stream: int, scales: Scales) -> Any:
        known, capturing = self._scales, self._driver.capturing(stream)
        if known is None or known[0] is not scales:
            if capturing:
                raise DeviceError(
                    f"{self._task.problem.operator}: scales cannot be uploaded during a graph "
                    "capture; make the same call, with the same QuantType objects, before it"
                )
            block = self._backend.empty(TensorSpec(scales.block.shape, "i4", kind=PYCUDA))
            self._backend.assign(block, scales.block)
            known = self._scales = scales, block, int(block.gpudata)
        _, block, addresses[QUANT] = known
        if capturing:
            _captured[id(block)] = block
        return block
