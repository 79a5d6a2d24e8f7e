"""The checks on arguments that every built-in operator makes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..backends import for_device
from ..model.backend import Backend
from ..model.errors import bad_argument
from ..model.problem import visible
from ..model.settings import Settings
from ..model.specs import QuantSpec, TensorSpec, contiguous_strides, dtype_name, steps_overlap
from .types import Types, native


def tensor(operator: str, name: str, value: Any) -> TensorSpec:
    if type(value) is not TensorSpec:
        allowed = "an array"
        if hasattr(visible(value), "__dlpack__"):
            allowed += " whose memory can be read, unlike a meta tensor's or one's under vmap"
        raise bad_argument(operator, name, visible(value), allowed, wrong_type=True)
    return value


def optional_tensor(operator: str, name: str, value: Any) -> TensorSpec | None:
    return None if value is None else tensor(operator, name, value)


def is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, int | np.integer) and type(value) is not bool)


def is_real(value: Any) -> bool:
    return isinstance(value, float | np.floating) or (is_integer(value) and abs(value) < 2**1023)


def flag(operator: str, name: str, value: Any) -> bool:
    if isinstance(value, int | np.bool_ | np.integer) and value in (0, 1):
        return bool(value)
    raise bad_argument(operator, name, visible(value), "True or False", wrong_type=True)


def one_of(operator: str, name: str, value: Any, allowed: Iterable[str | None]) -> Any:
    for option in allowed:
        if value is option or (isinstance(value, str) and value == option):
            return option
    raise bad_argument(operator, name, visible(value), "one of " + ", ".join(map(repr, allowed)))


def backend_for(
    operator: str, tensors: Mapping[str, TensorSpec | None], settings: Settings
) -> Backend:
    """Return the back end that runs the problem, having checked that its arrays are together."""
    first_name, first = next(iter(tensors.items()))
    assert first
    for name, spec in tensors.items():
        if spec and spec.device != first.device:
            allowed = f"{first.device!r}, where {first_name} is"
            raise bad_argument(operator, f"{name}'s device", spec.device, allowed)
    return for_device(settings.device or "cpu" if first.device == "cpu" else first.device)


def result_spec(
    operator: str,
    inputs: Sequence[TensorSpec],
    types: Types,
    shape: tuple[int, ...],
    order: Sequence[int] | None,
    values: Mapping[str, Any],
) -> TensorSpec:
    """Return the spec of `out` if it is given and right, else that of the array to allocate."""
    first, quant = inputs[0], None
    if types.requantised:
        quant = values["out_dtype"]
    elif types.quantised and not types.dequantised:
        quant = QuantSpec(
            "int32", any(spec.quant and spec.quant.per_channel for spec in inputs), True
        )
    if values["out"] is None:
        if math.prod(max(size, 1) for size in shape) * types.result.itemsize >= 2**63:
            raise bad_argument(operator, "the result's shape", shape, "one that memory can hold")
        if types.result.char in "gG" and first.kind.startswith("torch."):
            found, allowed = dtype_name(types.result), "one that PyTorch has"
            raise bad_argument(operator, "the result's type", found, allowed, wrong_type=True)
        strides = contiguous_strides(shape, types.result.itemsize, order)
        return TensorSpec(shape, types.result, strides, first.device, kind=first.kind, quant=quant)

    out = tensor(operator, "out", values["out"])
    if out.shape != shape:
        raise bad_argument(operator, "out.shape", out.shape, f"the result's, {shape}")
    found, wanted = _type_name(out.dtype, out.quant), _type_name(types.result, quant)
    if found != wanted:
        raise bad_argument(
            operator, "out's type", found, f"the result's, {wanted}", wrong_type=True
        )
    if out.size and steps_overlap(zip(out.shape, out.strides, strict=True), out.dtype.itemsize):
        allowed = "strides that give each element its own memory"
        raise bad_argument(operator, "out.strides", out.strides, allowed)
    return out


def _type_name(dtype: np.dtype[Any], quant: QuantSpec | None) -> str:
    return f"Quantized {quant.storage}" if quant else dtype_name(native(dtype))
