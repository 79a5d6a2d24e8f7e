"""Notices a parameter whose short texts or lists are data, and makes them count by length."""

from typing import Any

from ... import _core
from ...model.algorithm import Definition
from ...model.problem import Problem
from ...model.settings import current
from ...model.specs import Sized

# An option seldom has as many values as this.
_THRESHOLD = 32

# A shape or a list of axes seldom has more items than this.
_MOST_AXES = 8


class DataDetector:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        # Among *args and **kwargs, options would count by length along with the data.
        self._parameters = {
            name: place
            for place, (name, parameter) in enumerate(definition.signature.parameters.items())
            if name not in definition.modes
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        self._seen: dict[str, set[int]] = {name: set() for name in self._parameters}
        self._had_long_list: set[str] = set()

    def notice(self, problem: Problem) -> None:
        """Count the values of a call that has missed the cache."""
        counting = self._definition.counting
        for name, place in self._parameters.items():
            value = problem.values[name]
            long = type(value) is list and len(value) > _MOST_AXES
            if long or (type(value) is Sized and value.type is list):
                self._had_long_list.add(name)
            # Other short lists are more often shapes or axes.
            data = value if type(value) is list and name in self._had_long_list else _texts(value)
            # A frozen choice must not depend on earlier calls.
            if (
                data
                and counting[place] == _core.COUNT_LONG_BY_LENGTH
                and current().mode != "frozen"
            ):
                self._seen[name].add(hash(repr(data)))
                if len(self._seen[name]) >= _THRESHOLD:
                    counting[place] = _core.COUNT_BY_LENGTH


def _texts(value: Any) -> list[str]:
    if isinstance(value, tuple | list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []
