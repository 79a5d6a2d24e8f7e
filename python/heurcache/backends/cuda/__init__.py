"""GPUs. Importing this package loads neither the driver nor PyCUDA; asking for a back end does.

`driver` and `device` own the context, streams and modules. `compiler` makes cubins, and `memory`
serves the kind of array that has no allocator of its own.
"""

from __future__ import annotations

import sys
from functools import cache

from ...model.errors import DeviceError
from . import driver
from .base import GpuBackend
from .diagnosis import diagnose
from .pycuda_backend import CudaBackend
from .torch_backend import TorchBackend

__all__ = ["backend", "diagnose"]


def backend(device: str) -> GpuBackend:
    """Return the back end of `"cuda:N"`. Plain `"cuda"` is the first device."""
    return _backend(int(device.partition(":")[2] or 0))


@cache
def _backend(ordinal: int) -> GpuBackend:
    torch = sys.modules.get("torch")
    if torch and torch.version.hip:
        return TorchBackend(ordinal)
    driver.load()
    try:
        driver.pycuda()
    except DeviceError:
        if not (torch and torch.version.cuda):
            raise
        return TorchBackend(ordinal)
    return CudaBackend(ordinal)
