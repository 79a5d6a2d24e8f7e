"""Random values for the arguments that count by their sizes, where sizes and a type say enough."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backends import for_device
from ..model.algorithm import Untunable
from ..model.specs import Opaque, Sized, TensorSpec, type_name

_LETTERS = np.frombuffer(b"abcdefghijklmnopqrstuvwxyz     ", np.uint8)
_WORD = 8
# The most that one element takes, as a Python object or with its indices, and its copies in trials.
_ELEMENT_BYTES = 200


def sized_value(value: Sized, random: np.random.Generator, make: Callable[[Any], Any]) -> Any:
    """Return a value that a key counts as `value`, or None. `make` does the same for an array."""
    kind, count, name = value.type, value.sizes[-1], type_name(value.type)
    if _elements(value) * _ELEMENT_BYTES > for_device("cpu").free_memory():
        raise Untunable(f"there is no memory for {value}")
    if kind is str:
        return _text(count, random)
    if kind in (bytes, bytearray):
        return kind(random.bytes(count))
    if kind in (list, tuple):
        items = _items(value.item, count, random, make)
        return None if items is None else kind(items)
    numeric = value.traits.startswith(("int", "uint", "float", "complex", "bool"))
    if name.startswith("pandas.") and name.endswith(".Series") and numeric:
        return kind(make(TensorSpec((count,), value.traits)))
    if name.startswith("scipy.sparse.") and "scipy.sparse" in sys.modules and numeric:
        values, shape = make(TensorSpec((count,), value.traits)), value.sizes[:-1]
        indices = _indices(shape, count, random)
        return indices and kind(sys.modules["scipy.sparse"].coo_array((values, indices), shape))
    if name == "torch.Tensor" and value.traits.startswith(("sparse_coo", "sparse_cs")):
        return _sparse_tensor(value, random)
    return None


def _elements(value: Any) -> int:
    if type(value) is TensorSpec:
        return max(value.nbytes // _ELEMENT_BYTES, 1)
    return value.sizes[-1] * _elements(value.item) if type(value) is Sized else 1


def _text(length: int, random: np.random.Generator) -> str:
    return bytes(random.choice(_LETTERS, length)).decode()


def _items(item: Any, count: int, random: np.random.Generator, make: Callable[[Any], Any]) -> Any:
    if type(item) is not Opaque:
        return [make(item) for _ in range(count)]
    if item.type is str:
        return [_text(_WORD, random) for _ in range(count)]
    if item.type in (bool, int, float, complex):
        return make(TensorSpec((count,), item.type)).tolist()
    return None


def _indices(shape: tuple[int, ...], count: int, random: np.random.Generator) -> Any:
    """Return the coordinates of distinct elements, or None if there cannot be as many."""
    if not shape or not count <= math.prod(shape) < 2**63:
        return None
    return np.unravel_index(np.sort(random.choice(math.prod(shape), count, replace=False)), shape)


def _sparse_tensor(value: Sized, random: np.random.Generator) -> Any:
    import torch

    *shape, count = value.sizes
    indices, traits = _indices(tuple(shape), count, random), value.traits.split()
    if indices is None or len(traits) != 3:
        return None
    layout, dtype = (vars(torch).get(name) for name in traits[:2])
    if not isinstance(layout, torch.layout) or not isinstance(dtype, torch.dtype):
        return None
    values = torch.from_numpy(random.uniform(1, 8, count)).to(dtype)
    places = torch.from_numpy(np.stack(indices))
    made = torch.sparse_coo_tensor(places, values, shape, device=traits[2], check_invariants=True)
    return made.coalesce().to_sparse(layout=layout)
