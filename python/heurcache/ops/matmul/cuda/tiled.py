"""Tiles in shared memory, multiplied by scalar units or by tensor cores."""

from __future__ import annotations

from collections.abc import Iterable

from ....opkit.cuda import tiles
from ....opkit.cuda.work import Product
from ..task import MatmulTask
from ._products import products, with_shared_b_folded


class _Tiled(tiles.TiledAlgorithm[MatmulTask]):
    def products(self, task: MatmulTask, math: tiles.Math) -> Iterable[Product]:
        return map(with_shared_b_folded, products(task))


class Scalar(_Tiled):
    name = "cuda_tiled"
    maths = tiles.SCALAR
    space = tiles.space(maths)


class TensorCore(_Tiled):
    name = "tensor_core"
    maths = tiles.TENSOR
    space = tiles.space(maths)


class SplitTf32(_Tiled):
    name = "split_tf32"
    precision = "default"
    maths = tiles.SPLIT_TF32
    space = tiles.space(maths)


class Tf32(_Tiled):
    name = "tf32"
    precision = "fast"
    maths = tiles.TF32
    space = tiles.space(maths)


class SplitK(_Tiled):
    name = "split_k"
    # The number of parts depends on the size of the batch.
    batch_invariant = False
    splits = True
    maths = (*tiles.SCALAR, *tiles.TENSOR)
    space = {"tile": ("64x64", "128x128")}  # noqa: RUF012
