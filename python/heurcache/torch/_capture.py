"""What holds of a captured graph at all sizes: its values' forms, and what each call changes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch._subclasses import FakeTensor
from torch.nn import functional as F

from ._operators import DROPOUTS, SPELLINGS
from ._views import VIEWS

_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_HOMES = F, torch, torch._C._nn, torch.Tensor, operator
# These only read, but ATen knows them by other names.
_WITHOUT_SCHEMA = "and_", "or_", "invert", "floordiv", "mod", "bool", "int", "long", "normalize"
# Calls that change what later ones mean, in a way that their values do not show. Those of `vmap`
# do show it: they are not plain tensors.
_TRANSFORMS = "_dual", "grad_increment_nesting", "jvp_increment_nesting"
# A capture has float32 for their results even where autocast makes them bfloat16.
_FUSED = {"_transformer_encoder_layer_fwd", "_native_multi_head_attention"}


class Form(NamedTuple):
    """A plain CPU tensor. Its sizes are numbers or SymPy expressions."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtype: torch.dtype


@dataclass
class Facts:
    """Of one node. `name` is that of a function or a method of PyTorch's, or else empty."""

    name: str
    # A Form or a tuple of them; the expression of a number; or None.
    value: Any
    is_number: bool
    needs_gradient: bool
    # Whether its result is its first operand, and whether it is at least a view of that.
    returns_first: bool
    views_first: bool
    # Whether it changes nothing, and whether its result also depends on its operands alone.
    pure: bool = False
    foldable: bool = False


class Capture:
    """`is_weight` and `is_size` have an item for each argument. `obstacle` is the reason why the
    whole graph stays PyTorch's, if there is one."""

    def __init__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> None:
        self.module = module
        # torchvision counts each use of stochastic depth, which would end a network at every block.
        self.nodes = [n for n in module.graph.nodes if n.target is not torch._C._log_api_usage_once]
        self.arguments = [node for node in self.nodes if node.op == "placeholder"]
        calls = {getattr(node.target, "__name__", "") for node in self.nodes}
        gradients = torch.is_grad_enabled() or "_set_grad_enabled" in calls
        self.facts = {node: _facts(node, gradients) for node in self.nodes}
        written = {s for node in self.nodes for x in self._writes(node) for s in _storages(x)}
        for node, facts in self.facts.items():
            stays = written.isdisjoint(_storages(node)) and not facts.needs_gradient
            facts.foldable &= stays and "_enter_autocast" not in calls
        self.is_weight = [self._is_weight(node, written) for node in self.arguments]
        # For each argument that is a size, its symbol. A counter, say, is none.
        in_forms = _symbols_in([f.value for f in self.facts.values() if not f.is_number])
        self.symbols = [_symbol(node, in_forms) for node in self.arguments]
        self.is_size = [symbol is not None for symbol in self.symbols]
        weights = [x for x, chosen in zip(inputs, self.is_weight, strict=True) if chosen]
        self.requires_grad = [x.requires_grad for x in weights]
        self._forms = list(map(_description, weights))
        self.autocasts = torch.is_autocast_enabled("cpu") or "_enter_autocast" in calls
        self.obstacle = self._obstacle(inputs, calls)

    def describes(self, weights: Sequence[torch.Tensor]) -> bool:
        return list(map(_description, weights)) == self._forms

    def _is_weight(self, node: fx.Node, written: set[int]) -> bool:
        form = self.facts[node].value
        return (
            bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))
            and type(form) is Form
            and all(type(length) is int and length > 0 for length in form.shape)
            and written.isdisjoint(_storages(node))
            and not any(self.facts[user].needs_gradient for user in node.users)
        )

    def _obstacle(self, inputs: Sequence[Any], calls: set[str]) -> str | None:
        tensors = {type(x) for x in inputs if isinstance(x, torch.Tensor)}
        if tensors - {torch.Tensor, nn.Parameter}:
            return "it takes a subclass of Tensor"
        if any(word in call for call in calls for word in _TRANSFORMS):
            return "it has one of PyTorch's function transforms"
        if calls & _FUSED and self.autocasts:
            return "autocast changes the types within PyTorch's fused attention"
        for facts in self.facts.values():
            if any(torch.Tag.inplace_view in op.tags for op in _overloads(facts.name)):
                return f"{facts.name} changes a tensor's shape or memory in place"
        return None

    def _writes(self, node: fx.Node) -> list[fx.Node]:
        """Return the operands that a call may change, and note whether it is pure."""
        facts, operands = self.facts[node], list(node.all_input_nodes)
        name = facts.name
        if node.op in ("placeholder", "output") or facts.is_number:
            return []
        if name == "setitem" or (facts.views_first and name not in VIEWS and name not in DROPOUTS):
            return operands[:1] if not name.startswith("_") and name else operands
        if "out" in node.kwargs or _keeps_statistics(node, name) or not _only_reads(name):
            return operands
        facts.pure = name not in DROPOUTS
        facts.foldable = facts.pure and _is_repeatable(name) and facts.value is not None
        return []


