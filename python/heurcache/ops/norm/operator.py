"""The private operators `softmax`, `layer_norm` and `group_norm`, as PyTorch defines them."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from ...opkit import arguments
from ...opkit.activations import Activation
from ...opkit.formula import FormulaTask, Reader, define, roles, with_rank
from ...opkit.types import Array


class SoftmaxTask(FormulaTask):
    roles = roles("x")
    native_operator = "softmax"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        x, axis = reader.array("x"), reader.axis("axis")
        return cls.of(reader, [x, reader.result(x.shape)], _others(x.ndim, axis), axis=axis)

    def formula(self, *inputs: Any) -> Array:
        x, axis = inputs[0], self.attributes["axis"]
        powers = np.exp(x - x.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)  # type: ignore[no-any-return]


class LayerNormTask(FormulaTask):
    roles = roles("x", "weight", "bias")
    native_operator = "layer_norm"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        x, axis = reader.array("x"), reader.axis("axis")
        vectors = [reader.along(name, x.shape, axis) for name in ("weight", "bias")]
        views = [x, *vectors, reader.result(x.shape)]
        return cls.of(reader, views, _others(x.ndim, axis), axis=axis, eps=reader.real("eps"))

    def standardised(self, x: Array, axis: int) -> Array:
        x = x - x.mean(axis, keepdims=True)
        variance = np.square(x).mean(axis, keepdims=True)
        return x / np.sqrt(variance + self.attributes["eps"])  # type: ignore[no-any-return]

    def formula(self, *inputs: Any) -> Array:
        return _affine(self.standardised(inputs[0], self.attributes["axis"]), *inputs[1:])


class GroupNormTask(LayerNormTask):
    native_operator = "group_norm"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        given, groups = reader.array("x", (2, 3, 4)), reader.values["groups"]
        if not arguments.is_integer(groups) or groups < 1 or given.shape[1] % groups:
            raise reader.bad("groups", f"a divisor of x's {given.shape[1]} channels")
        x = with_rank(given, 4, in_front=False)
        vectors = [reader.along(name, x.shape, 1) for name in ("weight", "bias")]
        out = with_rank(reader.result(given.shape), 4, in_front=False)
        return cls.of(reader, [x, *vectors, out], [0], groups=int(groups), eps=reader.real("eps"))

    def formula(self, *inputs: Any) -> Array:
        x, weight, bias = inputs
        groups = x.reshape(len(x), self.attributes["groups"], -1)
        return _affine(self.standardised(groups, 2).reshape(x.shape), weight, bias)


def _others(rank: int, axis: int) -> list[int]:
    return [other for other in range(rank) if other != axis]


def _affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@define(SoftmaxTask)
def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    """Return `exp(x)` over its sum along an axis."""


@define(LayerNormTask)
def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    axis: int = -1,
    eps: float = 1e-5,
    *,
    out: Any = None,
) -> Any:
    """Return `(x - mean) / sqrt(variance + eps) * weight + bias`, along one axis."""


@define(GroupNormTask)
def group_norm(
    x: Any,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    activation: Activation = None,
    out: Any = None,
) -> Any:
    """Normalise each image's groups of channels, scale and shift each channel, and activate."""
