"""Splits a captured graph, at one set of sizes, into networks and calls that stay PyTorch's.

A network has no side effect and gives new tensors, so three rules keep PyTorch's meaning:

- A call that may write ends the network before it. A write joins a network only if its target was
  made there, and then stands for the target from that point on.
- Views and constants run only when one of PyTorch's calls wants them. PyTorch then makes them, so
  they share memory as they would have.
- A result has PyTorch's strides if anything could see them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from sympy import Integer
from torch import fx
from torch.fx.node import map_aggregate, map_arg

from ..graph import build
from ..graph.network import Network, Result
from ..graph.nodes import Constant, Node, Shape, Unsupported, ordered
from ..graph.operators import OPERATORS
from ..model.specs import dtype_of
from ..opkit.types import FLOAT32, DType
from ._capture import Capture, Form
from ._operators import DROPOUTS, IN_PLACE, MAKES_CONTIGUOUS, ORDER_BLIND, PROMOTING, SPELLINGS
from ._program import NetworkStep, Program, TorchStep, call
from ._views import CASTS, VIEWS

_FLOATS = {torch.float32: FLOAT32}
with suppress(ImportError):  # It needs ml_dtypes.
    _FLOATS[torch.bfloat16] = dtype_of("bfloat16")
_DTYPES = {**_FLOATS, torch.bool: np.dtype(bool)}


class _Known(NamedTuple):
    """A value that depends only on the weights and the sizes."""

    key: Hashable
    compute: Callable[[], Any]


@dataclass(eq=False)
class _Stretch:
    """The calls that make one network."""

    values: dict[fx.Node, Any] = field(default_factory=dict)
    inputs: dict[fx.Node, Node] = field(default_factory=dict)
    results: dict[fx.Node, None] = field(default_factory=dict)
    views: dict[fx.Node, Any] = field(default_factory=dict)


def lower(capture: Capture, arguments: Sequence[Any], keys: Sequence[Hashable]) -> Program:
    """`keys` has one for each weight."""
    lowering = _Lowering(capture, arguments, keys)
    for node in capture.nodes:
        if node.op != "placeholder":
            lowering.visit(node)
    return lowering.program()


class _Lowering:
    def __init__(self, capture: Capture, arguments: Sequence[Any], keys: Sequence[Hashable]):
        self._capture, self._facts = capture, capture.facts
        given = zip(capture.symbols, arguments, strict=True)
        self._evaluate = cache(partial(_evaluate, {s: n for s, n in given if s is not None}))
        self._numbers: dict[fx.Node, Any] = {}
        self._known: dict[fx.Node, _Known] = {}
        self._same: dict[fx.Node, fx.Node] = {}  # A call whose result is an earlier one's object.
        self._views: set[fx.Node] = set()
        self._homes: dict[fx.Node, _Stretch] = {}
        self._made = set(capture.arguments)  # What will be a tensor by this point of a run.
        self._exposed: set[fx.Node] = set()
        self._doubtful: set[fx.Node] = set()  # Values whose captured strides may be wrong.
        self._steps: list[_Stretch | TorchStep] = []
        self._stretch = _Stretch()
        remaining = iter(keys)
        roles = zip(capture.arguments, arguments, capture.is_weight, capture.is_size, strict=True)
        for node, value, is_weight, is_size in roles:
            if is_weight:
                self._known[node] = _Known(next(remaining), value.detach)
            elif is_size:
                self._numbers[node] = value

    def visit(self, node: fx.Node) -> None:
        facts, operands = self._facts[node], self._operands(node)
        if facts.is_number and (number := self._number(node)) is not None:
            self._numbers[node] = number
        elif facts.foldable and all(x in self._known or x in self._numbers for x in operands):
            self._known[node] = self._fold(node)
        else:
            try:
                self._take(node)
            except Unsupported as reason:
                if not facts.pure or any(map(self._is_pending, operands)):
                    self._steps.append(self._stretch)
                    self._stretch = _Stretch()
                self._leave(node, str(reason))

    def program(self) -> Program:
        steps = [self._network(s) if isinstance(s, _Stretch) else s for s in self._steps]
        return Program(self._capture.arguments, [step for step in steps if step])

    # Numbers and constants.

    def _number(self, node: fx.Node) -> Any:
        value = self._facts[node].value
        if not isinstance(value, tuple):
            return self._evaluate(value)
        sizes = [self._evaluate(part) for part in value]
        return None if None in sizes else torch.Size(sizes)

    def _sizes(self, expressions: Sequence[Any]) -> tuple[int, ...]:
        sizes = tuple(e if type(e) is int else self._evaluate(e) for e in expressions)
        if None in sizes:
            raise Unsupported("its shape depends on a tensor's values")
        return sizes

    def _arguments(self, node: fx.Node, change: Callable[[fx.Node], Any]) -> Any:
        """Return a call's arguments and keywords, with numbers in and the tensors changed."""

        def one(operand: fx.Node) -> Any:
            operand = self._same.get(operand, operand)
            return self._numbers[operand] if operand in self._numbers else change(operand)

        return map_arg((node.args, node.kwargs), one)

    def _operands(self, node: fx.Node) -> list[fx.Node]:
        return [self._same.get(operand, operand) for operand in node.all_input_nodes]

    def _fold(self, node: fx.Node) -> _Known:
        arguments, known = self._arguments(node, lambda operand: operand), self._known
        spelling = repr(map_arg(arguments, lambda operand: self._operands(node).index(operand)))
        kinds = repr(map_aggregate(arguments, lambda value: isinstance(value, fx.Node)))
        keys = tuple(known[x].key for x in self._operands(node) if x in known)

        @torch.no_grad()  # type: ignore[untyped-decorator]
        def compute() -> Any:
            operands = map_arg(arguments, lambda operand: known[operand].compute())
            return call(self._capture.module, node, *operands)

        autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        context = torch.get_default_dtype(), autocast
        return _Known((node.target, spelling, kinds, keys, context), compute)

    # Calls that join a network.

    def _take(self, node: fx.Node) -> None:
        facts, values = self._facts[node], self._stretch.values
        first = node.args[0] if node.args else None
        first = self._same.get(first, first) if isinstance(first, fx.Node) else None
        if facts.needs_gradient:
            raise Unsupported("it needs a gradient")
        if self._has_doubtful_strides(node):
            self._doubtful.add(node)
            raise Unsupported("only PyTorch knows its result's strides")
        if facts.name in DROPOUTS and first:
            self._translate(node, SPELLINGS[facts.name], self._stand_in)
            self._same[node] = first
        elif facts.name == "getitem" and first and type(values.get(first)) is tuple:
            values[node], self._homes[node] = values[first][node.args[1]], self._stretch
        elif facts.name in VIEWS and first and facts.views_first:
            self._translate(node, VIEWS[facts.name], self._stand_in)
            if facts.returns_first:
                self._same[node] = first
            else:
                self._views.add(node)
        else:
            name = IN_PLACE.get(facts.name, facts.name.removesuffix("_"))
            if (function := SPELLINGS.get(name) or VIEWS.get(name)) is None:
                raise Unsupported("heurcache has no such operator")
            if facts.views_first and first not in values:
                raise Unsupported("it writes to a view, or to a tensor that PyTorch made")
            self._check_types(node, name)
            if name in CASTS and first and self._dtype(first) != self._dtype(node):
                function = partial(_cast, self._dtype(first), self._dtype(node))
            value = self._translate(node, function, self._value)
            if first and facts.views_first:
                values[first], self._same[node] = value, first
                self._stretch.views.clear()
            elif type(value) is tuple and any(self._facts[x].name != "getitem" for x in node.users):
                raise Unsupported("its results are used as a whole")
            else:
                values[node], self._homes[node] = value, self._stretch

    def _check_types(self, node: fx.Node, name: str) -> None:
        """A capture does not notice all the mixtures of types that PyTorch's kernels refuse."""
        if name in PROMOTING or name in VIEWS:
            return
        forms = [self._facts[x].value for x in self._operands(node)]
        dtypes = [form.dtype for form in forms if type(form) is Form and form.dtype in _FLOATS]
        if name.endswith("_norm"):
            allowed = dtypes[:1] == [torch.bfloat16] and len({*dtypes[1:]}) == 1
        else:
            allowed = self._capture.autocasts and self._dtype(node) != FLOAT32
        if len({*dtypes}) > 1 and not allowed:
            raise Unsupported("its operands differ in type")

    def _has_doubtful_strides(self, node: fx.Node) -> bool:
        """The doubt passes to views, and to results that follow their operands' memory order."""
        facts, form = self._facts[node], self._facts[node].value
        inherits = not self._doubtful.isdisjoint(self._operands(node))
        if not (inherits or facts.name in MAKES_CONTIGUOUS):
            return False
        if facts.views_first or type(form) is not Form:
            return inherits
        shape, strides = self._sizes(form.shape), self._sizes(form.strides)
        x = torch.empty_strided(shape, strides, device="meta")
        last = not inherits and x.ndim > 3 and x.movedim(1, -1).is_contiguous()
        return not (last or x.is_contiguous())

    def _translate(self, node: fx.Node, function: Any, operand: Callable[[fx.Node], Any]) -> Any:
        """Return a call's value in a network: a node, or a tuple of them."""
        shape = self._shape(node)
        args, kwargs = self._arguments(node, operand)
        try:
            _signature(function).bind(shape, *args, **kwargs)
        except TypeError:
            raise Unsupported("heurcache does not take these arguments") from None
        value = function(shape, *args, **kwargs)
        parts = value if type(value) is tuple else (value,)
        found = tuple(part.shape for part in parts if part)
        if found != (shape if type(value) is tuple else (shape,)):
            raise Unsupported("heurcache's result would have another shape")
        _stamp(parts, _describe(node), self._dtype(node))
        return value

    def _shape(self, node: fx.Node, dtypes: Any = _FLOATS) -> Any:
        value = self._facts[node].value
        if value is None or self._facts[node].is_number:
            raise Unsupported("a value is not a plain tensor on the CPU")
        forms = [value] if type(value) is Form else value
        if wrong := [form.dtype for form in forms if form.dtype not in dtypes]:
            raise Unsupported(f"a value is {str(wrong[0]).removeprefix('torch.')}")
        shapes = tuple(self._sizes(form.shape) for form in forms)
        if any(0 in shape or len(shape) > 8 for shape in shapes):
            raise Unsupported("a value is empty, or has more than 8 axes")
        if not all(shapes) and dtypes is _FLOATS:
            raise Unsupported("its result is a scalar")
        return shapes[0] if type(value) is Form else shapes

    def _dtype(self, node: fx.Node) -> DType:
        """Return the type of a value that a network can hold, or of its first part."""
        self._shape(node, _DTYPES)
        value = self._facts[node].value
        return _DTYPES[(value if type(value) is Form else value[0]).dtype]

    def _stand_in(self, node: fx.Node) -> Any:
        """Return an input with a value's shape."""
        shape = self._shape(node, _DTYPES)
        if type(self._facts[node].value) is Form:
            return Node("input", shape, dtype=self._dtype(node))
        if node not in self._views:
            raise Unsupported("its operand is a tuple that PyTorch made")
        return tuple(Node("input", part) for part in shape)

    def _value(self, node: fx.Node) -> Any:
        stretch = self._stretch
        if node in stretch.values:
            return stretch.values[node]
        if node in self._views:
            if node not in stretch.views:
                function = VIEWS[self._facts[node].name]
                stretch.views[node] = self._translate(node, function, self._value)
            return stretch.views[node]
        fresh = self._stand_in(node)
        if known := self._known.get(node):
            load = partial(_as_array, known.compute)
            dtype = fresh.dtype if fresh.dtype == bool else FLOAT32
            return Constant("constant", fresh.shape, dtype=dtype, key=known.key, load=load)
        self._make(node)
        return stretch.inputs.setdefault(node, fresh)

    def _network(self, stretch: _Stretch) -> NetworkStep | None:
        if not stretch.results:
            return None
        results = []
        for x in stretch.results:
            strides = self._sizes(self._facts[x].value.strides) if x in self._exposed else None
            results.append(Result(stretch.values[x], self._dtype(x), strides))
        read = set(ordered([result.node for result in results]))
        inputs = {source: node for source, node in stretch.inputs.items() if node in read}
        network = Network(list(inputs.values()), results)
        return NetworkStep(network, list(inputs), list(stretch.results))

    # Calls that stay PyTorch's.

    def _is_pending(self, node: fx.Node) -> bool:
        """Return whether a value needs the network that is being gathered."""
        if node in self._views:
            return any(map(self._is_pending, self._operands(node)))
        return node in self._stretch.values

    def _leave(self, node: fx.Node, reason: str) -> None:
        for operand in self._operands(node):
            self._make(operand)
            if self._facts[node].name.removesuffix("_") not in ORDER_BLIND:
                self._expose(operand)
        self._made.add(node)
        arguments = self._arguments(node, lambda operand: operand)
        label = _describe(node)
        self._steps.append(TorchStep(self._capture.module, node, arguments, label, reason))

    def _make(self, node: fx.Node) -> None:
        """See that a value is one of PyTorch's objects by this point."""
        if node in self._homes:
            self._homes[node].results[node] = None
        elif node not in self._made and node not in self._numbers:
            self._leave(node, "one of PyTorch's calls, or the caller, takes its result")

    def _expose(self, node: fx.Node) -> None:
        waiting = [node]
        while waiting:
            if (node := waiting.pop()) not in self._exposed:
                self._exposed.add(node)
                waiting += () if node in self._homes else self._operands(node)


