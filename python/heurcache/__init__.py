"""Run the fastest correct algorithm for each tensor problem, and remember the choice.

The names listed here are the public interface; submodules other than `heurcache.torch` are not.
Most load on first use, so that importing the package costs a few milliseconds.
"""

import sys as _sys
from importlib import import_module as _import_module
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import threads as _threads  # noqa: F401
from ._core import KernelKey
from .errors import (
    ArgumentError,
    ArgumentTypeError,
    Decline,
    DeviceError,
    Error,
    FileFormatError,
    HeurcacheWarning,
    NoAlgorithmError,
    PlanError,
)
from .settings import configure, settings

if _TYPE_CHECKING:
    from .cache import Cache
    from .operator import Operator, cache_clear, make_key, operator
    from .ops import Conv2d, Quantized, QuantType, conv2d, conv_bias, matmul
    from .problem import TensorSpec
    from .registry import registry
    from .report import Report

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "Cache",
    "Conv2d",
    "Decline",
    "DeviceError",
    "Error",
    "FileFormatError",
    "HeurcacheWarning",
    "KernelKey",
    "NoAlgorithmError",
    "Operator",
    "PlanError",
    "QuantType",
    "Quantized",
    "Report",
    "TensorSpec",
    "cache_clear",
    "configure",
    "conv2d",
    "conv_bias",
    "make_key",
    "matmul",
    "operator",
    "registry",
    "settings",
]

_HOMES = {
    **dict.fromkeys(("Operator", "cache_clear", "make_key", "operator"), "operator"),
    **dict.fromkeys(("Conv2d", "QuantType", "Quantized", "conv2d", "conv_bias", "matmul"), "ops"),
    **{"Cache": "cache", "Report": "report", "TensorSpec": "problem", "registry": "registry"},
}


class _Package(_ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # Importing the submodule `operator` or `registry` would hide the object of that name.
        if isinstance(value, _ModuleType) and name in _HOMES:
            value = getattr(value, name)
        super().__setattr__(name, value)


_sys.modules[__name__].__class__ = _Package

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "torch":
            return _import_module(".torch", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module 'heurcache' has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(f".{_HOMES[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
