"""The layout and address of any array: NumPy, PyTorch, CuPy, PyCUDA or another DLPack producer."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .. import _core
from ..model.errors import ArgumentTypeError, Error
from ..model.specs import MAX_ALIGNMENT, Opaque, Sized, TensorSpec, dtype_of, type_name

_DLPACK_KINDS = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_DLPACK_KINDS |= {10: "float8_e4m3fn", 12: "float8_e5m2"}

# Gives the ordinal of the GPU that holds an address. That takes a driver, so `backends` adds it.
device_finder: list[Callable[[int], int]] = []


def spec_of(array: Any) -> TensorSpec:
    return locate(array)[0]


def address_of(array: Any) -> int:
    """Return the address of an array's first element, on its device."""
    return locate(array)[1]


def locate(array: Any) -> tuple[TensorSpec, int]:
    """Return an array's spec and the address of its first element."""
    kind = type_name(type(array))
    if isinstance(array, np.ndarray):
        address = array.ctypes.data
        alignment = _alignment(address)
        return TensorSpec(array.shape, array.dtype, array.strides, "cpu", alignment, kind), address
    try:
        if hasattr(array, "requires_grad"):  # PyTorch exports no tensor that requires a gradient.
            spec, address = _core.dlpack_layout(array.detach())[:2]
            device, alignment = spec.device, spec.alignment
            return TensorSpec(
                spec.shape, spec.dtype, spec.strides, device, alignment, kind
            ), address
        if interface := getattr(array, "__cuda_array_interface__", None):
            return _cuda_layout(array, interface, kind)
        return _core.dlpack_layout(array)[:2]
    except Error:
        raise
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise ArgumentTypeError(f"cannot read the layout of this {kind}: {reason}") from error


def overlapping(arrays: Sequence[Any]) -> list[tuple[int, int, list[int]]]:
    """Group arrays of one device into disjoint ranges of addresses: (start, stop, positions)."""
    ranges = []
    for position, array in enumerate(arrays):
        spec, address = locate(array)
        low, high = spec.extent
        ranges.append((address + low, address + high, position))
    groups: list[tuple[int, int, list[int]]] = []
    for start, stop, position in sorted(ranges):
        if groups and start < groups[-1][1]:
            first, last, members = groups[-1]
            members.append(position)
            groups[-1] = first, max(last, stop), members
        else:
            groups.append((start, stop, [position]))
    return groups


def _cuda_layout(array: Any, interface: dict[str, Any], kind: str) -> tuple[TensorSpec, int]:
    address, shape, strides = interface["data"][0], interface["shape"], interface.get("strides")
    ordinal = getattr(getattr(array, "device", None), "id", None)
    if ordinal is None:
        ordinal = device_finder[0](address)
    # The interface spells bfloat16 as two raw bytes, so prefer the array's own dtype.
    dtype = getattr(array, "dtype", None)
    dtype = dtype if isinstance(dtype, np.dtype) else interface["typestr"]
    layout = tuple(shape), dtype, None if strides is None else tuple(strides)
    return _recent_spec(*layout, f"cuda:{ordinal}", _alignment(address), kind), address


# These arrays are described on every call, and building a spec takes as long as a kernel's launch.
_recent_spec = lru_cache(maxsize=1024)(TensorSpec)


def _alignment(address: int) -> int:
    address |= MAX_ALIGNMENT
    return address & -address


def _dlpack_dtype(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    try:
        if lanes == 1:
            return dtype_of(_DLPACK_KINDS[code].format(bits))
    except (KeyError, TypeError, ImportError):
        pass
    # NumPy has no such type. Raw bytes under its name keep it apart from others in a key.
    name = _DLPACK_KINDS.get(code, f"dlpack{code}_{{}}").format(bits)
    return np.dtype([(name, f"V{(bits * lanes + 7) // 8}")])


_core.install(
    tensor_spec=TensorSpec,
    opaque=Opaque,
    sized=Sized,
    name_of_type=type_name,
    spec_of_array=spec_of,
    dtype_of_dlpack=_dlpack_dtype,
)
