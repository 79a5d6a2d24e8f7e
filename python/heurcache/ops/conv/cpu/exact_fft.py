"""An integer image filter by Fourier transforms in float64, where rounding gives the exact sums."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....model.algorithm import Config, Plan
from ....model.errors import Decline
from ....opkit.algorithm import Kernel
from ....opkit.memory import distinct
from ....opkit.task import cast, footprint
from ....opkit.types import FLOAT64, Array
from ..task import ConvTask
from ._real_fft import ThroughRealFft

# Up to this bound on the sums, the numerical contract keeps their error below 0.02.
_LARGEST_SUM = 2.0**36


class ExactFft(ThroughRealFft):
    name = "exact_fft"
    accumulators = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (2, 4, 8))

    def stage(self, task: ConvTask, config: Config) -> ConvTask:
        return task.plain().replace(x=cast(task.x, FLOAT64), w=cast(task.w, FLOAT64))

    def kernel_workspace(self, task: ConvTask, config: Config) -> int:
        return super().kernel_workspace(task, config) + footprint(task.w) + 16 * task.out.size

    def kernel_estimate(self, task: ConvTask, config: Config) -> float:
        return (
            3e-5
            + super().kernel_estimate(task, config)
            + (task.x.size + 4 * task.out.size) * 0.5e-9
        )

    def bind_kernel(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Kernel:
        correlate, once = self.real_filter(task, config), distinct(task.w)[:1]

        def run(x: Array, w: Array, bias: Any, z: Any, out: Array, scales: Any) -> None:
            if max(x.max(), -x.min()) * np.abs(w[once]).sum((1, 2, 3)).max() > _LARGEST_SUM:
                raise Decline("the sums might not be exact in float64")
            sums = correlate(x, w)
            # Going through int64 makes an overflow wrap.
            np.copyto(out, np.rint(sums, out=sums).astype(np.int64), casting="unsafe")

        return Kernel(run)
