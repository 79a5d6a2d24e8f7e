"""Functions that return before they have done their work, so that a call cannot be timed."""

import inspect
from typing import Any

_KINDS = {
    "an async function": inspect.iscoroutinefunction,
    "an async generator": inspect.isasyncgenfunction,
    "a generator": inspect.isgeneratorfunction,
}


def explanation(function: Any) -> str | None:
    """Return why a function cannot be measured and what to do instead, or None if it can be."""
    for kind, test in _KINDS.items():
        if test(function) or (callable(function) and test(type(function).__call__)):
            return (
                f"{getattr(function, '__name__', type(function).__name__)} is {kind}, whose work is"
                " done after its call returns, so it cannot be timed or checked. Operators and"
                " algorithms must be plain functions that return their whole result; async"
                " functions and generators can call those"
            )
    return None
