"""The types of one problem: what operands promote to, what sums run in, and what comes out."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from ..model.errors import bad_argument
from ..model.specs import QuantSpec, TensorSpec, dtype_name, dtype_of
from .quantised import STORAGES

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
UINT8: DType = np.dtype(np.uint8)

_NO_BFLOAT16 = "a type that NumPy has; for bfloat16, install ml_dtypes"


class Types(NamedTuple):
    """All are in native byte order."""

    # What the operands promote to: int32 for two 8-bit integers. It is the bias's type too.
    promoted: DType
    # float32 for 16-bit floats, else `promoted`.
    accumulator: DType
    result: DType
    # Whether the operands are quantised, so that kernels get a `quant` operand.
    quantised: bool
    # The storage that the sums are requantised to, if `out_dtype` is a QuantType.
    requantised: str | None

    @property
    def dequantised(self) -> bool:
        """Whether quantised operands give real numbers: the sums times their scale."""
        return self.quantised and kind_of(self.result) == "f"


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def kind_of(dtype: DType) -> str:
    """Return NumPy's letter for the kind of a dtype, with bfloat16 as a float."""
    return "f" if dtype.kind == "V" and dtype.type.__name__ == "bfloat16" else dtype.kind


def is_byte(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 1


def check_numeric(operator: str, name: str, dtype: DType) -> None:
    if kind_of(dtype) not in "biufc":
        allowed = "a bool, integer, float or complex type"
        if dtype.names == ("bfloat16",):  # How a key describes it when NumPy has no such type.
            raise bad_argument(operator, name, "bfloat16", _NO_BFLOAT16, wrong_type=True)
        raise bad_argument(operator, name, dtype_name(dtype), allowed, wrong_type=True)


def derive(
    operator: str, operands: dict[str, TensorSpec], out_dtype: Any, counts: bool = False
) -> Types:
    """Return the types for two named operands, or raise if they do not go together. With `counts`,
    a bool beside an 8-bit integer is one too, so that their sums do not wrap at 8 bits."""
    (first_name, first), (second_name, second) = operands.items()
    if first.quant or second.quant:
        return _quantised(operator, operands, out_dtype)
    check_numeric(operator, f"{first_name}.dtype", first.dtype)
    check_numeric(operator, f"{second_name}.dtype", second.dtype)
    promoted, accumulator = _promote(first.dtype, second.dtype)
    if counts and is_byte(promoted):
        promoted = accumulator = INT32
    if out_dtype is None:
        return Types(promoted, accumulator, promoted, False, None)
    if type(out_dtype) is QuantSpec:
        allowed = f"a dtype, since {first_name} and {second_name} are not Quantized"
        raise bad_argument(operator, "out_dtype", out_dtype, allowed, wrong_type=True)
    result = read_dtype(operator, out_dtype)
    if promoted.kind == "c" and result.kind != "c":
        allowed = "a complex type, as the operands are complex"
        raise bad_argument(operator, "out_dtype", dtype_name(result), allowed, wrong_type=True)
    return Types(promoted, accumulator, result, False, None)


def keeping(dtype: DType) -> Types:
    """Return the types of an operator whose result has its input's type."""
    dtype = native(dtype)
    half = kind_of(dtype) == "f" and dtype.itemsize == 2
    return Types(dtype, FLOAT32 if half else dtype, dtype, False, None)


def check_addend(operator: str, name: str, addend: TensorSpec, types: Types) -> None:
    """Check that a bias or `z` can join the sums without promoting them."""
    check_numeric(operator, f"{name}.dtype", addend.dtype)
    found: Any = addend
    if addend.quant and not types.quantised:
        allowed = "a plain array, since the operands are not Quantized"
    elif types.quantised and name == "z" and not addend.quant:
        allowed = "a Quantized, as the operands are"
    elif addend.quant and name == "bias" and addend.quant.storage != "int32":
        allowed = "int32 at the product of the operands' scales"
    elif addend.quant and addend.quant.storage == "int32" and not addend.quant.symmetric:
        allowed = "a zero point of 0 with int32 storage"
    elif addend.quant and addend.quant.storage != "int32" and addend.quant.per_channel:
        allowed = "one scale for the whole array"
    elif _RANKS[kind_of(addend.dtype)] > _RANKS[kind_of(types.promoted)]:
        name, found = f"{name}.dtype", dtype_name(addend.dtype)
        allowed = f"{dtype_name(types.promoted)}, or a type that casts to it within its kind"
    else:
        return
    raise bad_argument(operator, name, found, allowed, wrong_type=True)


_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


@lru_cache(maxsize=256)
def _promote(first: DType, second: DType) -> tuple[DType, DType]:
    if is_byte(first) and is_byte(second):
        return INT32, INT32
    try:
        promoted = native(np.promote_types(first, second))
    except TypeError:  # bfloat16 has no common type with some others, but float32 holds it.
        promoted = np.result_type(*(FLOAT32 if d.kind == "V" else d for d in (first, second)))
    return promoted, FLOAT32 if kind_of(promoted) == "f" and promoted.itemsize == 2 else promoted


def _quantised(operator: str, operands: dict[str, TensorSpec], out_dtype: Any) -> Types:
    for position, (name, spec) in enumerate(operands.items()):
        if not spec.quant:
            allowed = "a Quantized, as the other operand is"
            raise bad_argument(operator, name, spec, allowed, wrong_type=True)
        if spec.quant.storage == "int32":
            allowed = "'int8', 'uint8' or 'uint4'"
            raise bad_argument(operator, f"{name}'s storage", "int32", allowed, wrong_type=True)
        if spec.quant.per_channel and position == 0:
            raise bad_argument(operator, name, spec, "one scale and zero point for the whole array")
    if out_dtype is None:
        return Types(INT32, INT32, INT32, True, None)
    if type(out_dtype) is QuantSpec:
        if out_dtype.per_channel:
            allowed = "one scale and zero point for the whole result"
            raise bad_argument(operator, "out_dtype", out_dtype, allowed)
        return Types(INT32, INT32, STORAGES[out_dtype.storage][0], True, out_dtype.storage)
    result = read_dtype(operator, out_dtype)
    if kind_of(result) != "f":
        allowed = "a QuantType or a float type, as the operands are Quantized"
        raise bad_argument(operator, "out_dtype", dtype_name(result), allowed, wrong_type=True)
    return Types(INT32, INT32, result, True, None)


def read_dtype(operator: str, value: Any) -> DType:
    spelling = str(value).removeprefix("torch.") if type(value).__module__ == "torch" else value
    try:
        if type(value) is TensorSpec:  # NumPy would take the array's dtype.
            raise TypeError
        dtype = native(dtype_of(spelling))
    except ImportError:
        raise bad_argument(operator, "out_dtype", value, _NO_BFLOAT16, wrong_type=True) from None
    except (TypeError, ValueError, SyntaxError):
        allowed = "a dtype or a QuantType"
        raise bad_argument(operator, "out_dtype", value, allowed, wrong_type=True) from None
    check_numeric(operator, "out_dtype", dtype)
    return dtype
