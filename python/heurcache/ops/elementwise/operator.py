"""The private operators `elementwise` and `batch_norm`."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any, Self

import numpy as np

from ...opkit import arguments
from ...opkit.activations import Activation
from ...opkit.formula import FormulaTask, Reader, define, roles, with_rank
from ...opkit.types import Array

# In the order of the native kernel's `Operation`.
_OPERATIONS = ("multiply", "add", "subtract", "divide", "maximum", "minimum")


class ElementwiseTask(FormulaTask):
    roles = roles("a", "b", "c")
    native_operator = "elementwise"
    mixes = True

    @classmethod
    def read(cls, reader: Reader) -> Self:
        names = [name for name in "abc" if name == "a" or reader.values[name] is not None]
        shapes = [reader.array(name).shape for name in names]
        if out := arguments.optional_tensor(reader.operator, "out", reader.values["out"]):
            shape = out.shape
        else:  # `spread` rejects those that do not fit.
            columns = zip_longest(*map(reversed, shapes), fillvalue=1)
            shape = tuple(next((n for n in sizes if n != 1), 1) for sizes in columns)[::-1]
        inputs = [reader.spread(name, shape or (1,)) for name in "abc"]
        whole = (spec for spec in inputs if spec and shape and 0 not in spec.strides)
        like = next(whole, inputs[0]) if reader.first.shape != shape else None
        out = with_rank(reader.result(shape, like), 1, in_front=True)
        operation = reader.one_of("operation", _OPERATIONS)
        return cls.of(reader, [*inputs, out], range(out.ndim), operation=operation)

    def formula(self, *inputs: Any) -> Array:
        a, b, c = inputs
        if b is not None:
            getattr(np, _OPERATIONS[self.attributes["operation"]])(a, b, out=a)
        return a if c is None else a + c  # type: ignore[no-any-return]


class BatchNormTask(ElementwiseTask):
    roles = roles("x", "scale", "shift")

    @classmethod
    def read(cls, reader: Reader) -> Self:
        x = reader.array("x", range(2, 6))
        reader.array("scale")
        vectors = [reader.along(name, x.shape, 1) for name in ("scale", "shift")]
        return cls.of(reader, [x, *vectors, reader.result(x.shape)], range(x.ndim), operation=0)


@define(ElementwiseTask)
def elementwise(
    a: Any,
    b: Any = None,
    c: Any = None,
    operation: str = "multiply",
    *,
    activation: Activation = None,
    out: Any = None,
) -> Any:
    """Return `activation(operation(a, b) + c)`, broadcast together or to the shape of `out`.

    Without `b`, the operation gives `a`: so `elementwise(a, out=view)` is a copy. It may
    convert between float32 and the 16-bit floats, and the inputs may mix those.
    """


@define(BatchNormTask)
def batch_norm(
    x: Any, scale: Any, shift: Any = None, *, activation: Activation = None, out: Any = None
) -> Any:
    """Return `activation(x * scale + shift)`, with a scale and a shift for each channel."""
