"""Convolution as `matmul` on unfolded windows, a few images or rows of outputs at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....backends.cpu import costs
from ....model.algorithm import Config, Plan
from ....model.problem import Problem
from ....opkit.algorithm import BuiltinAlgorithm, Kernel
from ....opkit.contraction import sums
from ....opkit.task import dense, remembered
from ....opkit.tiling import ceil_div, tile_shape, tiles
from ....opkit.types import Array
from ..product import Product, prefers_channels_last
from ..task import CHANNELS_LAST, ConvTask
from ..windows import patch_shape, windows

# Unfolded windows should stay in cache, yet give each packing of the weights enough work.
_FEWEST_OUTPUTS = 512
_MOST_BYTES = 32 << 20


class Im2col(BuiltinAlgorithm[ConvTask]):
    name = "im2col"
    fuses = False
    batch_invariant = True

    def stage(self, task: ConvTask, config: Config) -> ConvTask:
        task = task.plain()
        order = CHANNELS_LAST if prefers_channels_last(task) else None
        return task.replace(w=dense(task.w, order), out=dense(task.out, order))

    def kernel_refusal(self, task: ConvTask, config: Config) -> str | None:
        if _bytes(task, 1, 1) > _MOST_BYTES:
            return f"one row of outputs unfolds to more than {_MOST_BYTES >> 20} MiB"
        return None

    def kernel_workspace(self, task: ConvTask, config: Config) -> int:
        return _bytes(task, *_tile(task))

    def kernel_children(self, task: ConvTask, config: Config) -> Sequence[Problem]:
        return [product.problem() for product in _products(task).values()]

    def kernel_estimate(self, task: ConvTask, config: Config) -> float:
        images, rows = _tile(task)
        count = ceil_div(task.batch, images) * ceil_div(task.out_height, rows)
        positions = task.batch * task.out_height * task.out_width
        unfolded = positions * task.groups * task.terms
        last = prefers_channels_last(task)
        # NumPy pays for each run of neighbouring elements that it copies.
        depth = task.channels // task.groups * (task.kernel[1] if task.groups == 1 else 1)
        run = depth if last else task.out_width
        copying = unfolded * (task.x.dtype.itemsize * 0.06e-9 + 6e-9 / run)
        copying += unfolded * 0.4e-9 if task.stride[1] > 1 and not last else 0
        product = sums.product_seconds(
            images * task.groups,
            task.filters // task.groups,
            task.terms,
            rows * task.out_width,
            sums.working_type(task),
            task.settings.threads,
        )
        return 1.5e-5 + count * (2.5e-5 + product) + copying + task.x.nbytes * 0.15e-9

    def bind_kernel(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Kernel:
        last, sizes = prefers_channels_last(task), _tile(task)
        multiply = {
            size: product.bind(child)
            for (size, product), child in zip(_products(task).items(), children, strict=True)
        }
        taps = slice(0, task.kernel[0]), slice(0, task.kernel[1])
        columns = slice(0, task.out_width)
        grouped = (task.batch, task.groups, -1, task.height, task.width)
        # From (images, groups, channels, kh, kw, rows, columns) to the order of w's terms.
        axes = (0, 1, 5, 6, 3, 4, 2) if last else range(7)

        def run(x: Array, w: Array, bias: Any, z: Any, out: Array, scales: Any) -> None:
            x = x.reshape(grouped)
            for images, rows in tiles((task.batch, task.out_height), sizes):
                view = windows(task, x[images], (rows, columns), taps, x.dtype, channels_last=last)
                unfolded, target = np.ascontiguousarray(view.transpose(axes)), out[images, :, rows]
                multiply[target.shape[0], target.shape[2]](unfolded, w, target)
                del view, unfolded

        return Kernel(run)


def _bytes(task: ConvTask, images: int, rows: int) -> int:
    height, width = patch_shape(task, (rows, task.out_width), task.kernel)
    elements = task.channels * height * width + task.groups * task.terms * rows * task.out_width
    return images * elements * task.x.dtype.itemsize


@remembered
def _tile(task: ConvTask) -> tuple[int, ...]:
    """Return how many images and rows of outputs are unfolded at a time."""
    enough = _bytes(task, 1, ceil_div(_FEWEST_OUTPUTS, task.out_width))
    budget = min(max(costs.CORE_CACHE, enough), _MOST_BYTES)
    shape = task.batch, task.out_height
    return tile_shape(shape, (0, 1), lambda s: _bytes(task, *s) <= budget)


def _products(task: ConvTask) -> dict[tuple[int, int], Product]:
    """Return the product for a whole tile, and for the last one if that is smaller."""
    images, rows = _tile(task)
    sizes = (images, rows), (task.batch % images or images, task.out_height % rows or rows)
    return {size: Product(task, *size, None) for size in sizes}
