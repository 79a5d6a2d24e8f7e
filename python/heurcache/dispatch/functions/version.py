"""The default version of a user's algorithm, and the basis of a user's operator.

These may come to cover more, which makes stores measure again. Plan files go on being recognised
through `format_1`.
"""

from collections.abc import Callable
from typing import Any

from . import format_1


def version_of(function: Callable[..., Any]) -> str:
    return format_1.version_of(function)


def basis_of(function: Callable[..., Any], *options: Any) -> str:
    """Hash an operator's body, and the options that say which results are right."""
    return format_1.basis_of(function, *options)
