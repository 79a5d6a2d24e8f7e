"""Scales the input in a pass of its own."""

from typing import Any

from .....model.specs import TensorSpec
from ....conv.operator import conv_bias
from ....elementwise.operator import elementwise
from ...separate import MIDDLE, Part, Separate, some_axes


class ScaleFirst(Separate):
    name = "separate"

    def parts(self, task: Any, middle: TensorSpec) -> list[Part]:
        values, factors = task.problem.values, (*middle.shape[:2], 1, 1)
        first = {
            "a": ("x", task.x),
            "b": ("scale", some_axes(task.scale, factors, (0, 1))),
            "c": ("shift", some_axes(task.shift, factors, (0, 1))),
            "out": (MIDDLE, middle),
        }
        second = {
            "x": (MIDDLE, middle),
            "bias": ("bias", some_axes(task.bias, task.w.shape[:1], (1,))),
            **{name: (name, getattr(task, name)) for name in ("w", "z", "out")},
        }
        names = "stride", "padding", "dilation", "groups", "activation"
        return [
            Part(elementwise, first, {"activation": values["before"]}),
            Part(conv_bias, second, {name: values[name] for name in names}),
        ]
