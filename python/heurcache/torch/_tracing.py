"""Turns a module's `forward` into a list of calls, or refuses to.

`torch.fx` would be quietly wrong for ordinary models: it records `a += b` as `a + b`, answers
`isinstance` for its proxies, freezes random tensors, and drops side effects and `with` blocks. Here
the code runs with stand-ins for its modules, tensors and globals, which offer only what a list of
calls can repeat. Anything else raises, with no effect on the model, and the module that did it
becomes one opaque call in its parent's trace.
"""

from __future__ import annotations

import builtins
import dis
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from . import _kinds
from ._graph import Node, rebuild
from ._symbols import Symbol, Untraceable, node_of, refuse
from ._watch import Watch

_CONSTANTS = (
    *(type(None), type(...), bool, int, float, str),
    *(torch.dtype, torch.device, torch.memory_format),
)
_BUILTINS = {
    name: getattr(builtins, name)
    for name in (
        *("abs", "dict", "enumerate", "float", "int", "len", "list", "max", "min", "range"),
        *("reversed", "slice", "sum", "tuple", "zip"),
    )
}
# Instructions that have an effect outside the call, catch errors, or ask what a value is.
_FORBIDDEN = (
    *("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_GLOBAL"),
    *("DELETE_SUBSCR", "IMPORT_", "PUSH_EXC_INFO", "IS_OP", "MATCH_"),
)
_SEQUENCES = nn.Sequential, nn.ModuleList
_BOOKKEEPING = {*vars(nn.Module()), "forward", "_alone", "_reversed_padding_repeated_twice"}


