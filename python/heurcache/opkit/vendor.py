"""PyTorch's own CPU operators as candidates, for processors that it serves better."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import host
from ..arrays.gpu import TORCH, family
from ..backends.cpu import openmp
from ..model.algorithm import Config
from ..model.errors import Decline
from ..model.specs import TensorSpec, dtype_name
from .algorithm import BuiltinAlgorithm
from .contraction.task import C
from .types import kind_of

# bfloat16 instructions take subnormals for zeros. Once each factor has one element this large,
# what they lose is far inside the contract's bound on all outputs.
_LARGE = 2.0**-40
_LARGE_BITS = (127 - 40) << 7
_PROBES = 16


class TorchOnCpu(BuiltinAlgorithm[C]):
    """Subclasses call `guard`'s function before PyTorch's."""

    # The library chooses its own algorithms, and divides sums among its threads.
    precision = "default"
    reproducible = False
    # Only a measurement puts it first: no model knows its speed.
    priority = -1

    # Its name among the switches of `torch.backends.mkldnn`.
    switch: str

    @property
    def version(self) -> str:  # type: ignore[override]
        return str(getattr(sys.modules.get("torch"), "__version__", "1"))

    def stage(self, task: C, config: Config) -> C:
        return task

    def kernel_refusal(self, task: C, config: Config) -> str | None:
        settings = task.settings
        if not settings.vendor:
            return "it is a vendor library, and vendor is off"
        specs = [spec for name in task.operands if (spec := getattr(task, name))]
        # A layer keeps its own arrays in NumPy.
        held = ("w", "bias") if task.packed else ()
        kinds = {source.given.kind for name, source in task.sources.items() if name not in held}
        if any(family(kind) != TORCH for kind in kinds) or "torch" not in sys.modules:
            return "needs PyTorch tensors"
        dtype = specs[0].dtype
        if kind_of(dtype) != "f" or any(spec.dtype != dtype for spec in specs):
            return "needs operands and a result of one floating-point type"
        if not task.result.shape or not all(map(_is_tensor_layout, specs)):
            return "needs aligned operands with no negative stride, and a result with an axis"
        if any(source.offset for source in task.sources.values()):
            return "needs operands that are not reversed"
        if settings.workspace_limit is not None:
            return "its workspace cannot be known or limited"
        if dtype == np.float32 and _onednn_rounds_factors():
            return "the environment sets oneDNN to round float32 factors"
        if settings.isa is not None:
            return "it does not obey the isa setting"
        if task.packed and settings.threads > 1 and not openmp.stopper():
            return "its threads would spin through the next layers"
        return _thread_refusal(sys.modules["torch"], settings.threads)

    def kernel_estimate(self, task: C, config: Config) -> float:
        return 1e-5 + task.flops / (5e10 * task.settings.threads)

    def guard(self, task: C) -> Callable[[Any, Any], None]:
        """Return a function of the two factors, which declines a call that would break the contract
        or the settings. PyTorch's switches hold for the process, so they are not ours to change."""
        torch, threads = sys.modules["torch"], task.settings.threads
        dtype = dtype_name(task.out.dtype)
        switches = getattr(torch.backends.mkldnn, self.switch, None)
        probes = [_probes(task.sources[name].given) for name in task.operands[:2]]
        sums_halves = getattr(torch._C, "_get_cpu_allow_fp16_reduced_precision_reduction", bool)
        if threads > 1:
            openmp.stopper()

        def check(first: Any, second: Any) -> None:
            if refusal := _thread_refusal(torch, threads):
                raise Decline(refusal)
            if dtype == "float32" and _rounds_factors(torch, switches):
                raise Decline("PyTorch is set to round float32 factors")
            if dtype == "float16" and sums_halves():
                raise Decline("PyTorch is set to sum in float16")
            if dtype == "bfloat16" and not all(map(_has_large, (first, second), probes)):
                raise Decline("PyTorch would take subnormals for zeros")

        return check


def as_tensor(array: Any) -> Any:
    """Trials, layers and parent algorithms hold NumPy arrays."""
    return host.as_torch(array) if isinstance(array, np.ndarray) else array


def _is_tensor_layout(spec: TensorSpec) -> bool:
    size = spec.dtype.itemsize
    whole = all(stride >= 0 and stride % size == 0 for stride in spec.strides)
    return whole and size <= min(spec.alignment, 8) and spec.dtype.isnative


def _thread_refusal(torch: Any, threads: int) -> str | None:
    count = torch.get_num_threads()
    if count > threads:
        return f"PyTorch has {count} threads, and the threads setting is {threads}"
    if count > 1 and openmp.in_forked_child():
        return "PyTorch's threads may not have survived the fork"
    return None


def _rounds_factors(torch: Any, switches: Any) -> bool:
    if (precision := getattr(switches, "fp32_precision", None)) is None:  # Before PyTorch 2.9.
        return bool(torch.get_float32_matmul_precision() != "highest")
    return precision not in ("none", "ieee")


def _onednn_rounds_factors() -> bool:
    modes = (os.environ.get(f"{prefix}_DEFAULT_FPMATH_MODE") for prefix in ("ONEDNN", "DNNL"))
    return any(mode and mode.upper() != "STRICT" for mode in modes)


def _probes(spec: TensorSpec) -> list[int]:
    """Return the offsets in bytes of a few elements, from the first to the last."""
    places = np.unravel_index(np.linspace(0, spec.size - 1, _PROBES).astype(np.intp), spec.shape)
    return [int(offset) for offset in np.dot(spec.strides, places)]


def _has_large(tensor: Any, probes: list[int]) -> bool:
    address = tensor.data_ptr()
    for offset in probes:
        if ctypes.c_uint16.from_address(address + offset).value & 0x7FFF >= _LARGE_BITS:
            return True
    largest = float(tensor.abs().max())
    return largest == 0 or largest >= _LARGE
