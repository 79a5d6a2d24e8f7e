"""The skeleton of a filter that puts other types through the Fourier kernel for real numbers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ....model.algorithm import Config
from ....model.errors import Decline
from ....model.specs import TensorSpec
from ....opkit.types import Array, DType
from ..task import ConvTask
from ._native import PlaneFilter


class ThroughRealFft(PlaneFilter):
    """Its staged `x` and `w` are real, or complex and read one part at a time."""

    kernel_name = "fft"
    fuses = False

    def native_task(self, task: ConvTask) -> ConvTask:
        real = _real_type(task)
        x, w = (TensorSpec(spec.shape, real, spec.strides) for spec in task.factors)
        return task.replace(x=x, w=w, out=TensorSpec(task.out.shape, real))

    def real_filter(self, task: ConvTask, config: Config) -> Callable[[Array, Array], Array]:
        """Return a function of a real `x` and `w`, which makes an array of their sums."""
        kernel, shape, real = self.planned(task, config), task.out.shape, _real_type(task)

        def correlate(x: Array, w: Array) -> Array:
            sums = np.empty(shape, real)
            if not kernel(x, w, None, None, sums, None):
                raise Decline("the kernel is not finite")
            return sums

        return correlate


def _real_type(task: ConvTask) -> DType:
    return np.dtype(task.x.dtype.char.lower())
