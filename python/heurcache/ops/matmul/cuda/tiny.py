"""Many tiny matrices, with a kernel compiled for their exact shape."""

from __future__ import annotations

from ....backends.cuda.compiler import Instance
from ....model.algorithm import Config
from ....model.specs import TensorSpec
from ....opkit.cuda.algorithm import ProgramAlgorithm
from ....opkit.cuda.program import BYTES_PER_SECOND, Launch, Program, source_type
from ....opkit.cuda.work import CHUNK
from ....opkit.task import footprint
from ....opkit.tiling import ceil_div
from ....opkit.types import kind_of
from ..task import MatmulTask
from ._products import products

_LARGEST = 16
# Below this, compiling for the shape would not repay itself.
_FEWEST = 64


class Tiny(ProgramAlgorithm[MatmulTask]):
    name = "cuda_tiny"
    # It declines a batch of one.
    batch_invariant = False
    # The shared memory of a block, in KiB.
    space = {"kib": (16, 40)}  # noqa: RUF012

    def kernel_refusal(self, task: MatmulTask, config: Config) -> str | None:
        specs = task.a, task.b, task.out
        if max(task.m, task.k, task.n) > _LARGEST or len(task.batch) != 1 or task.count < _FEWEST:
            return (
                f"needs one batch axis of {_FEWEST} or more matrices, with sides up to {_LARGEST}"
            )
        if kind_of(task.out.dtype) != "f" or len({spec.dtype for spec in specs}) > 1:
            return "needs operands and a result of one floating-point type"
        if any(spec.alignment < CHUNK for spec in specs):
            return f"needs operands aligned to {CHUNK} bytes"
        if not (_layout(task.a) and _layout(task.b) and task.out.contiguous):
            return "needs dense matrices that follow one another"
        return None

    def build(self, task: MatmulTask, config: Config, program: Program) -> None:
        kernel, count = instance(task.a, task.b, config["kib"])
        [product] = products(task)
        launch = Launch(kernel, product, (ceil_div(task.count, count), 1), (kernel.threads, 1))
        moved = footprint(task.a) + footprint(task.b) + task.out.nbytes
        program.add(launch, 0.9 * moved / BYTES_PER_SECOND)


def instance(a: TensorSpec, b: TensorSpec, kib: int) -> tuple[Instance, int]:
    """Return the kernel, and the number of matrices that each of its blocks takes."""
    (m, k), n, size = a.shape[1:], b.shape[2], a.dtype.itemsize
    # Each block's first matrix must start on a chunk.
    unit = CHUNK // size
    count = max(1, min(kib * 1024 // ((m * k + k * n + m * n) * size), 1024) // unit) * unit
    arguments = source_type(a.dtype), m, k, n, _layout(a), _layout(b), count
    threads = min(256, ceil_div(count * n, 32) * 32)
    return Instance("tiny", ", ".join(map(str, arguments)), threads, blocks=2), count


def _layout(spec: TensorSpec) -> str | None:
    """Return an operand's `TinyLayout`, if it has one."""
    (_, rows, cols), size = spec.shape, spec.dtype.itemsize
    matrix = TensorSpec((rows, cols), spec.dtype, spec.strides[1:])
    if spec.strides[0] not in (0, rows * cols * size):
        return None
    shared = str(spec.strides[0] == 0).lower()
    if matrix.contiguous:
        return f"TinyLayout<{cols}, 1, {shared}>"
    return f"TinyLayout<1, {rows}, {shared}>" if matrix._dense((1, 0)) else None
