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


ALGORITHMS = _Tiled.variants(scalar_name="cuda_tiled")
