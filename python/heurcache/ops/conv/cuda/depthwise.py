"""One filter for each channel, in any layout and with no workspace."""

from __future__ import annotations

from ....backends.cuda.compiler import Instance
from ....model.algorithm import Config
from ....opkit.cuda import direct
from ....opkit.cuda.algorithm import ProgramAlgorithm
from ....opkit.cuda.program import BYTES_PER_SECOND, Launch, Program, source_type
from ....opkit.cuda.work import RUN, Product
from ....opkit.tiling import ceil_div
from ..task import ConvTask
from ._products import geometry_refusal, product

_THREADS = 128
# Four runs of a 16-bit type fill two sectors of the cache.
_RUNS = (4, 2, 1)
# The outputs that a window slides over.
_STRIP = 4
_SHARED_BYTES = 48 * 1024


def instance(types: str, side: int) -> Instance:
    """Return the kernel for filters of `side` × `side`, or of any shape if that is 0."""
    return Instance("depthwise", f"{types}, {side}", _THREADS, blocks=2)


def sliding_instance(dtype: str, stride: int) -> Instance:
    """Return the kernel for 3×3 filters that shares its loads among neighbouring outputs."""
    return Instance("depthwise", f"{dtype}, {stride}, {_STRIP}", _THREADS, blocks=2)


class Depthwise(ProgramAlgorithm[ConvTask]):
    name = "cuda_depthwise"
    # More pixels for each thread spread the cost of loading weights, but leave fewer blocks.
    space = {"pixels": (_STRIP, 1)}  # noqa: RUF012

    def kernel_refusal(self, task: ConvTask, config: Config) -> str | None:
        if not task.depthwise or task.filters != task.channels:
            return "needs one filter for each channel"
        if _run_bytes(task) > _SHARED_BYTES:
            return "the kernel is too large for shared memory"
        return geometry_refusal(task)

    def build(self, task: ConvTask, config: Config, program: Program) -> None:
        whole = product(task, 1).with_(splits=config["pixels"])
        all_runs = ceil_div(task.channels, RUN)
        runs = next(n for n in _RUNS if n <= all_runs and n * _run_bytes(task) <= _SHARED_BYTES)
        pixels, across = _THREADS // runs, ceil_div(all_runs, runs)
        if whole.splits == _STRIP and _slides(task, whole):
            kernel = sliding_instance(source_type(task.x.dtype), whole.window.stride_x)
            images, lines, length = whole.rows
            down = ceil_div(images * lines * ceil_div(length, _STRIP), pixels)
        else:
            kernel = instance(direct.type_arguments(program), 3 if task.kernel == (3, 3) else 0)
            down = ceil_div(whole.row_count, pixels * whole.splits)
        rows_fastest = whole.a.rows_fastest
        launch = Launch(
            kernel,
            whole,
            (across * down, 1),
            (pixels, runs) if rows_fastest else (runs, pixels),
            runs * _run_bytes(task),
            rows_fastest,
            fastest=across,
        )
        # Most loads hit the cache, and a thread's share of the weights costs about one pixel.
        moved = all_runs * RUN * whole.row_count * task.x.dtype.itemsize * (1 + task.terms / 9)
        program.add(launch, moved * (1 + 0.5 / whole.splits) / BYTES_PER_SECOND)


def _slides(task: ConvTask, whole: Product) -> bool:
    window, dtype = whole.window, task.types.promoted
    if task.kernel != (3, 3) or window.stride_x > 2 or window.dilation_x > 1:
        return False
    same = task.x.dtype == task.w.dtype == dtype
    return same and whole.a.wide and bool(whole.common_epilogue(dtype))


def _run_bytes(task: ConvTask) -> int:
    return task.terms * RUN * task.types.accumulator.itemsize
