"""A complex image filter as four real ones, each by Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....model.algorithm import Config, Plan
from ....opkit.algorithm import Kernel
from ....opkit.types import Array
from ..task import ConvTask
from ._real_fft import ThroughRealFft


class ComplexFft(ThroughRealFft):
    name = "complex_fft"
    precision = "default"
    accumulators = (np.dtype(np.complex64), np.dtype(np.complex128))

    def kernel_workspace(self, task: ConvTask, config: Config) -> int:
        return super().kernel_workspace(task, config) + task.out.nbytes

    def kernel_estimate(self, task: ConvTask, config: Config) -> float:
        return 2e-5 + 4 * super().kernel_estimate(task, config) + task.out.size * 2e-9

    def bind_kernel(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Kernel:
        correlate = self.real_filter(task, config)

        def run(x: Array, w: Array, bias: Any, z: Any, out: Array, scales: Any) -> None:
            # The first step reads all of w, so it declines before anything is written.
            np.subtract(correlate(x.real, w.real), correlate(x.imag, w.imag), out=out.real)
            np.add(correlate(x.real, w.imag), correlate(x.imag, w.real), out=out.imag)

        return Kernel(run)
