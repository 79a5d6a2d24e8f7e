"""Fourier transforms of overlapping tiles, in one to three dimensions.

A call whose weights make direct sums faster, or that a transform cannot take, runs as `direct`.
"""

from types import MappingProxyType

from ....model.algorithm import Config
from ..task import FilterTask
from ._native import NativeFilter


class Fft(NativeFilter):
    name = "fft"
    precision = "default"
    # A cap on the side of a tile, below which a model chooses. A 1-D tile is a side squared.
    space = MappingProxyType({"tile": (1 << 14, 128, 48)})

    def needs_no_python(self, task: FilterTask, config: Config) -> bool:
        return not task.direct and super().needs_no_python(task, config)

    def kernel_refusal(self, task: FilterTask, config: Config) -> str | None:
        if task.direct:
            return "the call asks for direct sums"
        return super().kernel_refusal(task, config)