class Tracer:
    """Traces one module. `watch` is told of everything that the trace depends on."""

    def __init__(self, watch: Watch, is_transparent: Callable[[Any, nn.Module], bool]) -> None:
        """`is_transparent` tells a `forward` set on an instance that acts like the class's."""
        self._watch, self._is_transparent = watch, is_transparent
        self._nodes: list[Node] = []
        self._opaque: list[nn.Module] = []
        self._tests_for_none = False

    def trace(self, module: nn.Module, count: int) -> list[Node] | None:
        """Return the nodes for a call with `count` tensors, or None if it cannot be traced."""
        self._nodes += [Node() for _ in range(count)]
        try:
            result = self._inline(module, [Symbol(self._record, node) for node in self._nodes], {})
            self._record(lambda value: value, "", (result,), {})
        except Exception:
            return None
        return self._nodes

    def _record(self, function: Any, name: str, args: tuple[Any, ...], kwargs: Any) -> Symbol:
        args, kwargs = rebuild((args, kwargs), _argument)
        kind = _kinds.of_call(name, args, kwargs)
        self._nodes.append(Node(function, args, kwargs, kind, name in ("iadd", "add_")))
        return Symbol(self._record, self._nodes[-1])

    # Modules.

    def _inline(self, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        start, outer = len(self._nodes), self._tests_for_none
        self._tests_for_none = False
        try:
            result = self._run(type(module).forward, self._stand_in(module), *args, **kwargs)
            # A symbol is never None, but what an unknown call returns may be.
            given: list[Any] = []
            rebuild((tuple(args), kwargs), given.append)
            seen = {*self._nodes[start:], *(node_of(v) for v in given if type(v) is Symbol)}
            if self._tests_for_none and any(n.function is not None and not n.kind for n in seen):
                raise Untraceable
            return result
        finally:
            self._tests_for_none = outer

    def _call(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        watch = self._watch
        forward = watch.entry(vars(module), "forward")
        plain = (
            not watch.length(module._forward_hooks) + watch.length(module._forward_pre_hooks)
            and (forward is None or self._is_transparent(forward, module))
            and type(module).__call__ is nn.Module.__call__
        )
        if plain and len(args) == 1 and not kwargs and type(args[0]) is Symbol:
            if _kinds.is_identity(module):
                watch.options(module)
                return args[0]
            if kind := _kinds.of_module(module):
                watch.options(module)
                for table in (module._parameters, module._buffers):
                    for name in table:
                        watch.entry(table, name)
                result = self._record(module, "", args, {})
                node_of(result).kind = kind
                return result
        if any(type(value) in (list, dict) for value in _flattened((*args, *kwargs.values()))):
            # The module might change it, which only a trace of the module itself would show.
            return self._inline(module, args, kwargs) if plain else refuse()
        if plain and (not _is_torchs(type(module)) or type(module) is nn.Sequential):
            nodes, opaque = len(self._nodes), len(self._opaque)
            try:
                return self._inline(module, args, kwargs)
            except Exception:
                del self._nodes[nodes:], self._opaque[opaque:]
        self._opaque.append(module)
        return self._record(module, "", args, kwargs)

    def _stand_in(self, module: nn.Module) -> Any:
        tracer = self

        class StandIn:
            def __getattribute__(self, name: str) -> Any:
                return tracer._attribute(module, name)

            def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
                return tracer._call(module, *args, **kwargs)

            def __bool__(self) -> bool:
                sized = hasattr(type(module), "__len__") or hasattr(type(module), "__bool__")
                return len(self) > 0 if sized else True

            def __len__(self) -> int:
                return len(tracer._items(module, "__len__"))

            def __iter__(self) -> Iterator[Any]:
                return iter(tracer._items(module, "__iter__"))

            def __getitem__(self, key: Any) -> Any:
                if type(module) is nn.ModuleDict and key in module:
                    return tracer._attribute(module, key)
                items = tracer._items(module, "__getitem__")
                return tuple(items[key]) if type(key) is slice else items[key]

            __eq__ = __hash__ = __repr__ = refuse

        return StandIn()

    def _items(self, module: nn.Module, method: str) -> list[Any]:
        if not any(getattr(type(module), method) is getattr(kind, method) for kind in _SEQUENCES):
            raise Untraceable
        table = self._watch.entry(vars(module), "_modules")
        self._watch.length(table)
        return [self._value(self._watch.entry(table, name)) for name in table]

    def _attribute(self, module: nn.Module, name: str) -> Any:
        own = self._watch.entry(vars(module), name)
        inherited = inspect.getattr_static(type(module), name, refuse)
        if isinstance(inherited, property):
            return self._run(inherited.fget, self._stand_in(module))
        if name not in vars(module):
            if isinstance(inherited, staticmethod):
                return self._value(inherited.__func__)
            if inherited is not refuse and type(inherited) is FunctionType:
                return partial(self._run, inherited, self._stand_in(module))
            for table in (module._modules, module._parameters, module._buffers):
                if name in table:
                    own = self._watch.entry(table, name)
                    break
            else:
                own = refuse() if inherited is refuse else inherited
        if isinstance(own, torch.Tensor):
            return self._record(partial(getattr, module, name), "", (), {})
        settled = isinstance(own, nn.Module) or name == "training"
        if not settled and any(_may_change(other, module) for other in self._opaque):
            raise Untraceable
        return self._value(own)

    # Functions and their globals.

    def _value(self, value: Any) -> Any:
        """Return what traced code sees in place of a real object."""
        if _is_constant(value) or value is math:
            return value
        if isinstance(value, nn.Module):
            return self._stand_in(value)
        if value is torch.jit.is_scripting:
            return value
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "torch":
            return _Namespace(lambda name: self._value(getattr(value, name)))
        if inspect.isroutine(value) and _is_torchs(value):
            return lambda *args, **kwargs: self._record(value, _kinds.name_of(value), args, kwargs)
        if type(value) is FunctionType:
            return partial(self._run, value)
        raise Untraceable

    def _run(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a copy of a function that can reach nothing but stand-ins."""
        code, names = function.__code__, {"__builtins__": _BUILTINS}
        for name in self._globals_of(code):
            value = self._watch.entry(function.__globals__, name)
            if name in function.__globals__:
                try:
                    names[name] = self._value(value)
                except Untraceable:
                    # Harmless in a branch that is not taken, unless it names a built-in too.
                    if name in _BUILTINS:
                        raise
        if code.co_freevars and "STORE_DEREF" in (i.opname for i in dis.get_instructions(code)):
            raise Untraceable
        cells = tuple(CellType(self._cell(cell)) for cell in function.__closure__ or ())
        defaults = tuple(map(self._value, function.__defaults__ or ()))
        isolated = FunctionType(code, names, None, defaults, cells)
        isolated.__kwdefaults__ = {
            name: self._value(value) for name, value in (function.__kwdefaults__ or {}).items()
        }
        return isolated(*args, **kwargs)

    def _cell(self, cell: CellType) -> Any:
        """A closure's number could be changed later, and no dictionary would show it."""
        return refuse() if _is_constant(cell.cell_contents) else self._value(cell.cell_contents)

    def _globals_of(self, code: CodeType) -> Iterator[str]:
        """Yield the globals that code reads, and refuse it if it has a forbidden instruction."""
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            reads_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
            if step.opname.startswith(_FORBIDDEN) or (reads_attribute and step.argval[:2] == "__"):
                raise Untraceable
            if step.opname == "LOAD_GLOBAL":
                yield step.argval
            elif step.opname.endswith("_NONE"):
                owner, attribute = steps[place - 2 : place] if place > 1 else (step, step)
                of_self = owner.argval == "self" and attribute.opname == "LOAD_ATTR"
                self._tests_for_none |= not of_self or step.is_jump_target
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._globals_of(constant)


class _Namespace:
    def __init__(self, read: Callable[[str], Any]) -> None:
        self.__read = read

    def __getattr__(self, name: str) -> Any:
        return self.__read(name)


def _argument(value: Any) -> Any:
    if type(value) is Symbol:
        return node_of(value)
    return value if type(value) in _CONSTANTS else refuse()


def _flattened(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        yield from _flattened(value) if type(value) is tuple else (value,)


def _is_constant(value: Any) -> bool:
    return all(type(item) in _CONSTANTS for item in _flattened((value,)))


def _is_torchs(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "torch"


def _may_change(opaque: nn.Module, module: nn.Module) -> bool:
    """Return whether calling `opaque` may set attributes of `module`, as a hook often does."""
    return any(
        inner is module
        or inner._forward_hooks
        or inner._forward_pre_hooks
        or not all(
            _is_constant(value) or name in _BOOKKEEPING for name, value in vars(inner).items()
        )
        for inner in opaque.modules()
    )
