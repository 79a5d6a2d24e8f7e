"""A 1×1 convolution through `matmul`, which brings its vendor tier, and then one pass to finish."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....model.algorithm import Config, Plan
from ....model.problem import Problem
from ....model.specs import TensorSpec, contiguous_strides
from ....opkit.cuda.algorithm import ProgramAlgorithm, vendor_seconds
from ....opkit.cuda.calls import ArrayKernel, by_address
from ....opkit.cuda.operands import gpu, result_allocator, viewer
from ....opkit.cuda.program import LAUNCH_SECONDS, Program
from ....opkit.cuda.work import CHUNK, merged_stride, strides_of
from ....opkit.task import Source
from ...matmul.operator import matmul
from ..task import ConvTask
from ._products import is_pointwise, product


class _Matrices(NamedTuple):
    """`out` is (images, groups, filters, pixels), or with channels last (..., pixels, filters)."""

    x: TensorSpec
    w: TensorSpec
    out: TensorSpec
    channels_last: bool


class Pointwise(ProgramAlgorithm[ConvTask]):
    name = "cuda_pointwise"

    def kernel_refusal(self, task: ConvTask, config: Config) -> str | None:
        if not is_pointwise(task):
            return "needs a 1×1 kernel with stride 1 and no padding"
        if task.zero_points:
            return "needs zero points of 0"
        if _pixel_stride(task, "x") is None:
            return "needs the pixels of x evenly spaced"
        return None

    def build(self, task: ConvTask, config: Config, program: Program) -> None:
        if _writes_out(task):
            return
        matrices, whole = _matrices(task), product(task, task.groups)
        sums = matrices.out
        image, group, *steps = sums.strides
        channel, pixel = reversed(steps) if matrices.channels_last else steps
        rows = image, pixel * task.width, pixel
        # The finishing pass gets the sums in the place of x.
        a = whole.a._replace(
            dtype=sums.dtype, alignment=CHUNK, batch=(0, group), row=rows, col=channel
        )
        program.transfer(whole.with_(a=a, b=None, depth=whole.cols))

    def workspace(self, task: ConvTask, config: Config) -> int:
        return 0 if self.refusal(task, config) or _writes_out(task) else _matrices(task).out.nbytes

    def children(self, task: ConvTask, config: Config) -> Sequence[Problem]:
        if self.refusal(task, config):
            return ()
        x, w, out, channels_last = _matrices(task)
        a, b = (x, w) if channels_last else (w, x)
        return [matmul.problem(a, b, out_dtype=out.dtype, out=out)]

    def estimate(self, task: ConvTask, config: Config) -> float | None:
        finishing = super().estimate(task, config)
        # Making views of the operands takes the host longer than a launch.
        return None if finishing is None else finishing + vendor_seconds(task) + 2 * LAUNCH_SECONDS

    def bind(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> ArrayKernel:
        matrices, child = _matrices(task), children[0].runner
        view_x, view_w = viewer(task, "x", matrices.x), viewer(task, "w", matrices.w)

        def multiply(x: Any, w: Any, out: Any) -> None:
            a, b = (view_x(x), view_w(w)) if matrices.channels_last else (view_w(w), view_x(x))
            child(a, b, False, False, matrices.out.dtype, out)

        if _writes_out(task):
            allocate, view_out = result_allocator(task), viewer(task, "out", matrices.out)

            def run(x: Any, w: Any, bias: Any, z: Any, out: Any, scales: Any) -> Any:
                out = allocate() if out is None else out
                multiply(x, w, view_out(out))
                return out

            return ArrayKernel(run)

        allocate = gpu(task).library(task.x.kind).allocator(matrices.out)
        finishing = task.replace(sources={**task.sources, "x": Source(matrices.out)})
        finish = by_address(finishing, super().bind(task, config, ()))

        def run_and_finish(x: Any, w: Any, *others: Any) -> Any:
            sums = allocate()
            multiply(x, w, sums)
            return finish(sums, w, *others)

        return ArrayKernel(run_and_finish)


def _pixel_stride(task: ConvTask, name: str) -> int | None:
    return merged_stride((task.height, task.width), strides_of(task, name)[2:])


def _writes_out(task: ConvTask) -> bool:
    return not task.has_epilogue and _pixel_stride(task, "out") is not None


def _matrices(task: ConvTask) -> _Matrices:
    groups, depth, filters = task.groups, task.terms, task.filters // task.groups
    pixels = task.height * task.width
    last = not product(task, groups).out.rows_fastest

    def stack(spec: TensorSpec, shape: Sequence[int], strides: Sequence[int]) -> TensorSpec:
        order = (0, 1, 3, 2) if last else (0, 1, 2, 3)
        shape, strides = ([values[axis] for axis in order] for values in (shape, strides))
        return TensorSpec(shape, spec.dtype, strides, spec.device, spec.alignment, spec.kind)

    def images(name: str, channels: int) -> TensorSpec:
        image, channel = strides_of(task, name)[:2]
        strides = image, channel * channels, channel, _pixel_stride(task, name) or 0
        return stack(getattr(task, name), (task.batch, groups, channels, pixels), strides)

    each, channel = strides_of(task, "w")[:2]
    w = stack(task.w, (1, groups, filters, depth), (0, each * filters, each, channel))
    if _writes_out(task):
        return _Matrices(images("x", depth), w, images("out", filters), last)
    shape, dtype = (task.batch, groups, filters, pixels), task.types.accumulator
    strides = contiguous_strides(shape, dtype.itemsize, (0, 1, 3, 2) if last else None)
    sums = stack(TensorSpec((), dtype, device=task.x.device, kind=task.x.kind), shape, strides)
    return _Matrices(images("x", depth), w, sums, last)
