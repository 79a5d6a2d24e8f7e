"""PyTorch's own CPU operators as candidates, for processors that it serves better."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _core
from ..arrays import host
from ..arrays.gpu import TORCH, family
from ..backends.cpu import openmp
from ..model.algorithm import Config, Runner
from ..model.errors import Decline
from ..model.specs import TensorSpec, dtype_name
from .algorithm import BuiltinAlgorithm
from .contraction.task import C, ContractionTask
from .types import kind_of

# bfloat16 instructions take subnormals for zeros. Once each factor has one element this large,
# what they lose is far inside the contract's bound on all outputs.
_LARGE = 2.0**-40


class TorchOnCpu(BuiltinAlgorithm[C]):
    """Subclasses call `guard`'s function before PyTorch's."""

    # The library chooses its own algorithms, and divides sums among its threads.
    precision = "default"
    reproducible = False
    # Only a measurement puts it first: no model knows its speed.
    priority = -1
    baseline = True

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
        dtype, reduced, after = dtype_name(task.out.dtype), self._reduction(task), _after(task)

        def check(first: Any, second: Any) -> None:
            if refusal := _thread_refusal(torch, threads):
                raise Decline(refusal)
            if reduced and reduced() not in (False, "none", "ieee", "highest"):
                raise Decline(f"PyTorch is set to round {dtype} factors or sums")
            if dtype == "bfloat16" and not (_has_large(first) and _has_large(second)):
                raise Decline("PyTorch would take subnormals for zeros")
            if after:
                after()

        return check

    def warm_path(
        self, task: C, function: Any, switches: Sequence[Callable[[], object]] = (), **options: Any
    ) -> Callable[[Mapping[str, int], Runner], Runner]:
        """Return a kernel's `warm_path`, for a `function` of the caller's tensors as they are.
        `switches` read what its `whole` depends on, besides what `guard` does."""
        forked = openmp.in_forked_child if task.settings.threads > 1 else None
        every = [sys.modules["torch"].get_num_threads, forked, self._reduction(task), *switches]
        specs = {name: task.sources[name].given for name in task.operands if getattr(task, name)}
        options.update(switches=[read for read in every if read], after=_after(task))

        def make(positions: Mapping[str, int], slow: Runner) -> Runner:
            operands = [(positions[name], spec) for name, spec in specs.items()]
            return _core.TorchCall(function, slow, operands, **options)

        return make

    def _reduction(self, task: C) -> Callable[[], object] | None:
        """Return a function that reads the switch which lowers the precision of the task's type."""
        torch = sys.modules["torch"]
        if task.out.dtype == np.float16:
            return getattr(torch._C, "_get_cpu_allow_fp16_reduced_precision_reduction", None)
        if task.out.dtype != np.float32:
            return None
        read = getattr(torch._C, "_get_fp32_precision_getter", None)  # Since PyTorch 2.9.
        return partial(read, "mkldnn", self.switch) if read else torch.get_float32_matmul_precision


def as_tensor(array: Any) -> Any:
    """Trials, layers and parent algorithms hold NumPy arrays."""
    return host.as_torch(array) if isinstance(array, np.ndarray) else array


def as_target(out: Any) -> Any:
    """PyTorch writes to a tensor of `inference_mode` only in that mode, so it gets a plain view."""
    guarded = out is not None and not isinstance(out, np.ndarray) and out.is_inference()
    return as_tensor(host.view(out) if guarded else out)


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


def _after(task: ContractionTask) -> Callable[[], object] | None:
    stopper = openmp.stopper() if task.settings.threads > 1 else None
    return stopper.when_needed if stopper else None


def _onednn_rounds_factors() -> bool:
    modes = (os.environ.get(f"{prefix}_DEFAULT_FPMATH_MODE") for prefix in ("ONEDNN", "DNNL"))
    return any(mode and mode.upper() != "STRICT" for mode in modes)


def _has_large(tensor: Any) -> bool:
    if abs(tensor[(-1,) * tensor.ndim].item()) >= _LARGE:
        return True
    largest = float(tensor.abs().max())
    return largest == 0 or largest >= _LARGE
