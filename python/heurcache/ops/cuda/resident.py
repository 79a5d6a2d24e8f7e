"""What a plan keeps on the device between calls: a layer's packed weights, and the last scales."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from ...backends.cuda.libraries import PYCUDA
from ...backends.cuda.memory import Memory
from ...backends.cuda.pycuda_backend import CudaBackend
from ...errors import DeviceError
from ...problem import TensorSpec
from ..scales import Scales
from ..task import TensorTask
from .program import DeviceKernel
from .work import RESIDENT

# A graph may be replayed long after the plan that it was captured from has gone.
_captured: dict[int, Any] = {}


class Resident:
    """Each is complete before it is kept, so any stream may read it. The context is current."""

    def __init__(self, task: TensorTask, kernel: DeviceKernel) -> None:
        assert isinstance(task.backend, CudaBackend)
        self._task, self._kernel, self._backend = task, kernel, task.backend
        self._driver = task.backend.device.driver
        self._weights: Memory | None = None
        self._scales: tuple[Scales, Any] | None = None

    def weights(self, addresses: list[int], stream: int, stack: ExitStack) -> int:
        kernel, capturing = self._kernel, self._driver.capturing(stream)
        assert kernel.setup
        memory = self._weights
        if memory is None and capturing:
            # Captured work does not run, so this packing serves the graph alone.
            library = self._backend.library(self._task.factors[0].kind)
            addresses[RESIDENT] = stack.enter_context(library.workspace(kernel.resident, None))
            kernel.setup(addresses, stream)
            return addresses[RESIDENT]
        if memory is None:
            memory = self._backend.device.pool.allocate(kernel.resident)
            addresses[RESIDENT] = memory.address
            kernel.setup(addresses, stream)
            self._driver.call("cuStreamSynchronize", stream)
            self._weights = memory
        _hold(memory, capturing, stack)
        return memory.address

    def scales(self, scales: Scales, stream: int, stack: ExitStack) -> int:
        known, capturing = self._scales, self._driver.capturing(stream)
        if known is None or known[0] is not scales:
            if capturing:
                raise DeviceError(
                    f"{self._task.problem.operator}: scales cannot be uploaded during a graph "
                    "capture; make the same call, with the same QuantType objects, before it"
                )
            block = self._backend.empty(TensorSpec(scales.block.shape, "i4", kind=PYCUDA))
            self._backend.assign(block, scales.block)
            known = self._scales = scales, block
        _hold(known[1], capturing, stack)
        return int(known[1].gpudata)


def _hold(memory: Any, capturing: bool, stack: ExitStack) -> None:
    """Keep memory until the call is queued, as another thread may replace it meanwhile."""
    stack.callback(lambda: memory)
    if capturing:
        _captured[id(memory)] = memory
