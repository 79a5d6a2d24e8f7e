"""The activations in NumPy. `src/kernels/cpu/activations.def` names and numbers them."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _cpu
from ..model.errors import bad_argument
from ..model.problem import visible
from .arguments import is_real
from .types import FLOAT32, Array

# As callers spell it: None, a name, or ("leaky_relu", slope).
Activation: TypeAlias = str | tuple[str, float] | None

_LEAKY = "leaky_relu"
_NAMES = tuple(name for name in _cpu.ACTIVATIONS if name != _LEAKY)
_LARGEST_SLOPE = float(np.finfo(FLOAT32).max)


class Form(NamedTuple):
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


def _hsigmoid(values: Array) -> None:
    values += 3
    np.clip(values, 0, 6, out=values)
    values /= 6


def _tanh_gate(values: Array) -> None:
    values *= (values * values * 0.044715 + 1) * math.sqrt(8 / math.pi)
    _sigmoid(values)


@cache
def _erfc_series(degree: int) -> Array:
    """NumPy has no erfc. With t = 2 / (2 + a), erfc(a) × exp(a²) / t is smooth, so it has a short
    Chebyshev series. This one has t from 0.1 to 1, and past that erfc is below 1e-140."""

    def scaled(points: Array) -> Array:
        steps = 0.55 + 0.45 * points
        return np.array([math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t for t in steps])

    return np.polynomial.chebyshev.chebinterpolate(scaled, degree)


def _normal_gate(values: Array) -> None:
    series = _erfc_series(10 if values.dtype == FLOAT32 else 24).astype(values.dtype)
    t = np.maximum(2 / (2 + np.abs(values) * math.sqrt(0.5)), 0.1)
    tail = np.polynomial.chebyshev.chebval((t - 0.55) / 0.45, series)
    tail *= 0.5 * t * np.exp(-0.5 * values * values)
    values[...] = np.where(values > 0, 1 - tail, tail)


def _gated(gate: Callable[[Array], None], values: Array) -> None:
    factor = values.copy()
    gate(factor)
    values *= factor


def _leaky_relu(slope: float, values: Array) -> None:
    values[...] = np.where(values < 0, values * slope, values)


_FORMS = {
    None: Form(lambda values: None, 0),
    "relu": Form(_relu, 2),
    "sigmoid": Form(_sigmoid, 10),
    "hswish": Form(partial(_gated, _hsigmoid), 10, copies=1),
    "relu6": Form(lambda values: np.clip(values, 0, 6, out=values), 3),
    "silu": Form(partial(_gated, _sigmoid), 12, copies=1),
    "gelu": Form(partial(_gated, _normal_gate), 60, copies=9),
    "gelu_tanh": Form(partial(_gated, _tanh_gate), 17, copies=3),
    "hsigmoid": Form(_hsigmoid, 8),
    "tanh": Form(lambda values: np.tanh(values, out=values), 8),
}


def read(operator: str, name: str, value: Any) -> Activation:
    """Return an argument that names an activation, in its normal form."""
    if value is None or isinstance(value, str):
        if value in _NAMES:
            return _NAMES[_NAMES.index(value)]
    elif isinstance(value, tuple | list) and len(value) == 2:
        kind, slope = value
        finite = is_real(slope) and abs(float(slope)) <= _LARGEST_SLOPE
        if isinstance(kind, str) and kind == _LEAKY and finite:
            return _LEAKY, float(slope)
    allowed = f"one of {', '.join(map(repr, _NAMES))}, or ({_LEAKY!r}, slope) with a finite slope"
    raise bad_argument(operator, name, visible(value), allowed)


def form(activation: Activation) -> Form:
    if isinstance(activation, tuple):
        return Form(partial(_leaky_relu, activation[1]), 12, copies=3)
    return _FORMS[activation]


def number(activation: Activation) -> int:
    """Return the number by which CPU and CUDA kernels know an activation."""
    return _cpu.ACTIVATIONS.index(activation[0] if isinstance(activation, tuple) else activation)


def slope(activation: Activation) -> float:
    """Return the slope of a leaky ReLU, else 0."""
    return activation[1] if isinstance(activation, tuple) else 0.0


def steepest(activation: Activation) -> float:
    """Return the most by which an activation magnifies an error. Of the curves, that is hswish."""
    return max(1.5, abs(slope(activation))) if activation else 1.0


def native_attributes(activation: Activation, name: str = "activation") -> dict[str, Any]:
    """Return the attributes by which native kernels know an activation."""
    slope_name = "slope" if name == "activation" else f"{name}_slope"
    extra = {slope_name: activation[1]} if isinstance(activation, tuple) else {}
    return {name: number(activation), **extra}
