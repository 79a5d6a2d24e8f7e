"""The activations in NumPy. `src/kernels/cpu/activations.def` names and numbers them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import _cpu
from .types import Array


class Activation(NamedTuple):
    # Overwrites its argument.
    apply: Callable[[Array], object]
    # For cost models: the passes that `apply` makes over an array, and the copies that it holds.
    passes: int
    copies: int = 0


def _relu(values: Array) -> None:
    np.maximum(values, values.dtype.type(0), out=values)


def _sigmoid(values: Array) -> None:
    np.exp(np.negative(values, out=values), out=values)
    values += 1
    np.reciprocal(values, out=values)


def _hswish(values: Array) -> None:
    gate = values + 3
    np.clip(gate, 0, 6, out=gate)
    gate /= 6
    values *= gate


_IN_NUMPY = {
    None: Activation(lambda values: None, 0),
    "relu": Activation(_relu, 2),
    "sigmoid": Activation(_sigmoid, 10),
    "hswish": Activation(_hswish, 10, copies=1),
}
ACTIVATIONS = {name: _IN_NUMPY[name] for name in _cpu.ACTIVATIONS}


def number(name: str | None) -> int:
    """Return the number by which CPU and CUDA kernels know an activation."""
    return _cpu.ACTIVATIONS.index(name)