_signature = lru_cache(256)(inspect.signature)


def _evaluate(symbols: dict[Any, int], expression: Any) -> Any:
    """Return None if the expression depends on more than the sizes."""
    if not hasattr(expression, "free_symbols"):
        return expression
    if not expression.free_symbols <= symbols.keys():
        return None
    value = expression.xreplace({s: Integer(symbols[s]) for s in expression.free_symbols})
    if value.is_Boolean:
        return bool(value)
    return int(value) if expression.is_integer else float(value)


def _cast(source: DType, target: DType, shape: Shape, /, input: Node, *_: Any, **__: Any) -> Node:
    """One of the types is bfloat16. A cast that a model spells out always rounds to it."""
    if bool in (source, target):
        raise Unsupported("it converts a type")
    narrow = target if source == FLOAT32 else source
    if input.kind != "input" or input.dtype != narrow:
        input = Node("convert", shape, {"a": input}, dtype=narrow)
    return input if target == narrow else build.apply("elementwise", shape, a=input)


def _as_array(compute: Callable[[], torch.Tensor]) -> Any:
    x = compute()
    dtype = torch.float32 if x.is_floating_point() else x.dtype
    return x.to(dtype, copy=True, memory_format=torch.contiguous_format).numpy()


def _describe(node: fx.Node) -> str:
    """Return the path of the module that made a call, or else the call's name."""
    modules = list(node.meta.get("nn_module_stack", {}).values())
    path = modules[-1][0].partition("]")[2] if modules else ""
    words = path.replace("._modules[", ".").replace("[", ".").replace("]", "").replace("'", "")
    return str(words.strip(".") or node.name)


def _stamp(values: Sequence[Node | None], label: str, dtype: DType) -> None:
    """Give the nodes that a call has made its name and its result's type."""
    waiting = list(values)
    while waiting:
        if (node := waiting.pop()) and not node.label:
            node.label = label
            if node.kind in OPERATORS and node.kind != "convert":
                node.dtype = dtype
            waiting += node.operands.values()
