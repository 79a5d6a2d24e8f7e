"""Calls a user's function with those values that its signature asks for."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from ... import _core

_MAX_FORWARDED = 32
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Call:
    """How an operator's parameters, and further named values, reach one function.

    A parameter goes by name where the function has that name, else by position. One that the
    function has no place for is left out. Raises TypeError if the function needs more.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        operator: inspect.Signature,
        extras: Sequence[str] = (),
        supplied: Sequence[str] = (),
    ) -> None:
        """`extras` are given if the function takes them; `supplied` are added by a wrapper."""
        own = parameters_of(function)
        kinds = {parameter.kind for parameter in own.values()}
        self._names = list(operator.parameters)
        self._rest = [p for p in operator.parameters.values() if p.kind in _VARIADIC]
        given = [name for name, p in operator.parameters.items() if p.kind not in _VARIADIC]
        ordered = [n for n in given if operator.parameters[n].kind != Parameter.KEYWORD_ONLY]

        self.positional: list[str] = []
        slots = [p for p in own.values() if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        for place, slot in enumerate(slots):
            if slot.name in given or slot.name in extras:
                self.positional.append(slot.name)
            elif place < len(ordered) and ordered[place] not in own:
                self.positional.append(ordered[place])
            else:
                break
        filled = {slot.name for slot in slots[: len(self.positional)]}
        if Parameter.VAR_POSITIONAL in kinds and len(filled) == len(slots):
            self.positional += [n for n in ordered if n not in self.positional and n not in own]
        self.keywords = [
            name
            for name in (*given, *extras)
            if name not in self.positional
            and (
                Parameter.VAR_KEYWORD in kinds or (name in own and own[name].kind not in _VARIADIC)
            )
        ]
        self._spread = [p for p in self._rest if p.kind in kinds or p.name not in own]
        if not self._rest:
            for name, parameter in own.items():
                needed = parameter.default is parameter.empty and parameter.kind not in _VARIADIC
                if needed and name not in (*filled, *self.keywords, *supplied):
                    raise TypeError(f"nothing supplies its parameter {name!r}")

    @property
    def passed(self) -> list[str]:
        """The names of all the values that the function receives."""
        return [*self.positional, *self.keywords, *(p.name for p in self._spread)]

    def with_values(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        args = [values[name] for name in self.positional]
        kwargs = {name: values[name] for name in self.keywords}
        for parameter in self._spread:
            if parameter.kind == Parameter.VAR_POSITIONAL:
                args += values[parameter.name] or ()
            else:
                kwargs.update(values[parameter.name] or {})
        return function(*args, **kwargs)

    def runner(self, function: Callable[..., Any], extras: Mapping[str, Any]) -> Callable[..., Any]:
        """Return a callable that takes the operator's arguments by position."""
        passed = [*self.positional, *self.keywords]
        arguments = [name for name in passed if name not in extras]
        constants = passed[len(arguments) :]
        if self._rest or len(passed) > _MAX_FORWARDED or passed[: len(arguments)] != arguments:
            return lambda *values: self.with_values(
                function, {**dict(zip(self._names, values, strict=True)), **extras}
            )
        positions = [self._names.index(name) for name in arguments]
        return _core.Forward(function, positions, [extras[n] for n in constants], self.keywords)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Some compiled functions have no signature.
        return inspect.signature(lambda *args, **kwargs: None).parameters
