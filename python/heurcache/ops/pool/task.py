"""Pooling as its algorithms see it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ...model.specs import TensorSpec
from ...opkit import geometry
from ...opkit.geometry import Axis
from ...opkit.task import Role, TensorTask


@dataclass(eq=False)
class PoolTask(TensorTask):
    """`x` and `out` are (batch, channels, height, width). A window leaves the padding out."""

    roles: ClassVar[Mapping[str, Role]] = {"x": Role.INPUT, "out": Role.RESULT}
    native_operator: ClassVar[str] = "max_pool"

    x: TensorSpec
    axes: tuple[Axis, ...]

    def native_attributes(self) -> Mapping[str, Any]:
        attributes = geometry.native_attributes(self.axes)
        del attributes["pad_after"]  # The shape of `out` says how far the windows go.
        return attributes | {"window": [axis.taps for axis in self.axes]}
