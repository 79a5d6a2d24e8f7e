"""Devices: their identity, timer and memory. The CUDA back end is imported on first use."""

from functools import cache
from importlib import import_module

from ..errors import DeviceError
from . import arrays
from .base import Backend

__all__ = ["Backend", "arrays", "for_device"]


@cache
def for_device(device: str) -> Backend:
    """Return the back end of `"cpu"`, `"cuda"` or `"cuda:N"`."""
    name = device.partition(":")[0]
    if name not in ("cpu", "cuda"):
        raise DeviceError(f"arrays on {device!r} are not supported; expected 'cpu' or 'cuda'")
    backend: Backend = import_module(f".{name}", __name__).backend(device)
    return backend
