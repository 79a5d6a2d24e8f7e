"""The tiled matrix product of filters with windows that are unfolded only as tiles are loaded.

It wants channels fastest in `x` and in the filters, and packs whichever are not.
"""

from __future__ import annotations

from collections.abc import Iterable

from ....model.algorithm import Config
from ....opkit.cuda import tiles
from ....opkit.cuda.work import CHUNK, Operand, Product, Window, merged_stride
from ..task import ConvTask
from ._products import geometry_refusal, is_pointwise, product

# With fewer filters in each of several groups, nearly all of a tile would be wasted.
_NARROWEST_GROUP = 4


class _ImplicitGemm(tiles.TiledAlgorithm[ConvTask]):
    def kernel_refusal(self, task: ConvTask, config: Config) -> str | None:
        if task.groups > 1 and task.filters < _NARROWEST_GROUP * task.groups:
            return f"needs at least {_NARROWEST_GROUP} filters in each group"
        return super().kernel_refusal(task, config) or geometry_refusal(task)

    def products(self, task: ConvTask, math: tiles.Math) -> Iterable[Product]:
        plain = product(task, task.groups)
        # Whether the planar form applies depends on the batch's stride, and it swaps the factors.
        if not is_pointwise(task) or not math.takes_wide_b or task.settings.batch_invariant:
            return [plain]
        return [_planar(plain) or plain]


ALGORITHMS = _ImplicitGemm.variants(scalar_name="implicit_gemm")


def _planar(plain: Product) -> Product | None:
    """Return a 1×1 convolution as filters × pixels, if that reads a channels-first x in place."""
    (x, w), epilogue = plain.factors, plain.epilogue
    images, *plane = plain.rows

    def transposed(operand: Operand) -> Operand | None:
        image, *steps = operand.row
        if (pixel := merged_stride(plane, steps)) is None:
            return None
        return operand._replace(batch=(image, operand.batch[1]), row=(0, 0, operand.col), col=pixel)

    given = x, plain.out, epilogue.bias, epilogue.z
    pixels, out, bias, z = turned = [operand and transposed(operand) for operand in given]
    if not (pixels and out) or turned.count(None) != given.count(None):
        return None
    if pixels.col != x.dtype.itemsize or not pixels.aligned(CHUNK, x.col):
        return None
    return Product(
        w._replace(row=(0, 0, w.col), col=w.row[0]),
        pixels._replace(row=(x.col, 0, 0)),
        out,
        batch=(images, plain.batch[1]),
        rows=(1, 1, plain.cols),
        cols=plane[0] * plane[1],
        depth=plain.depth,
        window=Window(1, plain.cols),
        epilogue=epilogue._replace(bias=bias, z=z),
    )
