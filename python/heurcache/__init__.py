"""Run the fastest correct algorithm for each tensor problem, and remember the choice.

The names listed here are the public interface, with the submodules `ndimage`, `signal` and `torch`.
Most load on first use, so that importing the package costs a few milliseconds.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

# First, so that it covers the rest of this import too.
from .model import forks as _forks

# isort: split
from . import ops as _ops
from ._core import KernelKey
from .model import moved as _moved
from .model import threads as _threads  # noqa: F401
from .model.errors import (
    ArgumentError,
    ArgumentTypeError,
    Decline,
    DeviceError,
    Error,
    FileFormatError,
    HeurcacheWarning,
    NoAlgorithmError,
    PlanError,
    VerificationError,
)
from .model.interrupts import imported as _import_module
from .model.settings import configure, settings

if _TYPE_CHECKING:
    from .dispatch.cache import Cache
    from .dispatch.operator import Operator, cache_clear, make_key, operator
    from .dispatch.registry import registry
    from .model.report import Report
    from .model.specs import TensorSpec
    from .opkit.quantised import Quantized, QuantType
    from .ops.conv.layer import Conv2d
    from .ops.conv.operator import conv2d, conv_bias
    from .ops.conv_nd.operator import (
        conv1d,
        conv3d,
        conv_transpose1d,
        conv_transpose2d,
        conv_transpose3d,
    )
    from .ops.filter.front import linear_filter
    from .ops.matmul.operator import matmul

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
    "VerificationError",
    "cache_clear",
    "configure",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_bias",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "linear_filter",
    "make_key",
    "matmul",
    "operator",
    "registry",
    "settings",
]

_HOMES = {
    **dict.fromkeys(("Operator", "cache_clear", "make_key", "operator"), "dispatch.operator"),
    **dict.fromkeys(("QuantType", "Quantized"), "opkit.quantised"),
    **{name: f"ops.{module}" for name, module in _ops.MODULES.items() if name in __all__},
    "Cache": "dispatch.cache",
    "Conv2d": "ops.conv.layer",
    "Report": "model.report",
    "TensorSpec": "model.specs",
    "linear_filter": "ops.filter.front",
    "registry": "dispatch.registry",
}

_moved.register_aliases()

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("ndimage", "signal", "torch"):
            return _import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module 'heurcache' has no attribute {name!r}")
        with _forks.between_forks():
            globals()[name] = value = getattr(_import_module(f".{_HOMES[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
