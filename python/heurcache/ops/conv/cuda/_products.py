"""A convolution task as a product for the kernels."""

from __future__ import annotations

from ....opkit.cuda.program import INDEX_LIMIT
from ....opkit.cuda.work import ONE_FRAME, Epilogue, Operand, Product, Window, strides_of
from ....opkit.geometry import Axis
from ..task import ConvTask


def geometry_refusal(task: ConvTask) -> str | None:
    padded = (max(a.length, a.outputs) + a.before + abs(a.after) for a in task.axes)
    if max(padded) > INDEX_LIMIT:
        return "too large for 32-bit indices"
    return None


def is_pointwise(task: ConvTask) -> bool:
    return max(*task.kernel, *task.stride) == 1 and not task.padded


def product(task: ConvTask, groups: int) -> Product:
    """Return the task with an inner batch for each of `groups`, which is 1 for depthwise.

    Rows have three axes. So the images of a 3-D task are the outer batch, and not the first axis.
    """
    filters, depth = task.filters // groups, task.channels // task.groups
    missing = 3 - len(task.axes)

    def image(name: str, channels: int) -> Operand:
        strides = strides_of(task, name)
        n, c, *steps = strides if len(strides) > 1 else (0, *strides, *(0 for _ in task.axes))
        outer, *rows = (0, n, *[0] * (missing - 1), *steps) if missing else (n, *steps)
        return Operand.of(task, name, (outer, c * channels * (groups > 1), *rows, c))

    first, second, *taps = strides_of(task, "w")
    o, c = (second, first) if task.transposed else (first, second)
    group = first * (task.w.shape[0] // groups) * (groups > 1)
    frame, y, x = *[0] * missing, *taps
    bias, z = (image(name, filters) if getattr(task, name) else None for name in ("bias", "z"))
    lengths = (task.batch, 1)[:missing]
    frames, rows, columns = [Axis(length, 1, 1, 1, 0, 0) for length in lengths] + [*task.axes]
    plane = (number for pair in zip(rows[:5], columns[:5], strict=True) for number in pair)
    return Product(
        image("x", depth),
        Operand.of(task, "w", (0, group, c, y, x, o)),
        image("out", filters),
        batch=(1 if missing else task.batch, groups),
        rows=(frames.outputs, rows.outputs, columns.outputs),
        cols=filters,
        depth=depth,
        window=Window._make((*plane, *(frames[:5] if not missing else ONE_FRAME), task.transposed)),
        epilogue=Epilogue.of(task, bias, z, filters),
        frame_bytes=frame,
    )
