"""A matrix product as its algorithms see it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from ...model.specs import TensorSpec
from ...opkit.contraction.task import ContractionTask
from ...opkit.task import Role, stacked
from ...opkit.types import Array


@dataclass(eq=False)
class MatmulTask(ContractionTask):
    """out = a @ b, whatever the caller's ranks and transposes. It has no bias, `z` or activation.

    a    (*batch, m, k)
    b    (*batch, k, n)
    out  (*batch, m, n)

    Neighbouring batch axes are merged where strides allow, so `batch` mostly has one axis or none.
    Strides are in bytes; those of inputs may be negative, and are 0 along a broadcast axis. That of
    an axis of length 1 means nothing.
    """

    roles: ClassVar[Mapping[str, Role]] = {"a": Role.INPUT, "b": Role.WEIGHTS, "out": Role.RESULT}
    native_operator: ClassVar[str] = "matmul"
    channel_axis: ClassVar[int] = -1

    a: TensorSpec
    b: TensorSpec
    batch: tuple[int, ...]
    m: int
    k: int
    n: int

    @property
    def count(self) -> int:
        """The number of products."""
        return math.prod(self.batch)

    def with_large_batch(self) -> Self:
        count, rows = 1 << 10, 1 << 12
        a, out = (stacked(stacked(spec, rows, 1), count, 2) for spec in (self.a, self.out))
        return self.replace(a=a, b=stacked(self.b, count, 2), out=out, batch=(count,), m=rows)

    def terms_at(
        self, first: Array, second: Array, index: tuple[Array, ...], padding: int
    ) -> tuple[Array, Array]:
        *batch, row, column = index
        return first[*batch, row], second.swapaxes(-1, -2)[*batch, column]
