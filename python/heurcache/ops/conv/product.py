"""The `matmul` of filters with windows that GEMM-shaped convolutions delegate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...backends.cpu import blas
from ...model.algorithm import Plan
from ...model.problem import Problem
from ...model.specs import TensorSpec, contiguous_strides
from ...opkit.memory import viewer
from ...opkit.types import Array
from ..matmul.operator import matmul
from .task import ConvTask


def prefers_channels_last(task: ConvTask) -> bool:
    """Whether to put channels fastest. It follows the caller's `out`, so staging cannot flip it."""
    result, axis = task.result, task.result_channel_axis
    if axis is None or task.filters == 1:
        return False
    return (
        abs(result.strides[axis])
        == min(
            abs(stride)
            for size, stride in zip(result.shape, result.strides, strict=True)
            if size > 1
        )
        and task.out_height * task.out_width > 1
    )


class Product:
    """Computes some images and rows of a dense `out` from dense filters and windows.

    `x` holds the windows if the kernel is 1×1. If it is None they are unfolded, as (images, groups,
    terms, outputs), or with channels last as (images, groups, outputs, terms).
    """

    def __init__(self, task: ConvTask, images: int, rows: int, x: TensorSpec | None) -> None:
        self._last = last = prefers_channels_last(task)
        groups, terms, outputs = task.groups, task.terms, rows * task.out_width
        filters, order = task.filters // groups, (0, 2, 3, 1) if last else None

        shape: tuple[int, ...]
        shape = (images, groups, outputs, terms) if last else (images, groups, terms, outputs)
        interleaved = (0, 2, 1, 3) if x and last else None
        strides = contiguous_strides(shape, task.x.dtype.itemsize, interleaved)
        self._windows = TensorSpec(shape, task.x.dtype, strides, alignment=x.alignment if x else 16)

        shape = (groups, terms, filters) if last else (groups, filters, terms)
        strides = contiguous_strides(shape, task.w.dtype.itemsize, (0, 2, 1) if last else None)
        self._filters = TensorSpec(shape, task.w.dtype, strides, alignment=task.w.alignment)

        size = task.out.dtype.itemsize
        image, channel, _, column = contiguous_strides(task.out.shape, size, order)
        shape = (images, groups, outputs, filters) if last else (images, groups, filters, outputs)
        strides = (image, channel * filters, *((column, channel) if last else (channel, column)))
        whole = (images, rows) == (task.batch, task.out_height)
        alignment = task.out.alignment if whole else size
        self._out = TensorSpec(shape, task.out.dtype, strides, alignment=alignment)
        self._task, self._x = task, x

    def problem(self) -> Problem:
        a, b = (self._windows, self._filters) if self._last else (self._filters, self._windows)
        return matmul.problem(a, b, out=self._out)

    def _among_native_layers(self) -> bool:
        return self._task.packed and self._task.types.accumulator == np.float32

    def bind(self, child: Plan) -> Callable[[Array, Array, Array], Any]:
        """Return a function of the windows, the filters and a tile of `out`."""
        run, last, shape = child.runner, self._last, self._out.shape
        if (
            self._among_native_layers()
            and child.candidate.name == "blas"
            and child.origin != "pinned"
        ):
            # The BLAS's threads would spin on through the next layers and halve their speed, which
            # no trial of this one shows.
            run = blas.limited(run, self._task.settings.replace(threads=1))
        view_windows = viewer(self._x or self._windows, self._windows)
        view_filters = viewer(self._task.w, self._filters)
        windows_shape, unfolded = self._windows.shape, self._x is None

        def multiply(windows: Array, w: Array, out: Array) -> None:
            windows = windows.reshape(windows_shape) if unfolded else view_windows(windows)
            if last:
                target = out.transpose(0, 2, 3, 1).reshape(shape[0], shape[2], shape[1], shape[3])
                run(windows, view_filters(w), False, False, None, target.swapaxes(1, 2))
            else:
                run(view_filters(w), windows, False, False, None, out.reshape(shape))

        return multiply
