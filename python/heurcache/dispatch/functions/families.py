"""Splits a problem of a user's operator into its sizes and the rest, which names its family.

`src/core/families.pxi` finds the same sizes in a key's words.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...model.codec import encode
from ...model.names import without_unit
from ...model.specs import Opaque, Sized, TensorSpec, dtype_name, steps_overlap, type_name

_MOST_SIZES = 64


class Outline:
    """`names` says what each of `sizes` is, and `integers` which are the values of integers."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.sizes: list[float] = []
        self.names: list[str] = []
        self.integers: list[int] = []
        text = repr([self._rest(value, name) for name, value in values.items()])
        self.family = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]

    def _rest(self, value: Any, name: str) -> Any:
        """Take a value's sizes, and return what is left of it."""
        if type(value) is TensorSpec:
            rest = (
                self._kind(value),
                dtype_name(value.dtype),
                value.device,
                self._layout(value),
                value.ndim,
            )
            sizes = {f"{name}.shape[{axis}]": size for axis, size in enumerate(value.shape)}
            return rest if self._take(sizes) else (*rest, value.shape)
        if type(value) is Sized:
            item, count = self._rest(value.item, f"{name}[0]"), len(value.sizes)
            names = [f"{name}.shape[{axis}]" for axis in range(count)]
            if count == 1:
                names = [f"len({name})"]
            elif "sparse" in type_name(value.type) + value.traits:
                names[-1] = f"{name}.nnz"
            taken = self._take(dict(zip(names, value.sizes, strict=True)))
            return type_name(value.type), value.traits, item, count if taken else value.sizes
        if self._is_size(value) and self._take({name: value}):
            self.integers += [] if isinstance(value, float) else [len(self.sizes) - 1]
            return "number"
        if type(value) is not Opaque and isinstance(value, tuple | list):
            return [self._rest(item, f"{name}[{place}]") for place, item in enumerate(value)]
        if type(value) is dict:
            return {key: self._rest(item, key) for key, item in value.items()}
        return encode(value)

    def _take(self, sizes: Mapping[str, float]) -> bool:
        # A problem with more numbers than this has no near neighbours.
        if len(self.sizes) + len(sizes) > _MOST_SIZES:
            return False
        self.names += sizes
        self.sizes += map(float, sizes.values())
        return True

    def _is_size(self, value: Any) -> bool:
        number = type(value) is int or isinstance(value, np.integer | float)
        return number and abs(value) < 2**63 and math.isfinite(value)

    def _kind(self, spec: TensorSpec) -> str:
        return spec.kind

    def _layout(self, spec: TensorSpec) -> str:
        """Code that is right for one kind of stride can be wrong for another."""
        if (layout := spec.layout) != "any":
            return layout
        steps = {axis: step for axis, step in enumerate(spec.strides) if spec.shape[axis] > 1}
        order = sorted(steps, key=lambda axis: -abs(steps[axis]))
        if (least := min(steps.values())) <= 0:
            signs = {axis: step < 0 for axis, step in steps.items() if step <= 0}
            layout = f"reversed or broadcast {signs}"
        elif spec.extent[1] == spec.nbytes:
            layout = "transposed"
        else:
            layout = "sliced" if least == spec.dtype.itemsize else "strided"
        # The core's `layout_word` must agree, and it knows no size of an element.
        if steps_overlap(((spec.shape[axis], step) for axis, step in steps.items() if step), 1):
            layout = f"overlapping {layout}"
        return layout if order == list(steps) else f"{layout} {order}"


class FormerOutline(Outline):
    """As release 0.1 filed problems, by which its plans still predict."""

    def _is_size(self, value: Any) -> bool:
        return super()._is_size(value) and (isinstance(value, float) or abs(value) > 4)

    def _kind(self, spec: TensorSpec) -> str:
        return without_unit(spec.kind)

    def _layout(self, spec: TensorSpec) -> str:
        return spec.layout