def _facts(node: fx.Node, gradients: bool) -> Facts:
    example = node.meta.get("example_value")
    first = node.args[0] if node.args and isinstance(node.args[0], fx.Node) else None
    tensors = _tensors(node)
    is_number = isinstance(example, (*_SYMBOLIC, int, float, torch.Size))
    value: Any = None
    if is_number:
        value = _expression(example)
    elif tensors and all(map(_is_plain, tensors)):
        forms = tuple(Form(_expression(x.shape), _expression(x.stride()), x.dtype) for x in tensors)
        whole = example is tensors[0] or all(x is None or torch.is_tensor(x) for x in example)
        value = None if not whole else forms[0] if example is tensors[0] else forms
    return Facts(
        name=_name(node),
        value=value,
        is_number=is_number,
        needs_gradient=gradients and any(x.requires_grad for x in tensors),
        returns_first=bool(first and tensors and example is first.meta.get("example_value")),
        views_first=bool(first and _storages(node) & _storages(first)),
    )


def _name(node: fx.Node) -> str:
    if node.op == "call_method":
        return str(node.target)
    name = getattr(node.target, "__name__", "") if node.op == "call_function" else ""
    ours = node.target is getattr or any(
        getattr(home, name, None) is node.target for home in _HOMES
    )
    return name if ours else ""


def _tensors(node: fx.Node) -> list[torch.Tensor]:
    example = node.meta.get("example_value")
    values = example if isinstance(example, (tuple, list)) else [example]
    return [x for x in values if isinstance(x, torch.Tensor)]


def _is_plain(x: torch.Tensor) -> bool:
    return type(x) is FakeTensor and x.device.type == "cpu" and x.layout is torch.strided


def _storages(node: fx.Node) -> set[int]:
    return {x.untyped_storage()._cdata for x in _tensors(node) if _is_plain(x)}


def _expression(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_expression, value))
    if not isinstance(value, _SYMBOLIC):
        return value
    expression = value.node.expr
    return int(expression) if getattr(expression, "is_Integer", False) else expression


def _symbols_in(value: Any) -> set[Any]:
    if isinstance(value, tuple | list):
        return set().union(*map(_symbols_in, value))
    return set(getattr(value, "free_symbols", ()))


def _symbol(node: fx.Node, wanted: set[Any]) -> Any:
    example = node.meta.get("example_value")
    if not isinstance(example, torch.SymInt):
        return None
    # The second is what the first is known to equal: perhaps the size of an argument that is gone.
    own, simplified = example.node._expr, example.node.expr
    own = simplified if simplified.is_Symbol else own
    return own if simplified.free_symbols <= wanted else None


def _description(x: torch.Tensor) -> tuple[Any, ...]:
    return x.device, x.dtype, x.layout, x.shape, x.stride()


def _keeps_statistics(node: fx.Node, name: str) -> bool:
    def given(place: int, keyword: str) -> Any:
        return node.args[place] if len(node.args) > place else node.kwargs.get(keyword)

    if name == "batch_norm" and not given(5, "training"):
        return False
    if name in ("batch_norm", "instance_norm"):
        return node.target is not getattr(F, name) or given(1, "running_mean") is not None
    if name.startswith("embedding"):
        return name != "embedding" or given(3, "max_norm") is not None
    return "batch_norm" in name


@cache
def _overloads(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name, None) if name else None
    return [getattr(packet, overload) for overload in getattr(packet, "overloads", list)()]


@cache
def _only_reads(name: str) -> bool:
    if name in SPELLINGS or name in VIEWS or name in _WITHOUT_SCHEMA:
        return True
    if name.startswith("_") or name.endswith("_"):
        return False
    arguments = [argument for op in _overloads(name) for argument in op._schema.arguments]
    writes = any(argument.is_write and not argument.is_out for argument in arguments)
    return bool(arguments) and not writes


@cache
def _is_repeatable(name: str) -> bool:
    random = any(torch.Tag.nondeterministic_seeded in op.tags for op in _overloads(name))
    return not random and "empty" not in name and "attention" not in name
