"""Writes the whole result of the 1×1 layer before the depthwise one starts."""

from typing import Any

from .....model.specs import TensorSpec
from ....conv.operator import conv_bias
from ...separate import MIDDLE, Part, Separate, some_axes


class ExpandFirst(Separate):
    name = "separate"

    def parts(self, task: Any, middle: TensorSpec) -> list[Part]:
        values, filters = task.problem.values, middle.shape[1]
        first = {
            "x": ("x", task.x),
            "w": ("w", task.w),
            "bias": ("bias", some_axes(task.bias, (filters,), (1,))),
            "out": (MIDDLE, middle),
        }
        second = {
            "x": (MIDDLE, middle),
            "w": ("taps", task.taps),
            "bias": ("taps_bias", some_axes(task.taps_bias, (filters,), (1,))),
            "out": ("out", task.out),
        }
        options = {name: values[name] for name in ("stride", "padding", "activation")}
        return [
            Part(conv_bias, first, {"activation": values["between"]}),
            Part(conv_bias, second, options | {"groups": filters}),
        ]
