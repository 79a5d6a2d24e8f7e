"""Devices: their identity, timer and memory. The CUDA back end is imported on first use."""

from functools import cache

from ..arrays import layout
from ..model.backend import Backend
from ..model.errors import DeviceError
from .cpu import CPU


@cache
def for_device(device: str) -> Backend:
    """Return the back end of `"cpu"`, `"cuda"` or `"cuda:N"`."""
    name = device.partition(":")[0]
    if name == "cpu":
        return CPU
    if name != "cuda":
        raise DeviceError(f"arrays on {device!r} are not supported; expected 'cpu' or 'cuda'")
    from . import cuda

    backend = cuda.backend(device)
    backend.peer = for_device
    return backend


def _device_of(address: int) -> int:
    from .cuda import driver

    return driver.load().device_of(address)


layout.device_finder.append(_device_of)
