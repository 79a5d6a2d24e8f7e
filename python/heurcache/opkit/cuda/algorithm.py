"""The skeletons of an algorithm that launches our kernels, and of one that calls PyTorch."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Generic

from ...arrays.gpu import TORCH, family
from ...backends.cuda import compiler, cublas
from ...backends.cuda.diagnosis import OLDEST_CAPABILITY
from ...backends.cuda.pycuda_backend import CudaBackend
from ...model.algorithm import Algorithm, Config, Plan
from ..contraction.task import C, ContractionTask
from ..task import aligned, footprint
from ..types import kind_of
from .program import BYTES_PER_SECOND, LAUNCH_SECONDS, Program
from .work import WORKSPACE

# Until a problem is measured it gets the vendor's algorithm: that is what the user had before, and
# needs no compiling. It is then also timed first, whatever the budget. A user's priority
# of 1 is still higher.
VENDOR_PRIORITY = 0.1


class ProgramAlgorithm(Algorithm, Generic[C]):
    backend: str | None = "cuda"
    batch_invariant = True

    def kernel_refusal(self, task: C, config: Config) -> str | None:
        """Return why the kernels cannot solve the task, else None."""
        return None

    @abstractmethod
    def build(self, task: C, config: Config, program: Program) -> str | None:
        """Add the launches for a task that `kernel_refusal` accepted, or return why it cannot."""

    def refusal(self, task: C, config: Config) -> str | None:
        program = self.program(task, config)
        return program if isinstance(program, str) else None

    def workspace(self, task: C, config: Config) -> int:
        program = self.program(task, config)
        return 0 if isinstance(program, str) else program.sizes[WORKSPACE]

    def estimate(self, task: C, config: Config) -> float | None:
        program = self.program(task, config)
        return None if isinstance(program, str) else program.seconds

    def bind(self, task: C, config: Config, children: Sequence[Plan]) -> Any:
        program = self.program(task, config)
        assert not isinstance(program, str), program
        return program.bind()

    def program(self, task: C, config: Config) -> Program | str:
        """Return the program or the refusal. The planner asks several times for each."""
        key = (self, *config.values())
        if key not in task.memo:
            task.memo[key] = self._plan(task, config)
        return task.memo[key]  # type: ignore[no-any-return]

    def _plan(self, task: C, config: Config) -> Program | str:
        if not isinstance(task.backend, CudaBackend):
            return "needs PyCUDA and an NVIDIA GPU"
        device = task.backend.device
        if device.capability < OLDEST_CAPABILITY:
            return "needs compute capability {}.{}".format(*OLDEST_CAPABILITY)
        if not compiler.available():
            return f"needs a CUDA compiler: {compiler.ADVICE}"
        program = Program(task, device)
        if refusal := (
            layout_refusal(task)
            or self.kernel_refusal(task, config)
            or self.build(task, config, program)
        ):
            return refusal
        if any(launch.shared_bytes > device.shared_bytes for launch in program.launches):
            return "needs more shared memory than this GPU has"
        return program if program.fits() else "too large for 32-bit indices"


def layout_refusal(task: ContractionTask) -> str | None:
    if task.empty:
        return "there is nothing to sum"
    if not all(aligned(spec) for name in task.operands if (spec := getattr(task, name))):
        return "needs aligned operands in native byte order"
    return None


def vendor_seconds(task: ContractionTask, passes: int = 1) -> float:
    """Return a model's time for a vendor's library, which nears a typical GPU's peak rate."""
    multiprocessors = (
        task.backend.device.multiprocessors if isinstance(task.backend, CudaBackend) else 100
    )
    rate = {2: 4e12, 4: 3.5e11}.get(task.types.promoted.itemsize, 2e11)
    moved = sum(map(footprint, task.factors)) + (2 * passes - 1) * task.out.nbytes
    busy = max(task.flops / rate, moved / BYTES_PER_SECOND) / multiprocessors
    return (passes + 1) * LAUNCH_SECONDS + busy


class CublasAlgorithm(Algorithm):
    backend = "cuda_vendor"
    # cuBLAS promises the same bits only while a single stream is in use.
    reproducible = False

    def workspace(self, task: ContractionTask, config: Config) -> int:
        if not isinstance(task.backend, CudaBackend):
            return 0
        limit = task.settings.workspace_limit
        return cublas.workspace_bytes(task.backend.device, task.out.size, limit)

    def estimate(self, task: ContractionTask, config: Config) -> float:
        return vendor_seconds(task)


class TorchAlgorithm(Algorithm, Generic[C]):
    """PyTorch's own operator, which brings cuDNN and cuBLAS, or MIOpen and rocBLAS."""

    backend: str | None = "cuda_vendor"
    # These libraries choose their own algorithms, transforms and atomic additions among them.
    precision = "default"
    reproducible = False
    priority = 2 * VENDOR_PRIORITY

    @property
    def version(self) -> str:  # type: ignore[override]
        return str(getattr(sys.modules.get("torch"), "__version__", "1"))

    def refusal(self, task: C, config: Config) -> str | None:
        specs = [spec for name in task.operands if (spec := getattr(task, name))]
        if any(family(spec.kind) != TORCH for spec in specs):
            return "needs PyTorch tensors"
        if kind_of(task.types.promoted) != "f" or len({spec.dtype for spec in specs}) > 1:
            return "needs operands and a result of one floating-point type"
        return layout_refusal(task)
