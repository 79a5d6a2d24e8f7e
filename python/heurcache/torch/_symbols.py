"""What traced code sees in place of tensors. Using one adds a call to the trace."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch

# Takes a function, its name, and its positional and keyword arguments; returns its result's symbol.
Record = Callable[[Any, str, tuple[Any, ...], dict[str, Any]], Any]

_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"
_OTHERS = "neg", "abs", "invert", "and", "or", "eq", "ne", "lt", "le", "gt", "ge", "getitem"


class Untraceable(Exception):
    """The code does something that a fixed list of calls might not repeat."""


def refuse(*_: Any) -> NoReturn:
    raise Untraceable


class Symbol:
    """A value that is known only when the trace runs, so that nothing may branch on it."""

    def __init__(self, record: Record, node: Any) -> None:
        self.__record, self.__node = record, node

    def __getattr__(self, name: str) -> Any:
        if not callable(getattr(torch.Tensor, name, None)):
            return self.__record(getattr, name, (self, name), {})

        def method(value: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(value, name)(*args, **kwargs)

        return lambda *args, **kwargs: self.__record(method, name, (self, *args), kwargs)

    __bool__ = __iter__ = __hash__ = __repr__ = refuse


def node_of(symbol: Symbol) -> Any:
    return vars(symbol)["_Symbol__node"]


def _operator(name: str, order: int = 1) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")
    return lambda *args: vars(args[0])["_Symbol__record"](function, name, args[::order], {})


for _name in _ARITHMETIC:
    setattr(Symbol, f"__r{_name}__", _operator(_name, -1))
for _name in (*_ARITHMETIC, *_OTHERS, *(f"i{name}" for name in (*_ARITHMETIC, "and", "or"))):
    setattr(Symbol, f"__{_name}__", _operator(_name))
