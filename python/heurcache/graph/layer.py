"""A built-in operator with its options and weights, as a network calls it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from .. import _core
from ..dispatch.dispatcher import Dispatcher
from ..model.algorithm import Plan, Runner, Task
from ..model.problem import Problem
from ..model.settings import current
from ..model.specs import TensorSpec
from ..opkit import runner
from ..opkit.host import Weights
from ..opkit.types import Array
from ..planner.state import rankings_of
from .nodes import Constant, Node
from .operators import OPERATORS, operator_of

T = TypeVar("T")

_ACTIVATIONS_OF_0_1 = None, "relu", "sigmoid", "hswish"

_shared: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def shared(key: Hashable, make: Callable[[], T]) -> T:
    """Return the object that some network has under this key, or else a new one."""
    found = _shared.get(key)
    return _shared.setdefault(key, make()) if found is None else found  # type: ignore[no-any-return]


def array_of(constant: Constant) -> Array:
    return shared(("array", constant.key), lambda: np.array(constant.load(), order="C"))


class Layer(Dispatcher):
    """Takes the arrays of `operands` by position, and last `out`. Its calls pose the operator's own
    problems, so they are planned, tuned, recorded and stored as direct calls are."""

    def __init__(
        self,
        kind: str,
        operands: Sequence[str],
        weights: Mapping[str, Array | None],
        options: Mapping[str, Any],
    ) -> None:
        operator, names = operator_of(kind), (*operands, "out")
        by_position = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, by_position) for name in names])
        modes = dict.fromkeys(names, _core.OPERAND)
        super().__init__(operator._definition, signature, modes, parent=operator)
        self.operands = tuple(operands)
        self.summary = _summary(kind, operands, weights, options)
        self._weights = Weights(**weights) if weights else None
        template = operator.problem(**dict.fromkeys(names, TensorSpec(())), **weights, **options)
        self._template = template.with_values(packed=True) if weights else template

    @staticmethod
    def of(node: Node) -> Layer:
        """Return the layer for a node. It owns the weights if they are all constant."""
        owned = getattr(operator_of(node.kind)._definition, "layer_operands", ())
        given = {name: node.operands.get(name) for name in owned}
        weights = {name: x for name, x in given.items() if isinstance(x, Constant | None)}
        weights = weights if weights == given else {}
        operands = tuple(name for name in node.operands if name not in weights)
        keys = tuple(x and x.key for x in weights.values())

        def make() -> Layer:
            arrays = {name: array_of(x) if x else None for name, x in weights.items()}
            return Layer(node.kind, operands, arrays, node.options)

        return shared((node.kind, operands, keys, *node.options.items()), make)

    def entry(self, arrays: Sequence[Array]) -> Any:
        """Return the cache's entry for a call under the current settings, or None."""
        return _core.plans.get(self._key(tuple(arrays)).under(current()))

    def plan(self, arrays: Sequence[Array]) -> Plan:
        return self._entry(self._task(tuple(arrays))[1]).plan

    def _problem(self, key: _core.Key) -> Problem:
        return self._template.with_values(**dict(zip(self._names, key.values(), strict=True)))

    def _may_be_missing(self, task: Task) -> bool:
        """What release 0.1 tuned for a model has only convolutions, with few activations."""
        knows = rankings_of(task).knows
        others = {traits.name for traits in OPERATORS.values()} - {"conv_bias", "matmul"}
        activation = task.problem.values.get("activation")
        new = task.problem.operator != "conv_bias" or activation not in _ACTIVATIONS_OF_0_1
        return new and knows("conv_bias") and not any(map(knows, others))

    def _runner(self, plan: Plan) -> Runner:
        positions = {name: place for place, name in enumerate(self._names)}
        return runner.build(self._title, plan, positions, self._weights)


def _summary(
    kind: str, operands: Sequence[str], weights: Mapping[str, Any], options: Mapping[str, Any]
) -> str:
    """Name the work: "conv2d 64×3×7×7, add, relu"."""
    if kind == "elementwise":
        kind = options.get("operation", "" if options else "copy")
    if weights:
        kind += " " + "×".join(map(str, weights["w"].shape))
        kind += " bfloat16" * (weights["w"].itemsize == 2)
    activation = options.get("activation", "")
    parts = kind, "add" * bool({"z", "c"} & {*operands}), activation
    return ", ".join(part[0] if isinstance(part, tuple) else part for part in parts if part)
