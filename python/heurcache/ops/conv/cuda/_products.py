"""A convolution task as a product for the kernels."""

from __future__ import annotations

from ....opkit.cuda.program import INDEX_LIMIT
from ....opkit.cuda.work import Epilogue, Operand, Product, Window, strides_of
from ..task import ConvTask


def geometry_refusal(task: ConvTask) -> str | None:
    sides = zip((task.height, task.width), task.padding, strict=True)
    if max(side + sum(padding) for side, padding in sides) > INDEX_LIMIT:
        return "too large for 32-bit indices"
    return None


def is_pointwise(task: ConvTask) -> bool:
    return task.kernel == (1, 1) and task.stride == (1, 1) and not task.padded


def product(task: ConvTask, groups: int) -> Product:
    """Return the task with an inner batch for each of `groups`, which is 1 for depthwise."""
    filters, depth = task.filters // groups, task.w.shape[1]

    def image(name: str, channels: int) -> Operand:
        strides = strides_of(task, name)
        n, c, y, x = strides if len(strides) == 4 else (0, strides[0], 0, 0)
        return Operand.of(task, name, (0, c * channels * (groups > 1), n, y, x, c))

    o, c, y, x = strides_of(task, "w")
    weights = Operand.of(task, "w", (0, o * filters * (groups > 1), c, y, x, o))
    bias, z = (image(name, filters) if getattr(task, name) else None for name in ("bias", "z"))
    y_x = [(axis.length, axis.taps, axis.stride, axis.dilation, axis.before) for axis in task.axes]
    return Product(
        image("x", depth),
        weights,
        image("out", filters),
        batch=(1, groups),
        rows=(task.batch, task.out_height, task.out_width),
        cols=filters,
        depth=depth,
        window=Window(*(number for pair in zip(*y_x, strict=True) for number in pair)),
        epilogue=Epilogue.of(task, bias, z, filters),
    )
